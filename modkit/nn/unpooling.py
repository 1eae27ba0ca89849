"""Layers that put the maxima of a pooling back in their places."""

from collections.abc import Sequence
from typing import ClassVar

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import IntOrInts
from modkit.nn.functional.unpooling import max_unpool_nd
from modkit.nn.functional.windows import pool_arguments


class _MaxUnpool(Module):
    _rank: ClassVar[int]

    def __init__(
        self, kernel_size: IntOrInts, stride: IntOrInts | None = None, padding: IntOrInts = 0
    ) -> None:
        self.kernel_size, self.stride, self.padding = pool_arguments(
            self._rank, kernel_size, stride, padding, op=type(self).__name__
        )

    def forward(
        self, x: Operand, indices: Operand, output_size: Sequence[int] | None = None
    ) -> Array:
        return max_unpool_nd(
            self._rank, x, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class MaxUnpool1d(_MaxUnpool):
    """Zeros, with the maxima ``(N, C, L)`` at the ``indices`` that a `MaxPool1d` gave.

    The arguments are those of `MaxUnpool2d`.
    """

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Zeros, with the maxima ``(N, C, H, W)`` at the ``indices`` that a `MaxPool2d` gave.

    ``kernel_size``, ``stride`` and ``padding`` are the pooling's. An axis of ``n`` becomes
    ``(n - 1) * stride + kernel_size - 2 * padding``. If the pooling left some of its input over,
    call this with that input's shape as ``output_size``.
    """

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Zeros, with the maxima ``(N, C, D, H, W)`` at the ``indices`` that a `MaxPool3d` gave.

    The arguments are those of `MaxUnpool2d`.
    """

    _rank = 3
