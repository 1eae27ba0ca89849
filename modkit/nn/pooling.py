"""Pooling layers. Each takes ``(N, C, *spatial)`` or ``(C, *spatial)``."""

from typing import ClassVar, Generic, Literal, overload

from jax import Array
from typing_extensions import TypeVar

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import IntOrInts, per_axis
from modkit.nn.functional.average_pooling import (
    adaptive_avg_pool_nd,
    avg_pool_nd,
    check_divisor,
    check_norm_type,
    lp_pool_nd,
)
from modkit.nn.functional.max_pooling import adaptive_max_pool_nd, max_pool_nd
from modkit.nn.functional.windows import OutputSize, output_sizes, pool_arguments

# What is known statically of ``return_indices``, which decides the type that a call returns.
Indices = TypeVar("Indices", Literal[False], Literal[True], bool, default=Literal[False])


class _Maxima(Module, Generic[Indices]):
    """A layer that returns maxima, or with ``return_indices`` a pair of them and their places."""

    _rank: ClassVar[int]

    @overload
    def forward(self: "_Maxima[Literal[False]]", x: Operand) -> Array: ...
    @overload
    def forward(self: "_Maxima[Literal[True]]", x: Operand) -> tuple[Array, Array]: ...
    @overload
    def forward(self: "_Maxima[bool]", x: Operand) -> Array | tuple[Array, Array]: ...
    def forward(self, x: Operand) -> Array | tuple[Array, Array]:
        return self._pool(x)

    def _pool(self, x: Operand) -> Array | tuple[Array, Array]:
        raise NotImplementedError


class _MaxPool(_Maxima[Indices]):
    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        return_indices: Indices = False,  # type: ignore[assignment]
        ceil_mode: bool = False,
    ) -> None:
        op = type(self).__name__
        self.kernel_size, self.stride, self.padding = pool_arguments(
            self._rank, kernel_size, stride, padding, op=op
        )
        self.dilation = per_axis("dilation", dilation, self._rank, op=op)
        self.return_indices: bool = return_indices
        self.ceil_mode = ceil_mode

    def _pool(self, x: Operand) -> Array | tuple[Array, Array]:
        return max_pool_nd(
            self._rank,
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )


class MaxPool1d(_MaxPool[Indices]):
    """The maximum of each window of ``(N, C, L)``.

    An axis of ``n`` becomes ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``.

    Args:
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        padding: How much to add on both sides: at most half a window.
        dilation: The step between a window's taps.
        return_indices: Whether to return each maximum's index in its flattened channel too.
        ceil_mode: Whether to add a last, partial window.
    """

    _rank = 1


class MaxPool2d(_MaxPool[Indices]):
    """The maximum of each window of ``(N, C, H, W)``.

    An axis of ``n`` becomes ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``.

    Args:
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        padding: How much to add on both sides: at most half a window.
        dilation: The step between a window's taps.
        return_indices: Whether to return each maximum's index in its flattened channel too.
        ceil_mode: Whether to add a last, partial window.
    """

    _rank = 2


class MaxPool3d(_MaxPool[Indices]):
    """The maximum of each window of ``(N, C, D, H, W)``.

    An axis of ``n`` becomes ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``.

    Args:
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        padding: How much to add on both sides: at most half a window.
        dilation: The step between a window's taps.
        return_indices: Whether to return each maximum's index in its flattened channel too.
        ceil_mode: Whether to add a last, partial window.
    """

    _rank = 3


class _AdaptiveMaxPool(_Maxima[Indices]):
    def __init__(
        self,
        output_size: OutputSize,
        return_indices: Indices = False,  # type: ignore[assignment]
    ) -> None:
        self.output_size = output_sizes(output_size, self._rank, op=type(self).__name__)
        self.return_indices: bool = return_indices

    def _pool(self, x: Operand) -> Array | tuple[Array, Array]:
        return adaptive_max_pool_nd(self._rank, x, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool[Indices]):
    """Max pooling of ``(N, C, L)`` to ``output_size``. See `AdaptiveMaxPool2d`.

    With ``return_indices`` a call also gives each maximum's index in its flattened channel.
    """

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool[Indices]):
    """Max pooling of ``(N, C, H, W)`` to ``output_size``.

    The windows are those of `AdaptiveAvgPool2d`, and the indices those of `MaxPool2d`.

    With ``return_indices`` a call also gives each maximum's index in its flattened channel.
    """

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool[Indices]):
    """Max pooling of ``(N, C, D, H, W)`` to ``output_size``. See `AdaptiveMaxPool2d`.

    With ``return_indices`` a call also gives each maximum's index in its flattened channel.
    """

    _rank = 3


class _AvgPool(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.stride, self.padding = pool_arguments(
            self._rank, kernel_size, stride, padding, op=type(self).__name__
        )
        check_divisor(divisor_override, op=type(self).__name__)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, x: Operand) -> Array:
        return avg_pool_nd(
            self._rank,
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class AvgPool1d(_AvgPool):
    """The mean of each window of ``(N, C, L)``.

    An axis of ``n`` becomes ``(n + 2 * padding - kernel_size) // stride + 1``.

    Args:
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        padding: How much to add on both sides: at most half a window.
        ceil_mode: Whether to add a last, partial window.
        count_include_pad: Whether the padding's zeros count in a mean.
        divisor_override: What to divide each sum by, in place of the window's size.
    """

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of ``(N, C, H, W)``.

    An axis of ``n`` becomes ``(n + 2 * padding - kernel_size) // stride + 1``.

    Args:
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        padding: How much to add on both sides: at most half a window.
        ceil_mode: Whether to add a last, partial window.
        count_include_pad: Whether the padding's zeros count in a mean.
        divisor_override: What to divide each sum by, in place of the window's size.
    """

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of ``(N, C, D, H, W)``.

    An axis of ``n`` becomes ``(n + 2 * padding - kernel_size) // stride + 1``.

    Args:
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        padding: How much to add on both sides: at most half a window.
        ceil_mode: Whether to add a last, partial window.
        count_include_pad: Whether the padding's zeros count in a mean.
        divisor_override: What to divide each sum by, in place of the window's size.
    """

    _rank = 3


class _AdaptiveAvgPool(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_sizes(output_size, self._rank, op=type(self).__name__)

    def forward(self, x: Operand) -> Array:
        return adaptive_avg_pool_nd(self._rank, x, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average pooling of ``(N, C, L)`` to ``output_size``. See `AdaptiveAvgPool2d`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average pooling of ``(N, C, H, W)`` to ``output_size``.

    A size of ``None`` keeps the input's. Output ``i`` of ``n`` covers the inputs from
    ``floor(i * size / n)`` up to ``ceil((i + 1) * size / n)``.
    """

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average pooling of ``(N, C, D, H, W)`` to ``output_size``. See `AdaptiveAvgPool2d`."""

    _rank = 3


class _LPPool(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        norm_type: float,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        ceil_mode: bool = False,
    ) -> None:
        check_norm_type(norm_type, op=type(self).__name__)
        self.norm_type = norm_type
        self.kernel_size, self.stride, _ = pool_arguments(
            self._rank, kernel_size, stride, 0, op=type(self).__name__
        )
        self.ceil_mode = ceil_mode

    def forward(self, x: Operand) -> Array:
        return lp_pool_nd(
            self._rank, x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class LPPool1d(_LPPool):
    """``sum(x**p) ** (1 / p)`` over each window of ``(N, C, L)``.

    An axis of ``n`` becomes ``(n - kernel_size) // stride + 1``.

    Args:
        norm_type: The power ``p``.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        ceil_mode: Whether to add a last, partial window.
    """

    _rank = 1


class LPPool2d(_LPPool):
    """``sum(x**p) ** (1 / p)`` over each window of ``(N, C, H, W)``.

    ``p`` is ``norm_type``; infinity gives the largest magnitude. Where a window's sum is zero, so
    is its gradient.

    An axis of ``n`` becomes ``(n - kernel_size) // stride + 1``.

    Args:
        norm_type: The power ``p``.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        ceil_mode: Whether to add a last, partial window.
    """

    _rank = 2


class LPPool3d(_LPPool):
    """``sum(x**p) ** (1 / p)`` over each window of ``(N, C, D, H, W)``.

    An axis of ``n`` becomes ``(n - kernel_size) // stride + 1``.

    Args:
        norm_type: The power ``p``.
        kernel_size: The window's size. This and the other sizes are one integer, or one for each
            axis.
        stride: The step between windows, by default ``kernel_size``.
        ceil_mode: Whether to add a last, partial window.
    """

    _rank = 3
