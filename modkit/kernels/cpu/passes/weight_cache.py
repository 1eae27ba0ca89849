"""Does a CPU call's work on the weights alone once, and keeps it until a weight changes.

That is the transposes and transforms that kernels want, and a BatchNorm's scale and shift. For a
small batch they cost as much as the rest of the call.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import call, is_
from typing import Any
from weakref import WeakSet, ref

import jax

from modkit.kernels.cpu.passes.dataflow import Graph, Pool, Value, evaluate, sources

_MOST_BYTES = 2**28

Jit = Callable[[Callable[..., Any]], Callable[..., Any]]


class Plan:
    """The prepared arrays that a call on inputs of some shapes takes."""

    def __init__(self, graph: Graph, values: list[Value], jit: Jit) -> None:
        self.values, self.nodes = values, sources(graph.nodes, values, {})
        self.arrays: list[jax.Array] | None = None
        nodes = self.nodes

        def prepare(weights: list[jax.Array]) -> list[jax.Array]:
            return list(map(evaluate(nodes, weights, {}).__getitem__, values))

        self.prepare = jit(prepare)


class Store:
    """The prepared arrays of one holder, which its plans share. ``jit`` compiles their making."""

    def __init__(self, jit: Jit) -> None:
        self.pool, self._jit = Pool(), jit
        self._plans: WeakSet[Plan] = WeakSet()
        self._count = 0
        self._made_from: dict[int, Callable[[], jax.Array | None]] = {}

    def plan(self, graph: Graph) -> Plan:
        """A plan that prepares as many of the graph's values as fit in ``_MOST_BYTES``."""
        taken = {value for plan in self._plans for value in plan.values}
        room, values = _MOST_BYTES - sum(value.nbytes for value in taken), []
        for value in graph.prepared():
            if (needed := 0 if value in taken else value.nbytes) <= room:
                values.append(value)
                room -= needed
        plan = Plan(graph, values, self._jit)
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


def remainder(graph: Graph, values: list[Value]) -> Callable[..., list[Any]]:
    """The rest of the call, as a function of the prepared ``values`` and the graph's arguments."""

    def run(prepared: list[jax.Array], *arguments: Any) -> list[Any]:
        known = dict(zip(values, prepared, strict=True))
        found = evaluate(graph.needed(graph.results, known), arguments, known)
        return [found[value] for value in graph.results]

    return run


def _watched(weight: jax.Array) -> Callable[[], jax.Array | None]:
    """A weak reference to the weight. A NumPy array can change in place, so it gets a dead one."""
    return ref(weight) if isinstance(weight, jax.Array) else lambda: None
