"""Traces one update, so that it can be checked before any of it is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from modkit.training import finite_check
from modkit.training.dataflow import ELEMENTWISE, Dataflow, Value, evaluate, read
from modkit.training.optimizer import cohorts, protocols
from modkit.training.optimizer.flat_loops import evaluate_flat
from modkit.training.optimizer.paths import label, map_owned, owner
from modkit.training.optimizer.protocols import Loss, Named
from modkit.training.optimizer.state import OptimizerState, State, widened

_FUSED = ELEMENTWISE | {"broadcast_in_dim", "reshape", "squeeze", "slice", "concatenate"}
"""The primitives whose results are cheaper to compute twice than to store."""


class Proposal(NamedTuple):
    """An update that has been traced, but not made."""

    twice: Twice
    """The traced update. Its result is ``(params, state)`` before the update, and after it."""
    terms: Callable[[Any, Any], list[jax.Array]]
    """``terms(before, after)`` gives the finite check's terms for the gradients and the update."""
    apply: Callable[[jax.Array, Named], tuple[Named, list[jax.Array]]]
    """``apply(moves, unmoved)`` gives the new weights and state, or ``unmoved`` and the old one."""


def updated(
    optimization: OptimizerState, params: Named, grads: Named, state: State, loss: Loss
) -> tuple[Named, State]:
    """The parameters and the state after one update."""
    wide: Any = protocols.training_weights(widened(params, state), state.optimizer)
    slopes = {name: grad.astype(wide[name].dtype) for name, grad in grads.items()}
    extras = protocols.extras(state.optimizer, slopes, loss)

    def update(own: Any) -> Any:
        return optimization.optimizer.update(slopes, own, wide, **extras)

    updates, own, late = cohorts.update_each(
        update, state.optimizer, optimization.cohorts, state.late
    )
    wide = optax.apply_updates(wide, updates)
    wide = protocols.evaluation_weights(wide, own)
    moved = {name: wide[name].astype(param.dtype) for name, param in params.items()}
    new = state._replace(optimizer=own, master={n: wide[n] for n in state.master}, late=late)
    return moved, jax.tree.map(lambda new, old: jnp.asarray(new).astype(old.dtype), new, state)


class Watched(NamedTuple):
    """A parameter or a leaf of the optimizer's state, which an update must leave finite."""

    name: Any
    """The name of the parameter that it belongs to, or None."""
    field: str | None
    """The field of the state that holds it, or None for the parameter itself."""
    is_elementwise: bool
    """Whether it has an element for each of the parameter's."""
    old: Any
    new: Any


def watched(before: tuple[Named, State], after: tuple[Named, State]) -> list[Watched]:
    """The parameters, and then the floats of the optimizer's state."""
    (params, state), (moved, updated) = before, after
    found = [Watched(name, None, True, old, moved[name]) for name, old in params.items()]
    olds, news = jax.tree.leaves_with_path(state.optimizer), jax.tree.leaves(updated.optimizer)
    for (path, old), new in zip(olds, news, strict=True):
        name = owner(path, params)
        # A single number, such as a line search's error, may be infinite on purpose.
        if jnp.issubdtype(old.dtype, jnp.inexact) and (name or old.shape):
            is_elementwise = name is not None and old.shape == params[name].shape
            found.append(Watched(name, label(path[-2:-1]), is_elementwise, old, new))
    return found


def check_terms(
    grads: Named, before: tuple[Named, State], after: tuple[Named, State], real: Named
) -> list[jax.Array]:
    """The finite check's terms: first one for each parameter, and then those of other state.

    ``real`` tells, for a sparse table, which of its rows are not padding.
    """
    bad, others = dict[str, jax.Array](), []
    for leaf in watched(before, after):
        mask = finite_check.spoiled(leaf.old, leaf.new)
        if leaf.is_elementwise:
            bad[leaf.name] = bad[leaf.name] | mask if leaf.name in bad else mask
        else:
            others.append(finite_check.terms(None, mask))
    bad |= {name: bad[name] & rows[:, None] for name, rows in real.items()}
    return [finite_check.terms(grads[name], mask) for name, mask in bad.items()] + others


def only_touched(
    touched: Mapping[str, jax.Array], after: tuple[Named, State], before: tuple[Named, State]
) -> Any:
    """The parameters and the state after an update, but for these tables' unmarked rows."""

    def keep_untouched(name: str, new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(touched[name][:, None], new, old)

    return map_owned(keep_untouched, {name: before[0][name] for name in touched}, after, before)


def propose(
    optimization: OptimizerState,
    params: Named,
    grads: Named,
    arrays: Sequence[jax.Array],
    loss: Loss,
    touched: Mapping[str, jax.Array],
) -> Proposal:
    """A dense update. In a table that is in ``touched``, the other rows stay as they are."""

    def update(grads: Named, params: Named, arrays: Sequence[jax.Array]) -> Any:
        state = optimization.unstack(arrays)
        after = updated(optimization, params, grads, state, loss)
        return (params, state), only_touched(touched, after, (params, state))

    twice = Twice(update, optimization.on_cpu, grads, params, arrays)

    def written() -> Any:
        _, (moved, state) = twice.again(flat=optimization.on_cpu and not optimization.spread)
        return optimization.sharded(moved), optimization.stack(state)

    def apply(moves: jax.Array, unmoved: Named) -> Any:
        return optimization.either(moves, written, lambda: (unmoved, list(arrays)))

    return Proposal(twice, partial(check_terms, grads, real={}), apply)


class Twice:
    """Traces ``function(grads, *rest)`` once, and can repeat its elementwise work.

    An update is written over the old weights, but only if all of it is finite. Storing it until
    that is known would double the memory of the weights and the moments. So it is computed once for
    the check and again to be written. Norms, products and single numbers are computed only once.
    """

    def __init__(self, function: Callable[..., Any], on_cpu: bool, grads: Any, *rest: Any) -> None:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(grads, *rest)
        flow = self._flow = Dataflow(closed)
        self.values = jax.tree.unflatten(jax.tree.structure(shapes), flow.results)
        """The function's result, with a ``Value`` for each array."""
        self.gradients = flow.arguments[: len(jax.tree.leaves(grads))]
        self.leaves_xla = flow.leaves_xla()
        # With no branch between them, XLA would merge the two computations and store the result.
        apart = rest if on_cpu else jax.lax.optimization_barrier(rest)
        given = dict(zip(flow.arguments, jax.tree.leaves((grads, apart)), strict=True))
        self._first = evaluate(flow.needed(_is_stored), given)
        self._stored = {value: array for value, array in self._first.items() if _is_stored(value)}
        self._stored.update(zip(flow.arguments, jax.tree.leaves((grads, rest)), strict=True))

    def first(self) -> Any:
        """The function's result, for the check."""
        return self._result(self._first)

    def again(self, flat: bool = False) -> Any:
        """The function's result, computed again where this is called, such as in a branch.

        ``flat`` is for a result that a CPU will write: see ``flat_loops``.
        """
        return self._result(self._stored, flat)

    def number(self, value: Value) -> Any:
        """The array of a value that is a single number."""
        return read([value], self._stored)[0]

    def _result(self, known: dict[Value, Any], flat: bool = False) -> Any:
        results = self._flow.results
        operations = self._flow.upstream(results, known)
        arrays = evaluate_flat(operations, known, results) if flat else evaluate(operations, known)
        return jax.tree.map(lambda value: jnp.asarray(read([value], arrays)[0]), self.values)


def _is_stored(value: Value) -> bool:
    return value.source is None or value.source.name not in _FUSED or not value.shape
