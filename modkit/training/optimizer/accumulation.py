"""Gathers the gradients of several batches into the one that the joined batch would give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from modkit.training.optimizer import sparse_rows
from modkit.training.optimizer.protocols import Named
from modkit.training.optimizer.state import OptimizerState, State
from modkit.training.status import Tally
from modkit.types import SelectedRows


class Gathered(NamedTuple):
    """The traced sums since the last update. Arrays live in the state, numbers in the tally."""

    sums: Named
    touched: Named
    batches: jax.Array
    weight: jax.Array
    loss: jax.Array

    @classmethod
    def of(cls, state: State, tally: Tally) -> Gathered:
        numbers = tally.gathered_batches, tally.gathered_weight, tally.gathered_loss
        return cls(state.gathered, state.touched, *numbers)

    def stored_in(self, state: State) -> State:
        return state._replace(gathered=self.sums, touched=self.touched)

    def counted_in(self, tally: Tally) -> Tally:
        return tally._replace(
            gathered_batches=self.batches, gathered_weight=self.weight, gathered_loss=self.loss
        )

    def plus(self, grads: Mapping[str, Any], loss: jax.Array, weight: jax.Array) -> Gathered:
        """The sums with one more batch's gradients and loss."""
        sums, touched = {}, {name: jnp.ones_like(rows) for name, rows in self.touched.items()}
        for name, total in self.sums.items():
            grad = grads[name]
            if isinstance(grad, SelectedRows):
                values = weight * grad.values.astype(total.dtype)
                sums[name] = total.at[grad.rows].add(values, mode="drop")
                touched[name] = self.touched[name].at[grad.rows].set(True, mode="drop")
            else:
                sums[name] = total + weight * grad.astype(total.dtype)
        loss = self.loss + weight * loss.astype(self.loss.dtype)
        return Gathered(sums, touched, self.batches, self.weight + weight, loss)

    def on_rows(self, rows: Named) -> Gathered:
        """The sums with only these rows of each of these tables. A row past the end is empty."""

        def part(arrays: Named) -> Named:
            return arrays | {
                name: arrays[name].at[own].get(mode="fill", fill_value=0)
                for name, own in rows.items()
            }

        return self._replace(sums=part(self.sums), touched=part(self.touched))

    def put_into(self, whole: Gathered, rows: Named) -> Gathered:
        """The inverse of ``whole.on_rows(rows)``."""

        def put(tables: Named, parts: Named) -> Named:
            return parts | {
                name: tables[name].at[own].set(parts[name], mode="drop")
                for name, own in rows.items()
            }

        sums, touched = put(whole.sums, self.sums), put(whole.touched, self.touched)
        return self._replace(sums=sums, touched=touched)

    def gradients(self) -> Named:
        """The weighted means of the gradients, or zeros while there is no weight."""
        return {name: total / self._divisor() for name, total in self.sums.items()}

    def mean_loss(self) -> jax.Array:
        return self.loss / self._divisor()

    def _divisor(self) -> jax.Array:
        return jnp.where(self.weight == 0, 1, self.weight)


def select(condition: jax.Array, yes: Gathered, no: Gathered) -> Gathered:
    chosen: Gathered = jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
    return chosen


def row_limits(optimization: OptimizerState, grads: Mapping[str, Any]) -> dict[str, int]:
    """How many rows an update's batches should touch at most, in tables with far more rows.

    The limit leaves room for batches of twice this one's size. Only a CPU tests it cheaply.
    """
    if optimization.accumulate == 1 or not optimization.on_cpu or optimization.spread:
        return {}
    tables = sparse_rows.tables_in(grads)
    limits = {name: 2 * optimization.accumulate * len(grad.rows) for name, grad in tables.items()}
    return {name: limit for name, limit in limits.items() if 0 < 4 * limit <= tables[name].height}


def rows_in_use(
    touched: Named, grads: Mapping[str, Any], limits: Mapping[str, int]
) -> tuple[Named, jax.Array]:
    """Each table's rows that are touched or in this batch, and whether all are within its limit.

    They are in order, and padded with the table's height.
    """
    rows, fits = {}, jnp.ones((), bool)
    for name, limit in limits.items():
        used = touched[name].at[grads[name].rows].set(True, mode="drop")
        # jnp.nonzero would scatter an element for each row of the table.
        counts = jnp.cumsum(used)
        rows[name] = jnp.searchsorted(counts, jnp.arange(1, limit + 1))
        fits &= counts[-1] <= limit
    return rows, fits


def renumbered(grad: SelectedRows, rows: jax.Array) -> SelectedRows:
    """A table's gradient, as that of the smaller table which has only ``rows``."""
    places = jnp.where(grad.rows < grad.height, jnp.searchsorted(rows, grad.rows), len(rows))
    return SelectedRows(places, grad.values, len(rows))


def by_rows(means: jax.Array, touched: jax.Array, rows: jax.Array, height: int) -> SelectedRows:
    """The gradient of a whole table, from the means and the marks of its ``rows``."""
    return SelectedRows(jnp.where(touched, rows, height), means, height)
