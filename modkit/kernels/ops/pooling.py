"""Max and sum pooling, and the operations that make up their derivatives."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.operation import (
    DType,
    Padding,
    PerAxis,
    PrimitiveOperation,
    Run,
    Shape,
    widened,
    working_dtype,
)
from modkit.kernels.dispatching.run import dispatch
from modkit.kernels.ops.windows import window_counts


@dataclass(frozen=True)
class Pool(PrimitiveOperation):
    """Reduces each window of ``x`` ``(N, C, *spatial)`` to one number."""

    input_shape: Shape
    dtype: DType
    window: PerAxis
    stride: PerAxis
    padding: Padding
    dilation: PerAxis

    per_example = (True, True)

    @property
    def out_shape(self) -> Shape:
        sizes = window_counts(
            self.input_shape[2:], self.window, self.stride, self.padding, self.dilation
        )
        return (self.input_shape[0], self.input_shape[1], *sizes)

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    def with_batch(self, size: int) -> Self:
        return replace(self, input_shape=(size, *self.input_shape[1:]))

    def reduce(self, operands: Any, initial: Any, combine: Any) -> Any:
        """``lax.reduce_window`` over these windows."""
        return lax.reduce_window(
            operands,
            initial,
            combine,
            (1, 1, *self.window),
            (1, 1, *self.stride),
            ((0, 0), (0, 0), *self.padding),
            window_dilation=(1, 1, *self.dilation),
        )


class MaxPool(Pool):
    """Each window's maximum, or NaN if it holds one. Padding never wins."""

    @property
    def lowest(self) -> Any:
        """The value that pads the input."""
        floating = jnp.issubdtype(self.dtype, jnp.floating)
        return np.array(-np.inf if floating else np.iinfo(self.dtype).min, self.dtype)

    def reference(self, x: Array) -> Array:
        result: Array = self.reduce(x, self.lowest, lax.max)
        return result

    def tangent(self, run: Run, position: int, tangent: Array, *operands: Array) -> Array:
        winners = run(MaxPoolWinners(self), *map(lax.stop_gradient, operands))
        return run(MaxPoolTake(self), tangent, winners)


class SumPool(Pool):
    """Each window's sum, accumulated in at least float32. Padding counts as zero."""

    def reference(self, x: Array) -> Array:
        total: Array = self.reduce(widened(x), np.zeros((), working_dtype(self.dtype)), lax.add)
        return total.astype(self.dtype)

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(SumPoolGrad(self), cotangent)


@dataclass(frozen=True)
class SumPoolGrad(PrimitiveOperation):
    """Adds each window's gradient to all of its elements."""

    pool: SumPool

    per_example = (True, True)

    @property
    def out_shape(self) -> Shape:
        return self.pool.input_shape

    @property
    def out_dtype(self) -> DType:
        return self.pool.dtype

    def reference(self, grad: Array) -> Array:
        # JAX's own transpose of a windowed sum gives the wrong shape under dilation.
        pool, spread = self.pool, [(0, 0, 0), (0, 0, 0)]
        for axis, size in enumerate(pool.input_shape[2:]):
            low, stride = pool.padding[axis][0], pool.stride[axis]
            reach = pool.dilation[axis] * (pool.window[axis] - 1)
            covered = (grad.shape[2 + axis] - 1) * stride + 1
            spread.append((reach - low, size + low - covered, stride - 1))
        spaced = lax.pad(grad, np.zeros((), pool.dtype), spread)
        rank = len(pool.window)
        return replace(pool, stride=(1,) * rank, padding=((0, 0),) * rank).reference(spaced)

    def with_batch(self, size: int) -> Self:
        return replace(self, pool=self.pool.with_batch(size))

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(self.pool, cotangent)


@dataclass(frozen=True)
class MaxPoolDerivative(PrimitiveOperation):
    """A step in differentiating a `MaxPool`."""

    pool: MaxPool

    @property
    def out_shape(self) -> Shape:
        return self.pool.out_shape

    @property
    def out_dtype(self) -> DType:
        return self.pool.dtype

    def with_batch(self, size: int) -> Self:
        return replace(self, pool=self.pool.with_batch(size))


class MaxPoolWinners(MaxPoolDerivative):
    """Which element of each window is its maximum, counted in row-major order.

    As in PyTorch, it is the last NaN if there is one, or else the first of the largest.
    """

    per_example = (True, True)

    @property
    def out_dtype(self) -> DType:
        return np.dtype(np.int8 if math.prod(self.pool.window) < 128 else np.int32)

    def reference(self, x: Array) -> Array:
        pool, sizes = self.pool, x.shape[2:]

        def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
            (u, i), (v, j) = a, b
            by_value = (u > v) | ((u == v) & (i < j))
            first = jnp.where(jnp.isnan(u), ~jnp.isnan(v) | (i > j), by_value)
            return jnp.where(first, u, v), jnp.where(first, i, j)

        places = jnp.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
        nowhere = np.int32(np.iinfo(np.int32).max)
        _, place = pool.reduce(
            (x, jnp.broadcast_to(places, x.shape)), (pool.lowest, nowhere), better
        )
        winner = jnp.zeros_like(place)
        for axis, start in enumerate(_window_starts(pool)):
            at = place // math.prod(sizes[axis + 1 :]) % sizes[axis]
            winner = winner * pool.window[axis] + (at - start) // pool.dilation[axis]
        # A dilated window can miss the input altogether. Any of its elements is then padding.
        return jnp.where(place == nowhere, 0, winner).astype(self.out_dtype)


class MaxPoolTake(MaxPoolDerivative):
    """From a tangent of the input and the winners, each winner's tangent."""

    per_example = (True, True, True)

    def reference(self, tangent: Array, winners: Array) -> Array:
        pool, sizes = self.pool, tangent.shape[2:]
        place, inside = jnp.zeros(winners.shape, np.int32), jnp.ones(winners.shape, bool)
        for axis, start in enumerate(_window_starts(pool)):
            tap = winners.astype(np.int32) // math.prod(pool.window[axis + 1 :]) % pool.window[axis]
            at = start + tap * pool.dilation[axis]
            place, inside = place * sizes[axis] + at, inside & (at >= 0) & (at < sizes[axis])
        rows, place = lax.collapse(tangent, 2), lax.collapse(place, 2)
        taken = jnp.take_along_axis(rows, place, 2, mode="clip").reshape(self.out_shape)
        return jnp.where(inside, taken, 0)

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(MaxPoolGrad(self.pool), cotangent, *others)


class MaxPoolGrad(MaxPoolDerivative):
    """From the gradient of the result and the winners, the gradient of the input."""

    per_example = (True, True, True)

    @property
    def out_shape(self) -> Shape:
        return self.pool.input_shape

    def reference(self, grad: Array, winners: Array) -> Array:
        take, like = MaxPoolTake(self.pool), jax.ShapeDtypeStruct(self.out_shape, self.out_dtype)
        result: Array = jax.linear_transpose(lambda x: take.reference(x, winners), like)(grad)[0]
        return result

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(MaxPoolTake(self.pool), cotangent, *others)


def _window_starts(pool: Pool) -> list[Array]:
    """For each spatial axis, where in the input each result's window starts."""
    return [
        lax.broadcasted_iota(np.int32, pool.out_shape, 2 + axis) * stride - pool.padding[axis][0]
        for axis, stride in enumerate(pool.stride)
    ]


def max_pool(
    x: Array, *, window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis
) -> Array:
    """The maximum of each window of ``(N, C, *spatial)``. Checks no arguments."""
    return dispatch(MaxPool(x.shape, jnp.result_type(x), window, stride, padding, dilation), x)


def sum_pool(
    x: Array, *, window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis
) -> Array:
    """The sum of each window of ``(N, C, *spatial)``, padded with zeros. Checks no arguments."""
    return dispatch(SumPool(x.shape, jnp.result_type(x), window, stride, padding, dilation), x)
