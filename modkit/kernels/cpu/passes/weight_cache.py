"""Does a CPU call's work on the weights alone once, and keeps it until a weight changes.

That is the transposes and transforms that kernels want, and a BatchNorm's scale and shift. For a
small batch they cost as much as the rest of the call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import call, is_
from typing import Any
from weakref import WeakSet, ref

import jax

from modkit.kernels.cpu.passes.dataflow import Graph, Pool, Value, evaluate, sources
from modkit.kernels.dispatching.xla_options import jit

_MOST_BYTES = 2**28

Written = Callable[[Any], Sequence[int]]
"""Given a call's result, the positions of the weights that the call writes."""


class Plan:
    """The prepared arrays that a call on inputs of some shapes takes."""

    def __init__(self, graph: Graph, values: list[Value]) -> None:
        self.values, self.nodes = values, sources(graph.nodes, values, {})
        self.arrays: list[jax.Array] | None = None
        nodes = self.nodes

        def prepare(weights: list[jax.Array]) -> list[jax.Array]:
            return list(map(evaluate(nodes, weights, {}).__getitem__, values))

        self.prepare = jit(prepare)


class Store:
    """The prepared arrays of one holder, which its plans share."""

    def __init__(self) -> None:
        self.pool = Pool()
        self._plans: WeakSet[Plan] = WeakSet()
        self._count = 0
        self._made_from: dict[int, Callable[[], jax.Array | None]] = {}

    def plan(self, graph: Graph) -> Plan:
        """For as much of what the graph could take as fits in ``_MOST_BYTES``."""
        taken = {value for plan in self._plans for value in plan.values}
        room, values = _MOST_BYTES - sum(value.nbytes for value in taken), []
        for value in graph.prepared():
            if (needed := 0 if value in taken else value.nbytes) <= room:
                values.append(value)
                room -= needed
        plan = Plan(graph, values)
        self._plans.add(plan)
        return plan

    def fetch(self, plan: Plan, weights: list[jax.Array]) -> list[jax.Array]:
        """The plan's arrays for these weights. An array never changes, so identity tells."""
        old = self._made_from
        if len(weights) != self._count or not all(
            map(is_, map(weights.__getitem__, old), map(call, old.values()))
        ):
            self._count, self._made_from = len(weights), {}
            for each in self._plans:
                each.arrays = None
        if plan.arrays is None:
            used = (node.position for node in plan.nodes if node.position is not None)
            self._made_from.update({position: _watched(weights[position]) for position in used})
            plan.arrays = self._make(plan, weights)
        return plan.arrays

    def _make(self, plan: Plan, weights: list[jax.Array]) -> list[jax.Array]:
        others = (each for each in self._plans if each.arrays)
        made = {
            v: a for each in others for v, a in zip(each.values, each.arrays or (), strict=True)
        }
        if not all(value in made for value in plan.values):
            # These are no results: a mask's -inf, or a NaN that the call drops, is no fault.
            with jax.debug_nans(False), jax.debug_infs(False):
                made = dict(zip(plan.values, plan.prepare(weights), strict=True)) | made
        return [made[value] for value in plan.values]


def _watched(weight: jax.Array) -> Callable[[], jax.Array | None]:
    """Weakly, so that a replaced weight is freed. One of NumPy's can change, so never counts."""
    return ref(weight) if isinstance(weight, jax.Array) else lambda: None


class Prepared:
    """``jit(forward)``, for ``forward(weights, random_state, arrays)`` on a CPU."""

    def __init__(self, forward: Callable[..., Any], store: Store, written: Written) -> None:
        traced, pool = jax.jit(forward), store.pool
        self._store, self._traced, self._written = store, traced, written
        self._plans: dict[Hashable, tuple[int, Plan]] = {}
        # JAX's caches keep a call's closure and its keys, which must not keep a plan's arrays.
        planned: list[list[Value]] = []
        self._planned = planned

        # JAX decides when to trace again. What a plan then lacks is computed in the call.
        def run(prepared: dict[int, list[jax.Array]], *inputs: Any) -> Any:
            ((number, arrays),) = prepared.items()
            if not arrays:
                return traced(*inputs)
            known = dict(zip(planned[number], arrays, strict=True))
            graph, structure = _graph(traced, inputs, pool, written)
            values = evaluate(graph.needed(graph.results, known), jax.tree.leaves(inputs), known)
            return structure.unflatten(values[value] for value in graph.results)

        self._call = jit(run)

    def __call__(self, weights: list[jax.Array], random_state: Any, arrays: Sequence[Any]) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._traced(weights, random_state, arrays)
        shapes = tuple([getattr(array, "shape", ()) for array in arrays])
        if shapes not in self._plans:
            inputs = weights, random_state, arrays
            graph, _ = _graph(self._traced, inputs, self._store.pool, self._written)
            plan = self._store.plan(graph)
            self._planned.append(plan.values)
            self._plans[shapes] = len(self._planned) - 1, plan
        number, plan = self._plans[shapes]
        return self._call({number: self._store.fetch(plan, weights)}, weights, random_state, arrays)


def _graph(
    traced: Callable[..., Any], inputs: Sequence[Any], pool: Pool, written: Written
) -> tuple[Graph, Any]:
    closed, result = jax.make_jaxpr(traced, return_shape=True)(*inputs)
    steady = set(range(len(inputs[0]))).difference(written(result))
    return Graph(closed, steady, pool), jax.tree.structure(result)
