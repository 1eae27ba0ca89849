"""Dropout of single elements and of whole channels."""

import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.core.state.random import next_key
from modkit.errors import ShapeError
from modkit.nn.arguments import check_number
from modkit.nn.functional.windows import check_spatial
from modkit.nn.inputs import floating


def dropout(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """In training, zero each element with probability ``p`` and divide the rest by ``1 - p``."""
    array = as_array(input)
    return _drop(array, array.shape, p, training, op="dropout")


def dropout1d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of ``(N, C, L)`` or ``(C, L)``."""
    return dropout_nd(1, input, p, training)


def dropout2d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of ``(N, C, H, W)``."""
    return dropout_nd(2, input, p, training)


def dropout3d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """`dropout` of whole channels of ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""
    return dropout_nd(3, input, p, training)


def dropout_nd(rank: int, x: Operand, p: float, training: bool) -> Array:
    """Dropout of whole channels, each of ``rank`` spatial axes."""
    array, op = as_array(x), f"dropout{rank}d"
    check_spatial(array, rank, op=op)
    if rank == 2 and array.ndim == 3 and training and p != 0:
        # PyTorch reads three axes as (N, C, L), and warns that this will become (C, H, W).
        raise ShapeError(
            f"takes (batch, channels, height, width) in training, got {array.shape}: "
            "add a batch axis to an image, or use Dropout1d for a batch of sequences",
            op=op,
        )
    return _drop(array, (*array.shape[:-rank], *(1,) * rank), p, training, op=op)


def _drop(x: Array, mask_shape: tuple[int, ...], p: float, training: bool, *, op: str) -> Array:
    check_number("p", p, 0, 1, op=op)
    if not training or p == 0:
        return x
    x = floating(x, op=op)
    if p == 1:
        return jnp.zeros_like(x)
    descriptor = kernels.Dropout(x.shape, x.dtype, float(p), mask_shape)
    dropped: Array = kernels.dispatch(descriptor, x, next_key())
    return dropped
