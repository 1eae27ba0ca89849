"""Copies of a half-precision array whose gradients are summed in float32.

The gradient of a broadcast or of a repeated index is a sum, which JAX takes in the array's own
dtype. In bfloat16 a sum of ones stalls at 256.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from modkit.kernels.dispatching.operation import DType, Operation, Shape, widened, working_dtype
from modkit.kernels.dispatching.run import dispatch


def broadcastable(small: Array, rank: int) -> Array:
    """``small`` in at least float32, with leading axes of size 1 that bring it to ``rank`` axes.

    Use it for a bias or a scale, and cast the result back. It also satisfies
    ``jax_numpy_rank_promotion="raise"``.
    """
    return widened(small).reshape((1,) * (rank - small.ndim) + small.shape)


@dataclass(frozen=True)
class TakeRows(Operation):
    """The rows of ``table`` at the integers ``ids``, with NaN for an id past the end."""

    table_shape: Shape
    ids_shape: Shape
    dtype: DType

    @property
    def out_shape(self) -> Shape:
        return *self.ids_shape, *self.table_shape[1:]

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    def reference(self, table: Array, ids: Array) -> Array:
        return _take_narrow(table, ids)


def take_rows(table: Array, ids: Array) -> Array:
    """``table[ids]``, with NaN for an id past the end. Only its gradient is ever widened."""
    if working_dtype(table.dtype) == table.dtype:
        return _take(table, ids)
    rows: Array = dispatch(TakeRows(table.shape, ids.shape, table.dtype), table, ids)
    return rows


def _take(table: Array, ids: Array) -> Array:
    return jnp.take(table, ids, axis=0, mode="fill")


_take_narrow = jax.custom_jvp(_take)


@_take_narrow.defjvp
def _take_tangent(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    table, ids = primals
    return _take_narrow(table, ids), _take(widened(tangents[0]), ids).astype(table.dtype)
