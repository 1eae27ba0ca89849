"""Traces one update, so that it can be checked before any of it is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from modkit.training import finite_check
from modkit.training.dataflow import ELEMENTWISE, Dataflow, Value, evaluate, read
from modkit.training.optimizer import cohorts, protocols
from modkit.training.optimizer.paths import map_owned, owner
from modkit.training.optimizer.protocols import Loss, Named
from modkit.training.optimizer.state import OptimizerState, State, widened

_FUSED = ELEMENTWISE | {
    *("broadcast_in_dim", "reshape", "squeeze", "slice", "concatenate", "stack"),
    "sharding_constraint",
}
"""The primitives whose results are cheaper to compute twice than to store."""


class Proposal(NamedTuple):
    """An update that has been traced, but not made."""

    terms: list[jax.Array]
    """The finite check's terms, for the gradients and for what the update would write."""
    terms_again: Callable[[], list[jax.Array]]
    """Computes ``terms`` where it is called, such as in a branch."""
    apply: Callable[[jax.Array, Named], tuple[Named, list[jax.Array]]]
    """Given a condition and other weights: the new weights and state, or else those and the old."""
    leaves_xla: bool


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


def check_terms(
    grads: Named, before: tuple[Named, State], after: tuple[Named, State], real: Named
) -> list[jax.Array]:
    """The finite check's terms, for the gradients and for an update of parameters and state.

    ``real`` tells, for a sparse table, which of its rows are not padding.
    """
    (params, state), (moved, new) = before, after
    bad = {name: finite_check.spoiled(old, moved[name]) for name, old in params.items()}
    others = []
    leaves = zip(
        jax.tree.leaves_with_path(state.optimizer), jax.tree.leaves(new.optimizer), strict=True
    )
    for (path, old), leaf in leaves:
        name = owner(path, params)
        # A single number, such as a line search's error, may be infinite on purpose.
        if not jnp.issubdtype(old.dtype, jnp.inexact) or not (name or old.shape):
            continue
        if name and old.shape == params[name].shape:
            bad[name] |= finite_check.spoiled(old, leaf)
        else:
            others.append(finite_check.terms(None, finite_check.spoiled(old, leaf)))
    bad |= {name: bad[name] & rows[:, None] for name, rows in real.items()}
    return [finite_check.terms(grads[name], bad[name]) for name in params] + others


def propose(
    optimization: OptimizerState,
    params: Named,
    grads: Named,
    arrays: Sequence[jax.Array],
    loss: Loss,
    touched: Mapping[str, jax.Array],
) -> Proposal:
    """A dense update. In a table that is in ``touched``, the other rows stay as they are."""

    def keep_untouched(name: str, new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(touched[name][:, None], new, old)

    def update(grads: Named, params: Named, arrays: Sequence[jax.Array]) -> Any:
        state = optimization.unstack(arrays)
        after = updated(optimization, params, grads, state, loss)
        tables = {name: params[name] for name in touched}
        moved, new = map_owned(keep_untouched, tables, after, (params, state))
        terms = check_terms(grads, (params, state), (moved, new), {})
        return terms, (optimization.sharded(moved), optimization.stack(new))

    twice = Twice(update, optimization.on_cpu, grads, params, arrays)

    def apply(moves: jax.Array, unmoved: Named) -> Any:
        return optimization.either(moves, lambda: twice.again(1), lambda: (unmoved, list(arrays)))

    return Proposal(twice.first[0], lambda: twice.again(0), apply, twice.leaves_xla)


class Twice:
    """Traces ``function(grads, *rest)`` once, and can repeat its elementwise work.

    An update is written over the old weights, but only if all of it is finite. Storing it until
    that is known would double the memory of the weights and the moments. So it is computed once for
    the check and again to be written. Norms, products and single numbers are computed only once.
    """

    def __init__(self, function: Callable[..., Any], on_cpu: bool, grads: Any, *rest: Any) -> None:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(grads, *rest)
        flow = self._flow = Dataflow(closed)
        self._results = jax.tree.structure(shapes).unflatten(flow.results)
        self.leaves_xla = flow.leaves_xla()
        # With no branch between them, XLA would merge the two computations and store the result.
        apart = rest if on_cpu else jax.lax.optimization_barrier(rest)
        given = dict(zip(flow.arguments, jax.tree.leaves((grads, apart)), strict=True))
        arrays = evaluate(flow.needed(), given)
        self.first = jax.tree.map(lambda value: read([value], arrays)[0], self._results)
        self._stored = {value: array for value, array in arrays.items() if _is_stored(value)}
        self._stored.update(zip(flow.arguments, jax.tree.leaves((grads, rest)), strict=True))

    def again(self, index: int) -> Any:
        """One item of the function's result, computed again."""
        values, structure = jax.tree.flatten(self._results[index])
        arrays = evaluate(self._flow.upstream(values, self._stored), self._stored)
        return structure.unflatten(map(jnp.asarray, read(values, arrays)))


def _is_stored(value: Value) -> bool:
    return value.source is None or value.source.name not in _FUSED or not value.form.shape
