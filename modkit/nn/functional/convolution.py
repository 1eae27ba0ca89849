"""Convolution and its transpose, over one to three spatial axes."""

from collections.abc import Sequence

from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import IntOrInts, check_choice, check_int, per_axis
from modkit.nn.functional.padding import pad_from_input
from modkit.nn.functional.windows import (
    Pairs,
    PerAxis,
    batched_like,
    check_channels,
    check_spatial,
    check_window_fits,
    with_batch,
)
from modkit.nn.inputs import check_shape, inexact

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrInts = 1,
    padding: str | IntOrInts = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate ``(N, C, L)`` with a weight ``(out, C / groups, kL)``."""
    return conv_nd(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrInts = 1,
    padding: str | IntOrInts = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate ``(N, C, H, W)`` with a weight ``(out, C / groups, kH, kW)``."""
    return conv_nd(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrInts = 1,
    padding: str | IntOrInts = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate ``(N, C, D, H, W)`` with a weight ``(out, C / groups, kD, kH, kW)``."""
    return conv_nd(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
) -> Array:
    """The transpose of `conv1d`, with a weight ``(C, out / groups, kL)``."""
    return conv_transpose_nd(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
) -> Array:
    """The transpose of `conv2d`, with a weight ``(C, out / groups, kH, kW)``."""
    return conv_transpose_nd(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
) -> Array:
    """The transpose of `conv3d`, with a weight ``(C, out / groups, kD, kH, kW)``."""
    return conv_transpose_nd(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_nd(
    rank: int,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: IntOrInts,
    padding: str | IntOrInts,
    dilation: IntOrInts,
    groups: int,
    padding_mode: str = "zeros",
) -> Array:
    """Convolution over ``rank`` spatial axes."""
    op = f"conv{rank}d"
    x, weight = inexact(x, op=op), _checked_weight(weight, rank, groups, op=op)
    steps = per_axis("stride", stride, rank, op=op)
    gaps = per_axis("dilation", dilation, rank, op=op)
    pairs = _pairs(conv_padding(padding, steps, op=op), weight.shape[2:], gaps)
    check_spatial(x, rank, op=op)
    check_channels(x, -rank - 1, weight.shape[1] * groups, op=op)
    check_window_fits(x, weight.shape[2:], gaps, pairs, op=op)
    check_choice("padding_mode", padding_mode, PADDING_MODES, op=op)
    if padding_mode != "zeros":
        x, pairs = pad_from_input(x, pairs, padding_mode, op=op), ((0, 0),) * rank
    y = kernels.conv(
        with_batch(x, rank),
        weight,
        _checked_bias(bias, weight.shape[0], op=op),
        stride=steps,
        padding=pairs,
        dilation=gaps,
        groups=groups,
    )
    return batched_like(y, x)


def conv_transpose_nd(
    rank: int,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: IntOrInts,
    padding: IntOrInts,
    output_padding: IntOrInts,
    groups: int,
    dilation: IntOrInts,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Transposed convolution over ``rank`` spatial axes. ``output_size`` sets output_padding."""
    op = f"conv_transpose{rank}d"
    x, weight = inexact(x, op=op), _checked_weight(weight, rank, groups, op=op)
    steps = per_axis("stride", stride, rank, op=op)
    gaps = per_axis("dilation", dilation, rank, op=op)
    margins = per_axis("padding", padding, rank, 0, op=op)
    check_spatial(x, rank, op=op)
    check_channels(x, -rank - 1, weight.shape[0], op=op)
    least = tuple(
        (size - 1) * step + gap * (k - 1) + 1 - 2 * margin
        for size, k, step, gap, margin in zip(
            x.shape[-rank:], weight.shape[2:], steps, gaps, margins, strict=True
        )
    )
    if output_size is None:
        extras = transpose_extras(output_padding, steps, gaps, op=op)
    else:
        extras = _extras_to_reach(output_size, least, steps, x, op=op)
    for size, extra in zip(least, extras, strict=True):
        if size + extra < 1:
            raise ShapeError(f"has padding {margins}, which leaves no output for {x.shape}", op=op)
    y = kernels.conv_transpose(
        with_batch(x, rank),
        weight,
        _checked_bias(bias, weight.shape[1] * groups, op=op),
        stride=steps,
        padding=tuple((margin, margin) for margin in margins),
        output_padding=extras,
        dilation=gaps,
        groups=groups,
    )
    return batched_like(y, x)


def conv_padding(padding: str | IntOrInts, stride: PerAxis, *, op: str) -> str | PerAxis:
    """A convolution's padding, checked: ``"same"``, ``"valid"`` or an amount for each axis."""
    if not isinstance(padding, str):
        return per_axis("padding", padding, len(stride), 0, op=op)
    check_choice("padding", padding, ("same", "valid"), op=op)
    if padding == "same" and any(step != 1 for step in stride):
        raise ArgumentError(f"needs a stride of 1 for padding='same', got {stride}", op=op)
    return padding


def transpose_extras(
    output_padding: IntOrInts, stride: PerAxis, dilation: PerAxis, *, op: str
) -> PerAxis:
    """A transposed convolution's output padding for each axis, checked."""
    extras = per_axis("output_padding", output_padding, len(stride), 0, op=op)
    for extra, step, gap in zip(extras, stride, dilation, strict=True):
        if extra >= step and extra >= gap:
            raise ArgumentError(
                f"needs output_padding below the stride {stride} or the dilation {dilation}, "
                f"got {extras}",
                op=op,
            )
    return extras


def _pairs(padding: str | PerAxis, window: PerAxis, dilation: PerAxis) -> Pairs:
    if not isinstance(padding, str):
        return tuple((margin, margin) for margin in padding)
    if padding == "valid":
        return ((0, 0),) * len(window)
    totals = [gap * (k - 1) for k, gap in zip(window, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _extras_to_reach(
    output_size: Sequence[int], least: PerAxis, stride: PerAxis, x: Array, *, op: str
) -> PerAxis:
    rank = len(least)
    if len(output_size) != rank and len(output_size) != x.ndim:
        raise ShapeError(
            f"takes an output_size of {rank} or {x.ndim} sizes for {x.shape}, got {output_size}",
            op=op,
        )
    wanted = per_axis("output_size", output_size[-rank:], rank, op=op)
    most = tuple(size + step - 1 for size, step in zip(least, stride, strict=True))
    for size, low, high in zip(wanted, least, most, strict=True):
        if size < low or size > high:
            raise ShapeError(
                f"can give sizes from {least} to {most} for {x.shape}, not {wanted}", op=op
            )
    return tuple(size - low for size, low in zip(wanted, least, strict=True))


def _checked_weight(weight: Operand, rank: int, groups: int, *, op: str) -> Array:
    array = inexact(weight, "weight", op=op)
    check_int("groups", groups, op=op)
    if array.ndim != rank + 2 or array.size == 0:
        raise ShapeError(f"takes a weight of {rank + 2} non-empty axes, got {array.shape}", op=op)
    if array.shape[0] % groups != 0:
        raise ShapeError(f"cannot split a weight of {array.shape} into {groups} groups", op=op)
    return array


def _checked_bias(bias: Operand | None, channels: int, *, op: str) -> Array | None:
    if bias is None:
        return None
    array = inexact(bias, "bias", op=op)
    check_shape("a bias", array, (channels,), op=op)
    return array
