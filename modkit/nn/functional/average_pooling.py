"""Average pooling, over fixed windows and over windows that fit a wanted output."""

import math

import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError
from modkit.nn.arguments import IntOrInts, check_int, check_number
from modkit.nn.functional.distances import magnitude
from modkit.nn.functional.max_pooling import max_pool_nd
from modkit.nn.functional.resampling import tables_for, weighted_taps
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
from modkit.nn.inputs import floating, widened


def avg_pool1d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of ``(N, C, L)``."""
    return avg_pool_nd(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of ``(N, C, H, W)``."""
    return avg_pool_nd(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of ``(N, C, D, H, W)``."""
    return avg_pool_nd(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def lp_pool1d(
    input: Operand,
    norm_type: float,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    ceil_mode: bool = False,
) -> Array:
    """``sum(x ** norm_type) ** (1 / norm_type)`` over each window of ``(N, C, L)``."""
    return lp_pool_nd(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Operand,
    norm_type: float,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    ceil_mode: bool = False,
) -> Array:
    """``sum(x ** norm_type) ** (1 / norm_type)`` over each window of ``(N, C, H, W)``."""
    return lp_pool_nd(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Operand,
    norm_type: float,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    ceil_mode: bool = False,
) -> Array:
    """``sum(x ** norm_type) ** (1 / norm_type)`` over each window of ``(N, C, D, H, W)``."""
    return lp_pool_nd(3, input, norm_type, kernel_size, stride, ceil_mode)


def adaptive_avg_pool1d(input: Operand, output_size: OutputSize) -> Array:
    """`avg_pool1d` over the windows that give ``output_size``."""
    return adaptive_avg_pool_nd(1, input, output_size)


def adaptive_avg_pool2d(input: Operand, output_size: OutputSize) -> Array:
    """`avg_pool2d` over the windows that give ``output_size``."""
    return adaptive_avg_pool_nd(2, input, output_size)


def adaptive_avg_pool3d(input: Operand, output_size: OutputSize) -> Array:
    """`avg_pool3d` over the windows that give ``output_size``."""
    return adaptive_avg_pool_nd(3, input, output_size)


def avg_pool_nd(
    rank: int,
    x: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    padding: IntOrInts,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    """Average pooling over ``rank`` spatial axes."""
    op = f"avg_pool{rank}d"
    x, ones = floating(x, op=op), (1,) * rank
    window, steps, margins = pool_arguments(rank, kernel_size, stride, padding, op=op)
    check_divisor(divisor_override, op=op)
    check_spatial(x, rank, op=op)
    pairs = pool_padding(x, window, steps, margins, ones, ceil_mode, op=op)
    wide = widened(with_batch(x, rank))
    sums = kernels.sum_pool(wide, window=window, stride=steps, padding=pairs, dilation=ones)
    if divisor_override is not None:
        y = sums / divisor_override
    elif count_include_pad and not ceil_mode:
        y = sums / math.prod(window)
    else:
        y = jnp.moveaxis(sums, 1, -1)
        for axis in range(-rank, 0):
            # The overhang of ceil_mode never counts, even where the padding does.
            counted = margins[axis] if count_include_pad else 0
            xp = tables_for(x.shape[axis])
            starts = xp.arange(sums.shape[axis]) * steps[axis] - margins[axis]
            stops = xp.minimum(starts + window[axis], x.shape[axis] + counted)
            lengths = stops - xp.maximum(starts, -counted)
            y /= lengths.astype(sums.dtype).reshape(*(1,) * (y.ndim + axis - 1), -1, *(1,) * -axis)
        y = jnp.reshape(jnp.moveaxis(y, -1, 1), sums.shape)
    return batched_like(y.astype(x.dtype), x)


def lp_pool_nd(
    rank: int,
    x: Operand,
    norm_type: float,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    ceil_mode: bool,
) -> Array:
    """Power-average pooling over ``rank`` spatial axes."""
    op = f"lp_pool{rank}d"
    x = floating(x, op=op)
    check_norm_type(norm_type, op=op)
    window, steps, margins = pool_arguments(rank, kernel_size, stride, 0, op=op)
    check_spatial(x, rank, op=op)
    # Only for its check that a window fits, so that the error has this function's name.
    pool_padding(x, window, steps, margins, (1,) * rank, ceil_mode, op=op)
    if abs(norm_type) == math.inf:
        sign = 1 if norm_type > 0 else -1
        largest = max_pool_nd(rank, sign * magnitude(x), window, steps, 0, 1, ceil_mode, False)
        assert not isinstance(largest, tuple)
        return sign * largest
    # A window that ceil_mode cuts short is scaled up to a whole one, as in PyTorch.
    means = avg_pool_nd(rank, widened(x) ** norm_type, window, steps, 0, ceil_mode, True, None)
    sums = means * math.prod(window)
    # The root is infinitely steep at zero; the gradient there is taken as zero.
    root = jnp.where(sums == 0, 1, sums) ** (1 / norm_type)
    return jnp.where(sums == 0, 0 if norm_type > 0 else math.inf, root).astype(x.dtype)


def adaptive_avg_pool_nd(rank: int, x: Operand, output_size: OutputSize) -> Array:
    """Adaptive average pooling over ``rank`` spatial axes."""
    op = f"adaptive_avg_pool{rank}d"
    x = floating(x, op=op)
    counts = adaptive_sizes(x, output_size, rank, op=op)
    y = widened(jnp.moveaxis(with_batch(x, rank), 1, -1))
    for axis, (size, count) in enumerate(zip(x.shape[-rank:], counts, strict=True), 1):
        if size % count == 0:
            split = (*y.shape[:axis], count, size // count, *y.shape[axis + 1 :])
            y = y.reshape(split).mean(axis + 1)
        else:
            positions, real = adaptive_windows(size, count)
            y = weighted_taps(y, axis, positions, real / real.sum(1, keepdims=True))
    return jnp.reshape(jnp.moveaxis(y, -1, 1), (*x.shape[:-rank], *counts)).astype(x.dtype)


def check_divisor(divisor_override: int | None, *, op: str) -> None:
    """Refuse a divisor that is not a non-zero integer."""
    if divisor_override is not None:
        check_int("divisor_override", divisor_override, None, op=op)
        if divisor_override == 0:
            raise ArgumentError("cannot divide by a divisor_override of 0", op=op)


def check_norm_type(norm_type: float, *, op: str) -> None:
    """Refuse an exponent that has no root."""
    check_number("norm_type", norm_type, -math.inf, op=op)
    if norm_type == 0:
        raise ArgumentError("needs a norm_type other than 0", op=op)
