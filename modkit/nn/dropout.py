"""Dropout layers. In evaluation mode they return their input."""

from typing import ClassVar

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import check_number
from modkit.nn.functional.dropouts import alpha_dropout, dropout, dropout_nd, feature_alpha_dropout


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_number("p", p, 0, 1, op=type(self).__name__)
        self.p, self.inplace = p, inplace


class Dropout(_Dropout):
    """In training, zeroes each element with probability ``p`` and divides the rest by ``1 - p``."""

    def forward(self, x: Operand) -> Array:
        return dropout(x, self.p, self.training)


class _ChannelDropout(_Dropout):
    _rank: ClassVar[int]

    def forward(self, x: Operand) -> Array:
        return dropout_nd(self._rank, x, self.p, self.training)


class Dropout1d(_ChannelDropout):
    """`Dropout` of whole channels of ``(N, C, L)`` or ``(C, L)``.

    In training, each is zeroed with probability ``p``, and the rest are divided by ``1 - p``.
    """

    _rank = 1


class Dropout2d(_ChannelDropout):
    """`Dropout` of whole channels of ``(N, C, H, W)``.

    Three axes could be ``(C, H, W)`` or ``(N, C, L)``, so in training they are refused where
    PyTorch warns.

    In training, each is zeroed with probability ``p``, and the rest are divided by ``1 - p``.
    """

    _rank = 2


class Dropout3d(_ChannelDropout):
    """`Dropout` of whole channels of ``(N, C, D, H, W)`` or ``(C, D, H, W)``.

    In training, each is zeroed with probability ``p``, and the rest are divided by ``1 - p``.
    """

    _rank = 3


class AlphaDropout(_Dropout):
    """Dropout for SELU networks: an input of mean 0 and variance 1 keeps both.

    In training, each element is set to SELU's lower limit with probability ``p``, and all are then
    scaled and shifted. The input may have any shape.
    """

    def forward(self, x: Operand) -> Array:
        return alpha_dropout(x, self.p, self.training)


class FeatureAlphaDropout(_Dropout):
    """`AlphaDropout` of whole channels of ``(N, C, ...)``, each with probability ``p``."""

    def forward(self, x: Operand) -> Array:
        return feature_alpha_dropout(x, self.p, self.training)
