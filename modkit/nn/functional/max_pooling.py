"""Max pooling, over fixed windows and over windows that fit a wanted output."""

import math
from typing import Literal, overload

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.errors import ShapeError
from modkit.nn.arguments import IntOrInts, per_axis
from modkit.nn.functional.resampling import tables_for
from modkit.nn.functional.windows import (
    OutputSize,
    adaptive_sizes,
    adaptive_windows,
    batched_like,
    check_spatial,
    pool_arguments,
    pool_padding,
    with_batch,
)
from modkit.types import type_of
from modkit.types.tensor_type import is_symbolic

# Beyond this, finding each maximum's place and gathering it is faster than the pooling kernels.
_LARGEST_FIXED_WINDOW = 49


@overload
def max_pool1d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def max_pool1d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Array, Array]: ...
@overload
def max_pool1d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]: ...
def max_pool1d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]:
    """The maximum of each window of ``(N, C, L)``, and on request where it lies."""
    return max_pool_nd(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@overload
def max_pool2d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def max_pool2d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Array, Array]: ...
@overload
def max_pool2d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]: ...
def max_pool2d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]:
    """The maximum of each window of ``(N, C, H, W)``, and on request where it lies."""
    return max_pool_nd(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@overload
def max_pool3d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def max_pool3d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Array, Array]: ...
@overload
def max_pool3d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]: ...
def max_pool3d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]:
    """The maximum of each window of ``(N, C, D, H, W)``, and on request where it lies."""
    return max_pool_nd(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@overload
def adaptive_max_pool1d(
    input: Operand, output_size: OutputSize, return_indices: Literal[False] = False
) -> Array: ...
@overload
def adaptive_max_pool1d(
    input: Operand, output_size: OutputSize, return_indices: Literal[True]
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool1d(
    input: Operand, output_size: OutputSize, return_indices: bool
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool1d(
    input: Operand, output_size: OutputSize, return_indices: bool = False
) -> Array | tuple[Array, Array]:
    """`max_pool1d` over the windows that give ``output_size``."""
    return adaptive_max_pool_nd(1, input, output_size, return_indices)


@overload
def adaptive_max_pool2d(
    input: Operand, output_size: OutputSize, return_indices: Literal[False] = False
) -> Array: ...
@overload
def adaptive_max_pool2d(
    input: Operand, output_size: OutputSize, return_indices: Literal[True]
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool2d(
    input: Operand, output_size: OutputSize, return_indices: bool
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool2d(
    input: Operand, output_size: OutputSize, return_indices: bool = False
) -> Array | tuple[Array, Array]:
    """`max_pool2d` over the windows that give ``output_size``."""
    return adaptive_max_pool_nd(2, input, output_size, return_indices)


@overload
def adaptive_max_pool3d(
    input: Operand, output_size: OutputSize, return_indices: Literal[False] = False
) -> Array: ...
@overload
def adaptive_max_pool3d(
    input: Operand, output_size: OutputSize, return_indices: Literal[True]
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool3d(
    input: Operand, output_size: OutputSize, return_indices: bool
) -> Array | tuple[Array, Array]: ...
def adaptive_max_pool3d(
    input: Operand, output_size: OutputSize, return_indices: bool = False
) -> Array | tuple[Array, Array]:
    """`max_pool3d` over the windows that give ``output_size``."""
    return adaptive_max_pool_nd(3, input, output_size, return_indices)


def max_pool_nd(
    rank: int,
    x: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    padding: IntOrInts,
    dilation: IntOrInts,
    ceil_mode: bool,
    return_indices: bool,
) -> Array | tuple[Array, Array]:
    """Max pooling over ``rank`` spatial axes."""
    op = f"max_pool{rank}d"
    x = _ordered(x, op=op)
    window, steps, margins = pool_arguments(rank, kernel_size, stride, padding, op=op)
    gaps = per_axis("dilation", dilation, rank, op=op)
    check_spatial(x, rank, op=op)
    pairs = pool_padding(x, window, steps, margins, gaps, ceil_mode, op=op)
    y = kernels.max_pool(
        with_batch(x, rank), window=window, stride=steps, padding=pairs, dilation=gaps
    )
    y = batched_like(y, x)
    if not return_indices:
        return y
    windows = []
    for axis in range(-rank, 0):
        starts = (
            tables_for(x.shape[axis]).arange(y.shape[axis])[:, None] * steps[axis] - margins[axis]
        )
        positions = starts + np.arange(window[axis]) * gaps[axis]
        windows.append((positions, (positions >= 0) & (positions < x.shape[axis])))
    places = _places_of_maxima(jnp.moveaxis(with_batch(x, rank), 1, -1), windows)
    return y, jnp.reshape(jnp.moveaxis(places, -1, 1), y.shape).astype(jnp.int32)


def adaptive_max_pool_nd(
    rank: int, x: Operand, output_size: OutputSize, return_indices: bool
) -> Array | tuple[Array, Array]:
    """Adaptive max pooling over ``rank`` spatial axes."""
    op = f"adaptive_max_pool{rank}d"
    x = _ordered(x, op=op)
    counts = adaptive_sizes(x, output_size, rank, op=op)
    axes = list(zip(x.shape[-rank:], counts, strict=True))
    shape = (*x.shape[:-rank], *counts)
    even = all(size % count == 0 and not is_symbolic(size) for size, count in axes)
    window = tuple(size // count for size, count in axes)
    if even and math.prod(window) <= _LARGEST_FIXED_WINDOW:
        pooled = max_pool_nd(rank, x, window, window, 0, 1, False, return_indices)
        if isinstance(pooled, tuple):
            return pooled[0].reshape(shape), pooled[1].reshape(shape)
        return pooled.reshape(shape)
    last = jnp.moveaxis(with_batch(x, rank), 1, -1)
    places = _places_of_maxima(last, [adaptive_windows(size, count) for size, count in axes])
    # Windows overlap, so the gradient is a sum.
    flat = lax.collapse(kernels.widened(last), 1, -1)
    y = jnp.take_along_axis(flat, lax.collapse(places, 1, -1), 1, mode="clip")
    y = jnp.reshape(jnp.moveaxis(y, -1, 1), shape).astype(x.dtype)
    if not return_indices:
        return y
    return y, jnp.reshape(jnp.moveaxis(places, -1, 1), shape).astype(jnp.int32)


def _ordered(x: Operand, *, op: str) -> Array:
    array = as_array(x)
    if not (jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.integer)):
        raise ShapeError(f"takes floating-point numbers or integers, got {type_of(array)}", op=op)
    return array


def _places_of_maxima(
    x: Array, windows: list[tuple[NDArray[np.int64], NDArray[np.bool_]]]
) -> Array:
    """Each window's maximum, as an index into its channel's flattened spatial axes.

    ``x`` and the result are ``(N, *spatial, C)``. ``windows`` has, for each spatial axis, every
    window's positions and which of them are real. As in PyTorch, the last NaN wins, or else the
    first of the largest values in row-major order. Going from the last axis keeps that order.
    """
    sizes = x.shape[1:-1]
    best = lax.stop_gradient(x)
    places = jnp.broadcast_to(jnp.arange(math.prod(sizes)).reshape(*sizes, 1), x.shape)
    for axis, (positions, real) in reversed(list(enumerate(windows, 1))):
        # A position that is not real repeats the nearest real one, which changes no winner.
        xp = tables_for(x.shape[axis])
        first = xp.where(real, positions, x.shape[axis] - 1).min(1, keepdims=True)
        last = xp.where(real, positions, first).max(1, keepdims=True)
        taps = xp.clip(positions, first, last)
        best, places = (jnp.take(each, taps, axis, mode="clip") for each in (best, places))
        winner = _winner(best, axis + 1)
        best, places = (
            jnp.take_along_axis(each, winner, axis + 1, mode="clip").squeeze(axis + 1)
            for each in (best, places)
        )
    return places


def _winner(x: Array, axis: int) -> Array:
    """The index of the last NaN along ``axis``, or else of the first maximum. The axis is kept."""
    # A CPU reduces floats many times faster than integers, or than the pairs of an argmax.
    exact = not is_symbolic(x.shape[axis]) and x.shape[axis] < 2**24
    order = lax.broadcasted_iota(np.float32 if exact else np.int32, x.shape, axis)
    ranks = jnp.where(x == x.max(axis, keepdims=True), order, x.shape[axis])
    least = jnp.where(jnp.isnan(x), -1 - order, ranks).min(axis, keepdims=True).astype(jnp.int32)
    return jnp.where(least < 0, -1 - least, least)
