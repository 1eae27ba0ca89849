"""Normalisation. Statistics are taken in at least float32, and variances in two passes.

Channels are moved to the last axis, where the convolution and pooling kernels have them. XLA then
cancels the transposes between such layers, which it cannot do across a channels-first sum.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from modkit import kernels
from modkit.core.state.cells import Cell, Operand
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError
from modkit.nn.arguments import IntOrInts, check_int, check_number, per_axis
from modkit.nn.inputs import check_shape, floating, widened


def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float | Array = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Standardise each channel of ``(N, C, *spatial)`` over all the other axes.

    In training the batch's statistics are used, and the running ones, which must then be buffers
    or ``None``, move towards them by ``momentum``.
    """
    x = _with_channels(input, 2, op="batch_norm")
    axes = tuple(range(x.ndim - 1)) if training else None
    return _channel_norm(
        x, axes, running_mean, running_var, weight, bias, momentum, eps, op="batch_norm"
    )


def instance_norm(
    input: Operand,
    running_mean: Operand | None = None,
    running_var: Operand | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Standardise each channel of each example of ``(N, C, *spatial)`` over its spatial axes.

    Running statistics are treated as by `batch_norm`, and follow the mean over the examples.
    """
    x = _with_channels(input, 3, op="instance_norm")
    axes = tuple(range(1, x.ndim - 1)) if use_input_stats else None
    return _channel_norm(
        x, axes, running_mean, running_var, weight, bias, momentum, eps, op="instance_norm"
    )


def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardise each example of ``(N, C, *spatial)`` within ``num_groups`` groups of channels."""
    op = "group_norm"
    x = _with_channels(input, 2, op=op)
    check_int("num_groups", num_groups, op=op)
    check_number("eps", eps, 0, op=op)
    channels = x.shape[1]
    if channels % num_groups != 0:
        raise ShapeError(
            f"cannot split {channels} channels into {num_groups} groups, in {x.shape}", op=op
        )
    last = kernels.channels_last(x)
    norm = kernels.Norm(last.shape, x.dtype, tuple(range(1, x.ndim - 1)), num_groups, eps)
    y, _, _ = kernels.dispatch(norm, last, *_affine(weight, bias, (channels,), op=op))
    return _restored(y, x)


def layer_norm(
    input: Operand,
    normalized_shape: IntOrInts,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardise over the last axes, whose sizes are ``normalized_shape``."""
    op = "layer_norm"
    x, shape = floating(input, op=op), trailing_shape(normalized_shape, op=op)
    check_number("eps", eps, 0, op=op)
    return _trailing_norm(x, shape, weight, bias, eps, centred=True, op=op)


def rms_norm(
    input: Operand,
    normalized_shape: IntOrInts,
    weight: Operand | None = None,
    eps: float | None = None,
) -> Array:
    """Divide by the root mean square over the last axes, whose sizes are ``normalized_shape``.

    ``eps`` defaults to the machine epsilon of float32, or of float64 for such an input.
    """
    op = "rms_norm"
    x, shape = floating(input, op=op), trailing_shape(normalized_shape, op=op)
    if eps is None:
        eps = 2.0**-52 if x.dtype == jnp.float64 else 2.0**-23
    check_number("eps", eps, 0, op=op)
    return _trailing_norm(x, shape, weight, None, eps, centred=False, op=op)


def local_response_norm(
    input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """``x / (k + alpha * mean(x**2)) ** beta``, the mean over ``size`` neighbouring channels."""
    x = _with_channels(input, 3, op="local_response_norm")
    check_int("size", size, op="local_response_norm")
    last = widened(kernels.channels_last(x))
    margins = [(0, 0)] * (x.ndim - 1) + [(size // 2, (size - 1) // 2)]
    squares = jnp.pad(jnp.square(last), margins)
    total = jnp.zeros_like(last)
    for shift in range(size):
        total += squares[..., shift : shift + x.shape[1]]
    base = k + alpha / size * total
    # XLA computes a power one element at a time, and these two a vector at a time.
    y = last * jnp.exp(-beta * jnp.log(base)) if k > 0 and alpha >= 0 else last / base**beta
    return _restored(y, x)


def trailing_shape(normalized_shape: IntOrInts, *, op: str) -> tuple[int, ...]:
    """``normalized_shape`` as a tuple of at least one size, checked."""
    rank = len(normalized_shape) if isinstance(normalized_shape, Sequence) else 1
    if rank == 0:
        raise ArgumentError("needs at least one size in normalized_shape", op=op)
    return per_axis("normalized_shape", normalized_shape, rank, op=op)


def _trailing_norm(
    x: Array,
    shape: tuple[int, ...],
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
    *,
    centred: bool,
    op: str,
) -> Array:
    if x.shape[-len(shape) :] != shape:
        raise ShapeError(f"takes an input whose shape ends in {shape}, got {x.shape}", op=op)
    rows = x.reshape(*x.shape[: -len(shape)], math.prod(shape))
    norm = kernels.Norm(rows.shape, x.dtype, (), 1, eps, centred)
    y, _, _ = kernels.dispatch(norm, rows, *_affine(weight, bias, shape, op=op))
    return jnp.reshape(y, x.shape).astype(x.dtype)


def _with_channels(x: Operand, least_rank: int, *, op: str) -> Array:
    array = floating(x, op=op)
    if array.ndim < least_rank:
        raise ShapeError(
            f"takes (batch, channels, ...) with at least {least_rank} axes, got {array.shape}",
            op=op,
        )
    return array


def _restored(y: Array, x: Array) -> Array:
    """The channels-last ``y``, in the layout and the dtype of ``x``."""
    y = y.astype(x.dtype)
    return y if x.ndim == 2 else kernels.channels_first(y)


def _affine(
    weight: Operand | None, bias: Operand | None, shape: tuple[int, ...], *, op: str
) -> tuple[Array | None, Array | None]:
    """The weight and the bias, checked and flattened."""
    return (
        None if weight is None else _coefficients("weight", weight, shape, op=op).ravel(),
        None if bias is None else _coefficients("bias", bias, shape, op=op).ravel(),
    )


def _coefficients(name: str, values: Operand, shape: tuple[int, ...], *, op: str) -> Array:
    array = floating(values, name, op=op)
    check_shape(f"a {name}", array, shape, op=op)
    return widened(array)


def _channel_norm(
    x: Array,
    axes: tuple[int, ...] | None,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None,
    bias: Operand | None,
    momentum: float | Array,
    eps: float,
    *,
    op: str,
) -> Array:
    """Standardise over ``axes`` of the channels-last input, or by the running statistics."""
    check_number("eps", eps, 0, op=op)
    if (running_mean is None) != (running_var is None):
        raise ArgumentError("needs both running_mean and running_var, or neither", op=op)
    shape, last = (x.shape[1],), kernels.channels_last(x)
    factor, shift = _affine(weight, bias, shape, op=op)
    if axes is None:
        if running_mean is None or running_var is None:
            raise ArgumentError("needs running statistics when it takes none from its input", op=op)
        per_channel = partial(kernels.broadcastable, rank=x.ndim)
        centre = _coefficients("running_mean", running_mean, shape, op=op)
        scale = lax.rsqrt(_coefficients("running_var", running_var, shape, op=op) + eps)
        scale = scale if factor is None else scale * factor
        y = (widened(last) - per_channel(centre)) * per_channel(scale)
        return _restored(y if shift is None else y + per_channel(shift), x)
    count = math.prod(last.shape[axis] for axis in axes)
    if count == 1:
        advice = ". To predict, call .eval() first; to train, use a larger batch"
        advice = advice if axes[0] == 0 else ""
        raise ShapeError(
            f"needs more than one value per channel to take a variance, got {x.shape}{advice}",
            op=op,
        )
    norm = kernels.Norm(last.shape, x.dtype, axes, x.shape[1], eps)
    y, mean, variance = kernels.dispatch(norm, last, factor, shift)
    if running_mean is not None and running_var is not None and x.size != 0:
        unbiased = variance * count / (count - 1)
        _track(running_mean, running_var, mean, unbiased, momentum, op=op)
    return _restored(y, x)


def _track(
    running_mean: Operand,
    running_var: Operand,
    mean: Array,
    variance: Array,
    momentum: float | Array,
    *,
    op: str,
) -> None:
    """Move the running statistics towards the observed ones, averaged over the examples."""
    if not isinstance(running_mean, Cell) or not isinstance(running_var, Cell):
        raise ArgumentTypeError(
            "updates running_mean and running_var, so they must be Buffers, not arrays", op=op
        )
    old_mean = _coefficients("running_mean", running_mean, mean.shape[-1:], op=op)
    old_var = _coefficients("running_var", running_var, mean.shape[-1:], op=op)
    for cell, old, observed in ((running_mean, old_mean, mean), (running_var, old_var, variance)):
        new = jnp.mean(observed, tuple(range(observed.ndim - 1)))
        cell.value = ((1 - momentum) * old + momentum * new).astype(cell.dtype)
