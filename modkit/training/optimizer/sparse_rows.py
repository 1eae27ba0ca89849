"""Updates a sparse table by rows: which tables can be, their gradients, and the update."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from modkit.core.state.cells import Cell
from modkit.core.state.row_lookups import Lookups
from modkit.training.dataflow import Dataflow
from modkit.training.optimizer import update
from modkit.training.optimizer.paths import Path, map_owned, nodes_of, owner
from modkit.training.optimizer.protocols import Loss, Named
from modkit.training.optimizer.row_independence import rows_are_independent
from modkit.training.optimizer.state import OptimizerState
from modkit.types import SelectedRows

Plan = dict[str, list[tuple[int, ...]]]
"""For each table that is updated by rows, the shapes of the ids of its lookups."""

_NEVER = (optax.MultiStepsState, optax.ApplyEvery, optax.contrib.ScheduleFreeState)
"""The states of optimizers that must move a row in later steps than the one that used it."""


def plan(optimization: OptimizerState, lookups: Lookups, warned: set[str]) -> Plan:
    """The tables that can go by rows. Each other one gets a warning, unless it has had one."""
    cells = {name: cell for name, cell in optimization.cells.items() if cell in lookups.ids}
    rows = {
        name: sum(ids.size for ids in lookups.ids[cell])
        for name, cell in cells.items()
        if id(cell) not in lookups.dense
    }
    chosen = rows
    if rows and not _go_by_rows(optimization, rows):
        chosen = {}
        for name, count in rows.items() if len(rows) > 1 else ():
            if _go_by_rows(optimization, chosen | {name: count}):
                chosen[name] = count
    for name in [name for name in cells if name not in chosen and name not in warned]:
        reason = "it is also used densely, written, or looked up under a transform"
        if name in rows:
            reason = "this optimizer's update of a row depends on other rows or other steps' rows"
        warned.add(name)
        warnings.warn(f"{name} is sparse, but gets a dense update: {reason}", stacklevel=2)
    return {name: [ids.shape for ids in lookups.ids[cells[name]]] for name in chosen}


def _go_by_rows(optimization: OptimizerState, rows: Mapping[str, int]) -> bool:
    """Whether the optimizer can be given only this many rows of each of these tables."""
    if nodes_of(optimization.outline, _NEVER):
        return False
    params = {n: jax.ShapeDtypeStruct(c.shape, c.dtype) for n, c in optimization.cells.items()}
    tables = {name: params[name] for name in rows}

    def shortened(name: str, leaf: Any) -> Any:
        # The proof tells a table's arrays by their different height.
        height = rows[name] + (rows[name] == len(leaf))
        return jax.ShapeDtypeStruct((height, *leaf.shape[1:]), leaf.dtype)

    def unknown(trial: Named) -> Any:
        raise NotImplementedError("the loss cannot be computed from some of a table's rows")

    def function(sparse: Named, grads: Named, params: Named, state: Any, value: Any) -> Any:
        loss = Loss(value, unknown, unknown, unknown)
        return update.updated(optimization, params, grads | sparse, state, loss)

    whole = tables, params, params, optimization.outline, np.float32(0)
    try:
        part = map_owned(shortened, tables, whole)
        flows = [Dataflow(jax.make_jaxpr(function)(*args)) for args in (whole, part)]
        return rows_are_independent(flows[0], flows[1], gradients=len(tables))
    except Exception:  # it needs the whole table; the dense update will raise any other error
        return False


def probes(plan: Plan, cells: Mapping[str, Cell]) -> dict[str, list[jax.Array]]:
    """The zeros that each lookup adds to its rows, and whose gradient is that of the rows."""
    return {
        name: [jnp.zeros((*shape, cells[name].shape[1]), cells[name].dtype) for shape in shapes]
        for name, shapes in plan.items()
    }


def gradients(
    ids: Mapping[str, Sequence[jax.Array]],
    by_row: Mapping[str, Sequence[jax.Array]],
    cells: Mapping[str, Cell],
) -> dict[str, SelectedRows]:
    """Each table's gradient, from the ids of its lookups and the gradients of their probes."""
    found = {}
    for name, parts in by_row.items():
        height, width = cells[name].shape
        rows = jnp.concatenate([part.ravel() for part in ids[name]])
        values = jnp.concatenate([part.reshape(-1, width) for part in parts])
        found[name] = SelectedRows.summed(rows, values, height)
    return found


def unpadded(grad: jax.Array | SelectedRows) -> jax.Array | SelectedRows:
    """A gradient without the rows that compiled code added to keep its shapes fixed."""
    if not isinstance(grad, SelectedRows):
        return grad
    used = int(np.sum(np.asarray(grad.rows) < grad.height))
    return SelectedRows(grad.rows[:used], grad.values[:used], grad.height)


def tables_in(grads: Mapping[str, Any]) -> dict[str, SelectedRows]:
    """The sparse ones among the gradients."""
    return {name: grad for name, grad in grads.items() if isinstance(grad, SelectedRows)}


def propose(
    optimization: OptimizerState,
    params: Named,
    grads: dict[str, Any],
    arrays: Sequence[jax.Array],
    loss: Loss,
    touched: Mapping[str, jax.Array],
) -> update.Proposal:
    """An update that changes only the selected rows of each sparse table, and of its state.

    A table in ``touched`` has a dense gradient, and only the rows that are marked there change.
    """
    sparse = tables_in(grads)
    if not sparse:
        return update.propose(optimization, params, grads, arrays, loss, touched)

    def take(name: str, table: jax.Array) -> jax.Array:
        return table.at[sparse[name].rows].get(mode="fill", fill_value=0)

    def put(path: Path, whole: jax.Array, part: jax.Array) -> jax.Array:
        name = owner(path, sparse)
        if not name or whole.shape != sparse[name].shape:
            return part
        return whole.at[sparse[name].rows].set(part, mode="drop")

    def on_rows(slopes: Named, params: Named, state: Any) -> Any:
        after = update.updated(optimization, params, slopes, state, loss)
        return (params, state), update.only_touched(touched, after, (params, state))

    state = optimization.unstack(arrays)
    start, part = map_owned(take, sparse, (params, state))
    slopes = grads | {name: grad.values for name, grad in sparse.items()}
    twice = update.Twice(on_rows, optimization.on_cpu, slopes, start, part)

    def apply(moves: jax.Array, unmoved: Named) -> Any:
        old = unmoved | {name: start[name] for name in sparse}, part
        new = optimization.either(moves, lambda: twice.again()[1], lambda: old)
        moved, whole = jax.tree.map_with_path(put, (unmoved, state), new)
        return optimization.sharded(moved), optimization.stack(whole)

    real = {name: grad.rows < grad.height for name, grad in sparse.items()}
    return update.Proposal(twice, partial(update.check_terms, slopes, real=real), apply)
