"""Dropout of single elements and of whole channels, and the kind that suits SELU."""

import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state import call_stack
from modkit.core.state.cells import Operand, as_array
from modkit.core.state.random import next_key
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_number
from modkit.nn.functional.windows import check_spatial
from modkit.nn.inputs import floating, widened

_SELU_FLOOR = -1.7580993408473766
"""What SELU tends to far below 0."""


def dropout(
    input: Operand, p: float = 0.5, training: bool | None = None, inplace: bool = False
) -> Array:
    """In training, zero each element with probability ``p`` and divide the rest by ``1 - p``.

    Pass ``training=self.training``. Without it this drops, as in PyTorch, but raises
    ``ArgumentError`` if the calling module is in evaluation mode.
    """
    x, op = as_array(input), "dropout"
    return _drop(x, x.shape, dropout_rate(p, training, op=op), op=op)


def dropout1d(
    input: Operand, p: float = 0.5, training: bool | None = None, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of ``(N, C, L)`` or ``(C, L)``."""
    return dropout_nd(1, input, p, training)


def dropout2d(
    input: Operand, p: float = 0.5, training: bool | None = None, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of ``(N, C, H, W)``."""
    return dropout_nd(2, input, p, training)


def dropout3d(
    input: Operand, p: float = 0.5, training: bool | None = None, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""
    return dropout_nd(3, input, p, training)


def alpha_dropout(
    input: Operand, p: float = 0.5, training: bool | None = None, inplace: bool = False
) -> Array:
    """In training, set each element to SELU's lower limit with probability ``p``, and rescale.

    An input of mean 0 and variance 1 keeps both. Pass ``training=self.training``: inside a module,
    leaving it out raises ``ArgumentError``. Outside of one nothing is then dropped, as in PyTorch.
    """
    x = as_array(input)
    return _alpha_drop(x, x.shape, p, training, op="alpha_dropout")


def feature_alpha_dropout(
    input: Operand, p: float = 0.5, training: bool | None = None, inplace: bool = False
) -> Array:
    """`alpha_dropout` of whole channels of ``(N, C, ...)``."""
    x, op = as_array(input), "feature_alpha_dropout"
    if x.ndim < 2:
        raise ShapeError(f"takes (batch, channels, ...), got {x.shape}", op=op)
    return _alpha_drop(x, (*x.shape[:2], *(1,) * (x.ndim - 2)), p, training, op=op)


def dropout_nd(rank: int, x: Operand, p: float, training: bool | None) -> Array:
    """Dropout of whole channels, each of ``rank`` spatial axes."""
    array, op = as_array(x), f"dropout{rank}d"
    check_spatial(array, rank, op=op)
    rate = dropout_rate(p, training, op=op)
    if rank == 2 and array.ndim == 3 and rate != 0:
        # PyTorch reads three axes as (N, C, L), and warns that this will become (C, H, W).
        raise ShapeError(
            f"takes (batch, channels, height, width) in training, got {array.shape}: "
            "add a batch axis to an image, or use Dropout1d for a batch of sequences",
            op=op,
        )
    return _drop(array, (*array.shape[:-rank], *(1,) * rank), rate, op=op)


def dropout_rate(p: float, training: bool | None, name: str = "p", *, op: str) -> float:
    """The rate to apply: ``p`` in training, and 0 in evaluation.

    ``training=None`` stands for training, and is refused if the calling module is not.
    """
    check_number(name, p, 0, 1, op=op)
    if training is None and p > 0 and _mode_of_caller() is False:
        raise ArgumentError(
            f"would drop with {name}={p} in evaluation mode. Pass training=self.training, or "
            "training=True to drop in both modes",
            op=op,
        )
    return p if training is None or training else 0.0


def _mode_of_caller() -> bool | None:
    """Whether the innermost running module is in training mode; None if no module is running."""
    callers = call_stack.CALLERS.get()
    mode = getattr(callers[-1], "training", None) if callers else None
    return None if mode is None else bool(mode)


def _drop(x: Array, mask_shape: tuple[int, ...], p: float, *, op: str) -> Array:
    if p == 0:
        return x
    x = floating(x, op=op)
    if p == 1:
        return jnp.zeros_like(x)
    descriptor = kernels.Dropout(x.shape, x.dtype, float(p), mask_shape)
    dropped: Array = kernels.dispatch(descriptor, x, next_key())
    return dropped


def _alpha_drop(
    x: Array, mask_shape: tuple[int, ...], p: float, training: bool | None, *, op: str
) -> Array:
    p = dropout_rate(p, training, op=op)
    if training is None and p > 0 and _mode_of_caller() is True:
        raise ArgumentError(
            "drops nothing by default, even in training mode. Pass training=self.training", op=op
        )
    if not training or p == 0 or p == 1:
        return _drop(x, mask_shape, p if training else 0, op=op)
    # Measured from the floor, this is plain dropout, which keeps the mean but adds variance.
    above = widened(floating(x, op=op)) - _SELU_FLOOR
    spread = ((1 + p * _SELU_FLOOR**2) / (1 - p)) ** 0.5
    result: Array = (_drop(above, mask_shape, p, op=op) + _SELU_FLOOR) / spread
    return result.astype(x.dtype)
