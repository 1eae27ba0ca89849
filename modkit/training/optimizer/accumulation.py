"""Gathers the gradients of several batches into the one that the joined batch would give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from modkit.training.optimizer.protocols import Named
from modkit.training.optimizer.state import State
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
