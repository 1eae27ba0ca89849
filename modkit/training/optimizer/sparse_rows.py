"""Decides which tables a step may update by rows."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from modkit.core.state.cells import Cell
from modkit.core.state.row_lookups import Lookups
from modkit.training.optimizer.update import OptimizerState, initial_state, map_owned, owner

Plan = dict[str, list[tuple[int, ...]]]
"""For each table that is updated by rows, the shapes of the ids of its lookups."""

_NEVER = (
    optax.MultiStepsState,
    optax.ApplyEvery,
    optax.ScaleByZoomLinesearchState,
    optax.ScaleByBacktrackingLinesearchState,
)
"""The states of optimizers that gather several steps, or that run the loss again."""
_HEIGHT, _USED = 7, 3


def plan(optimization: OptimizerState, lookups: Lookups, warned: set[str]) -> Plan:
    """The tables that can go by rows. Each other one gets a warning, unless it has had one."""
    chosen: Plan = {}
    for name, cell in optimization.cells.items():
        if cell not in lookups.ids:
            continue
        if id(cell) in lookups.dense:
            reason = "it is also used densely, written, or looked up under a transform"
        elif not _goes_by_rows(optimization, name):
            reason = "this optimizer's update of a row depends on other rows or other steps' rows"
        else:
            chosen[name] = [ids.shape for ids in lookups.ids[cell]]
            continue
        if name not in warned:
            warned.add(name)
            warnings.warn(f"{name} is sparse, but gets a dense update: {reason}", stacklevel=2)
    return chosen


def _goes_by_rows(optimization: OptimizerState, name: str) -> bool:
    def rules_out(node: object) -> bool:
        return isinstance(node, _NEVER)

    outline, shape = optimization.outline, optimization.cells[name].shape
    if any(map(rules_out, jax.tree.leaves(outline, is_leaf=rules_out))):
        return False
    leaves = jax.tree.leaves_with_path(outline)
    if any(owner(path, {name}) and leaf.shape not in (shape, ()) for path, leaf in leaves):
        return False
    with jax.ensure_compile_time_eval():
        trial = jax.jit(lambda: _trial(optimization.optimizer, optimization.cells, name)).lower()
    return bool(np.asarray(trial.compile()()))


def _trial(
    optimizer: optax.GradientTransformationExtraArgs, cells: Mapping[str, Cell], name: str
) -> jax.Array:
    """Whether a small table's used rows get the same update alone as among the others.

    Optax's optimizers are closures that say nothing about themselves, so this tries one out, early
    and late in training, and on gradients small and large enough for any clipping.
    """
    rng = np.random.default_rng(0)

    def noise(shape: tuple[int, ...]) -> jax.Array:
        return jnp.asarray(rng.uniform(0.5, 2, shape), np.float32)

    params = {n: noise((_HEIGHT, 2) if n == name else (2,) * c.ndim) for n, c in cells.items()}
    grads = {n: noise(param.shape) for n, param in params.items()}
    grads[name] = grads[name].at[_USED:].set(0)
    table = {name: params[name]}
    start = map_owned(lambda _, leaf: noise(leaf.shape), initial_state(optimizer, params), table)

    def used(tree: Any) -> Any:
        return map_owned(lambda _, leaf: leaf[:_USED], tree, table)

    def agrees(case: tuple[jax.Array, jax.Array]) -> jax.Array:
        count, scale = case
        state = jax.tree.map(lambda a: a + count if a.dtype == np.int32 else a, start)
        slopes = jax.tree.map(lambda grad: grad * scale, grads)
        whole = optimizer.update(slopes, state.optimizer, params, value=scale)[0]
        alone = optimizer.update(used(slopes), used(state).optimizer, used(params), value=scale)[0]
        same = jax.tree.map(lambda a, b: jnp.allclose(a, b, 1e-4, 0, True), used(whole), alone)
        return jnp.stack(jax.tree.leaves(same)).all()

    counts, scales = jnp.meshgrid(
        jnp.array([0, 10, 1000], np.int32), jnp.array([1e-3, 1, 1e4], np.float32)
    )
    return jnp.all(jax.lax.map(agrees, (counts.ravel(), scales.ravel())))
