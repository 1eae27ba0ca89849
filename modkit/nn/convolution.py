"""Convolution layers and their transposes."""

import math
from collections.abc import Sequence
from typing import ClassVar

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter
from modkit.errors import ArgumentError
from modkit.nn import init, resetting
from modkit.nn.arguments import Device, DType, IntOrInts, check_choice, check_int, per_axis, place
from modkit.nn.functional.convolution import (
    PADDING_MODES,
    conv_nd,
    conv_padding,
    conv_transpose_nd,
    transpose_extras,
)


class _Filters(Module):
    """The state of a convolution or of its transpose."""

    _rank: ClassVar[int]
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts,
        dilation: IntOrInts,
        groups: int,
        bias: bool,
    ) -> None:
        op = type(self).__name__
        check_int("groups", groups, op=op)
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            check_int(name, channels, op=op)
            if channels % groups != 0:
                raise ArgumentError(f"cannot split {name}={channels} into {groups} groups", op=op)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank, op=op)
        self.stride = per_axis("stride", stride, self._rank, op=op)
        self.dilation = per_axis("dilation", dilation, self._rank, op=op)
        self.groups = groups
        if self._transposed:
            shape = (in_channels, out_channels // groups, *self.kernel_size)
        else:
            shape = (out_channels, in_channels // groups, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = Parameter(init.fan_in_uniform(shape, fan_in))
        self.bias = Parameter(init.fan_in_uniform((out_channels,), fan_in)) if bias else None

    def reset_parameters(self) -> None:
        """Draw the weights afresh, as the constructor does."""
        resetting.by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: str | IntOrInts = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups, bias)
        op = type(self).__name__
        check_choice("padding_mode", padding_mode, PADDING_MODES, op=op)
        self.padding = conv_padding(padding, self.stride, op=op)
        self.padding_mode = padding_mode
        place(self, device, dtype)

    def forward(self, x: Operand) -> Array:
        return conv_nd(
            self._rank,
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.padding_mode,
        )


class Conv1d(_Conv):
    """Cross-correlation along a sequence, from ``(N, in_channels, L)``. See `Conv2d`.

    ``weight`` is ``(out_channels, in_channels / groups, *kernel_size)``. It and ``bias`` start
    uniform within ``±1 / sqrt(weight[0].size)``.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows.
        padding: How much to add on both sides, or ``"same"`` or ``"valid"``.
        dilation: The step between a window's taps.
        groups: Into how many separate groups the input's and the output's channels are split.
        bias: Whether to add a trained number to each channel.
        padding_mode: What the padding holds.
    """

    _rank = 1


class Conv2d(_Conv):
    """Cross-correlation over an image, from ``(N, in_channels, H, W)``; N may be left out.

    Each spatial size becomes ``(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride
    + 1``. ``padding`` may also be ``"valid"`` (none) or ``"same"`` (keep the sizes).
    ``padding_mode`` is ``"zeros"``, ``"reflect"``, ``"replicate"`` or ``"circular"``.

    ``weight`` is ``(out_channels, in_channels / groups, *kernel_size)``. It and ``bias`` start
    uniform within ``±1 / sqrt(weight[0].size)``.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows.
        padding: How much to add on both sides, or ``"same"`` or ``"valid"``.
        dilation: The step between a window's taps.
        groups: Into how many separate groups the input's and the output's channels are split.
        bias: Whether to add a trained number to each channel.
        padding_mode: What the padding holds.
    """

    _rank = 2


class Conv3d(_Conv):
    """Cross-correlation over a volume, from ``(N, in_channels, D, H, W)``. See `Conv2d`.

    ``weight`` is ``(out_channels, in_channels / groups, *kernel_size)``. It and ``bias`` start
    uniform within ``±1 / sqrt(weight[0].size)``.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows.
        padding: How much to add on both sides, or ``"same"`` or ``"valid"``.
        dilation: The step between a window's taps.
        groups: Into how many separate groups the input's and the output's channels are split.
        bias: Whether to add a trained number to each channel.
        padding_mode: What the padding holds.
    """

    _rank = 3


class _ConvTranspose(_Filters):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        output_padding: IntOrInts = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrInts = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups, bias)
        op = type(self).__name__
        check_choice("padding_mode", padding_mode, ("zeros",), op=op)
        self.padding = per_axis("padding", padding, self._rank, 0, op=op)
        self.output_padding = transpose_extras(output_padding, self.stride, self.dilation, op=op)
        self.padding_mode = padding_mode
        place(self, device, dtype)

    def forward(self, x: Operand, output_size: Sequence[int] | None = None) -> Array:
        return conv_transpose_nd(
            self._rank,
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.output_padding,
            self.groups,
            self.dilation,
            output_size,
        )


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, from ``(N, in_channels, L)``. See `ConvTranspose2d`.

    ``weight`` is ``(in_channels, out_channels / groups, *kernel_size)``. It and ``bias`` start
    uniform within ``±1 / sqrt(weight[0].size)``.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows in the output.
        padding: How much to cut from both sides of the output.
        output_padding: How much to add to the output's far side.
        dilation: The step between a window's taps.
        groups: Into how many separate groups the input's and the output's channels are split.
        bias: Whether to add a trained number to each channel.
        padding_mode: Only ``"zeros"``.
    """

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, from ``(N, in_channels, H, W)``; N may be left out.

    Each spatial size becomes ``(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1)
    + 1 + output_padding``. A call's ``output_size``, spatial or a whole shape, chooses the output
    padding that gives it.

    ``weight`` is ``(in_channels, out_channels / groups, *kernel_size)``. It and ``bias`` start
    uniform within ``±1 / sqrt(weight[0].size)``.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows in the output.
        padding: How much to cut from both sides of the output.
        output_padding: How much to add to the output's far side.
        dilation: The step between a window's taps.
        groups: Into how many separate groups the input's and the output's channels are split.
        bias: Whether to add a trained number to each channel.
        padding_mode: Only ``"zeros"``.
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`, from ``(N, in_channels, D, H, W)``. See `ConvTranspose2d`.

    ``weight`` is ``(in_channels, out_channels / groups, *kernel_size)``. It and ``bias`` start
    uniform within ``±1 / sqrt(weight[0].size)``.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows in the output.
        padding: How much to cut from both sides of the output.
        output_padding: How much to add to the output's far side.
        dilation: The step between a window's taps.
        groups: Into how many separate groups the input's and the output's channels are split.
        bias: Whether to add a trained number to each channel.
        padding_mode: Only ``"zeros"``.
    """

    _rank = 3
