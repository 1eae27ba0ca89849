"""Moves to channels-last and back, around per-channel arithmetic between two kernels.

The CPU kernels work channels-last. XLA cancels the transposes between them only if the
broadcasts and reductions in between are channels-last too, in the backward pass as well.
"""

from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
from jax import Array

from modkit.kernels.dispatching.operation import (
    DType,
    Elementwise,
    PrimitiveOperation,
    Run,
    Shape,
    widened,
)
from modkit.kernels.dispatching.run import dispatch


@dataclass(frozen=True)
class KeepLayout(Elementwise, PrimitiveOperation):
    """The identity. In a backward pass it asks that the array be stored in this order of axes."""

    shape: Shape
    dtype: DType
    backward: bool = False

    per_example = (True, True)

    def reference(self, x: Array) -> Array:
        return x

    def with_batch(self, size: int) -> Self:
        return replace(self, shape=(size, *self.shape[1:]))

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(replace(self, backward=not self.backward), cotangent)


def channels_last(x: Array) -> Array:
    """From ``(N, C, *spatial)`` to ``(N, *spatial, C)``."""
    return jnp.moveaxis(x, 1, -1)


def channels_first(x: Array) -> Array:
    """From ``(N, *spatial, C)`` to ``(N, C, *spatial)``. The gradient arrives channels-last."""
    return jnp.moveaxis(dispatch(KeepLayout(x.shape, x.dtype), x), -1, 1)


def enter(x: Array) -> Array:
    """From the caller's ``(N, C, *spatial)`` to ``(N, *spatial, C)`` in the working dtype."""
    return widened(jnp.moveaxis(x, 1, -1))


def leave(x: Array, dtype: DType) -> Array:
    """Undoes `enter`."""
    return jnp.moveaxis(x.astype(dtype), -1, 1)
