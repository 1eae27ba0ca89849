"""Padding layers.

``padding`` is one amount for every side, or ``(before, after)`` for each axis from the last
backwards: left, right, top, bottom, front, back. A negative amount crops.
"""

from typing import ClassVar

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import IntOrInts, check_number, per_axis
from modkit.nn.functional.padding import pad


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"

    def __init__(self, padding: IntOrInts) -> None:
        self.padding = per_axis("padding", padding, 2 * self._rank, None, op=type(self).__name__)

    def forward(self, x: Operand) -> Array:
        return pad(x, self.padding, self._mode)


class _ConstantPad(_Pad):
    def __init__(self, padding: IntOrInts, value: float) -> None:
        super().__init__(padding)
        check_number("value", value, op=type(self).__name__)
        self.value = value

    def forward(self, x: Operand) -> Array:
        return pad(x, self.padding, "constant", self.value)


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros, by ``(left, right)``.

    ``padding`` gives those amounts, or one for every side. A negative amount crops.
    """

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros, by ``(left, right, top, bottom)``.

    ``padding`` gives those amounts, or one for every side. A negative amount crops.
    """

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros, by ``(left, right, top, bottom, front, back)``.

    ``padding`` gives those amounts, or one for every side. A negative amount crops.
    """

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with ``value``, by ``(left, right)``.

    ``padding`` gives those amounts, or one for every side. A negative amount crops.
    """

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with ``value``, by ``(left, right, top, bottom)``.

    ``padding`` gives those amounts, or one for every side. A negative amount crops.
    """

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with ``value``, by ``(left, right, top, bottom, front, back)``.

    ``padding`` gives those amounts, or one for every side. A negative amount crops.
    """

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads ``(N, C, L)`` or ``(C, L)`` with its mirror image about the edge.

    ``padding`` is one amount for every side, or ``(left, right)``. A negative amount crops.
    """

    _rank = 1
    _mode = "reflect"


class ReflectionPad2d(_Pad):
    """Pads ``(N, C, H, W)`` or ``(C, H, W)`` with its mirror image about the edge.

    ``padding`` is one amount for every side, or ``(left, right, top, bottom)``. A negative amount
    crops.
    """

    _rank = 2
    _mode = "reflect"


class ReflectionPad3d(_Pad):
    """Pads ``(N, C, D, H, W)`` or ``(C, D, H, W)`` with its mirror image about the edge.

    ``padding`` is one amount for every side, or ``(left, right, top, bottom, front, back)``. A
    negative amount crops.
    """

    _rank = 3
    _mode = "reflect"


class ReplicationPad1d(_Pad):
    """Pads ``(N, C, L)`` or ``(C, L)`` by repeating its edge.

    ``padding`` is one amount for every side, or ``(left, right)``. A negative amount crops.
    """

    _rank = 1
    _mode = "replicate"


class ReplicationPad2d(_Pad):
    """Pads ``(N, C, H, W)`` or ``(C, H, W)`` by repeating its edge.

    ``padding`` is one amount for every side, or ``(left, right, top, bottom)``. A negative amount
    crops.
    """

    _rank = 2
    _mode = "replicate"


class ReplicationPad3d(_Pad):
    """Pads ``(N, C, D, H, W)`` or ``(C, D, H, W)`` by repeating its edge.

    ``padding`` is one amount for every side, or ``(left, right, top, bottom, front, back)``. A
    negative amount crops.
    """

    _rank = 3
    _mode = "replicate"


class CircularPad1d(_Pad):
    """Pads ``(N, C, L)`` or ``(C, L)`` with values from its opposite side.

    ``padding`` is one amount for every side, or ``(left, right)``. A negative amount crops.
    """

    _rank = 1
    _mode = "circular"


class CircularPad2d(_Pad):
    """Pads ``(N, C, H, W)`` or ``(C, H, W)`` with values from its opposite side.

    ``padding`` is one amount for every side, or ``(left, right, top, bottom)``. A negative amount
    crops.
    """

    _rank = 2
    _mode = "circular"


class CircularPad3d(_Pad):
    """Pads ``(N, C, D, H, W)`` or ``(C, D, H, W)`` with values from its opposite side.

    ``padding`` is one amount for every side, or ``(left, right, top, bottom, front, back)``. A
    negative amount crops.
    """

    _rank = 3
    _mode = "circular"
