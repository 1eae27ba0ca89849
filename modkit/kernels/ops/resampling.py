"""Resampling of one axis by a fixed table: each output is a weighted sum of a few inputs."""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit.kernels.dispatching.operation import DType, PrimitiveOperation, Run, Shape

Table: TypeAlias = Any
"""A NumPy array, or a JAX array where a size is symbolic."""

# A gather for each tap runs over twice as fast on a CPU as one for all, but many compile slowly.
_MOST_SEPARATE_TAPS = 8


@dataclass(frozen=True)
class Resample(PrimitiveOperation):
    """Weighted sums of a few positions along an axis of ``x``, not the first, by fixed tables."""

    shape: Shape
    dtype: DType
    axis: int
    table_shape: Shape
    """How many outputs there are, and how many taps each has."""
    positions: bytes = field(repr=False)
    """Of int64. A descriptor must be hashable."""
    weights: bytes = field(repr=False)
    """Of float64."""

    per_example = (True, True)

    @property
    def out_shape(self) -> Shape:
        return *self.shape[: self.axis], self.table_shape[0], *self.shape[self.axis + 1 :]

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    @property
    def tables(self) -> tuple[Table, Table]:
        """The positions and the weights."""
        positions, weights = np.frombuffer(self.positions, np.int64), np.frombuffer(self.weights)
        return positions.reshape(self.table_shape), weights.reshape(self.table_shape)

    def with_batch(self, size: int) -> Self:
        return replace(self, shape=(size, *self.shape[1:]))

    def reference(self, x: Array) -> Array:
        return sum_of_taps(x, self.axis, *self.tables)

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(ResampleGrad(self), cotangent)


@dataclass(frozen=True)
class ResampleGrad(PrimitiveOperation):
    """The gradient of the input of ``resample``, given that of its result."""

    resample: Resample

    per_example = (True, True)

    @property
    def out_shape(self) -> Shape:
        return self.resample.shape

    @property
    def out_dtype(self) -> DType:
        return self.resample.dtype

    def with_batch(self, size: int) -> Self:
        return replace(self, resample=self.resample.with_batch(size))

    def reference(self, grad: Array) -> Array:
        like = jax.ShapeDtypeStruct(self.out_shape, self.out_dtype)
        result: Array = jax.linear_transpose(self.resample.reference, like)(grad)[0]
        return result

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(self.resample, cotangent)


def sum_of_taps(x: Array, axis: int, positions: Table, weights: Table) -> Array:
    """``sum(x[positions[i]] * weights[i])`` along ``axis``, for each row ``i`` of the tables."""
    taps = positions.shape[1]
    if jax.export.is_symbolic_dim(taps) or taps > _MOST_SEPARATE_TAPS:
        return weighted(x, axis, positions, weights).sum(axis + 1)
    columns = zip(positions.T, weights.T, strict=True)
    return reduce(jnp.add, (weighted(x, axis, *column) for column in columns))


def weighted(x: Array, axis: int, positions: Table, weights: Table) -> Array:
    """The taps at ``positions`` along ``axis``, each times its weight."""
    terms: Array = jnp.take(x, positions, axis, mode="clip")
    known = isinstance(weights, np.ndarray)
    if known and (weights == 1).all():
        return terms
    weights = weights.astype(x.dtype).reshape(weights.shape + (1,) * (x.ndim - axis - 1))
    terms = terms * weights
    # An unused tap may lie on an infinity.
    return terms if known and weights.all() else jnp.where(weights != 0, terms, 0)
