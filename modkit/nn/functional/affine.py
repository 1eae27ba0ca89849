"""Linear and bilinear maps."""

import math

import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.errors import ShapeError
from modkit.nn.inputs import check_shape, inexact, inexact_or_sparse
from modkit.types import Sparse


def linear(input: Operand | Sparse, weight: Operand, bias: Operand | None = None) -> Array:
    """``x @ weight.T + bias``, from ``(..., in_features)`` to ``(..., out_features)``.

    The input may be sparse, a ``BCOO`` or a ``BCSR``. The result is dense.
    """
    x, weight = inexact_or_sparse(input, op="linear"), as_array(weight)
    if weight.ndim not in (1, 2):
        raise ShapeError(f"takes a weight of 1 or 2 axes, got {weight.shape}", op="linear")
    _check_features(x.shape, weight.shape[-1], "features", op="linear")
    return kernels.linear(x, weight, _bias(bias, weight.shape[:-1], op="linear"))


def bilinear(
    input1: Operand, input2: Operand, weight: Operand, bias: Operand | None = None
) -> Array:
    """``y[..., o] = x1 @ weight[o] @ x2 + bias[o]``. The inputs share their leading axes."""
    x1, x2, weight = (
        inexact(input1, op="bilinear"),
        inexact(input2, op="bilinear"),
        as_array(weight),
    )
    if weight.ndim != 3:
        raise ShapeError(f"takes a weight of 3 axes, got {weight.shape}", op="bilinear")
    _check_features(x1.shape, weight.shape[1], "features in its first input", op="bilinear")
    _check_features(x2.shape, weight.shape[2], "features in its second input", op="bilinear")
    if x1.shape[:-1] != x2.shape[:-1]:
        raise ShapeError(
            f"takes inputs with the same leading axes, got {x1.shape} and {x2.shape}", op="bilinear"
        )
    y = jnp.einsum("...i,oij,...j->...o", x1, weight, x2)
    bias = _bias(bias, weight.shape[:1], op="bilinear")
    if bias is None:
        return y
    return (y + kernels.broadcastable(bias, y.ndim)).astype(jnp.result_type(y, bias))


def _check_features(shape: tuple[int, ...], count: int, what: str, *, op: str) -> None:
    if len(shape) == 0:
        raise ShapeError(f"takes {count} {what}, got a scalar", op=op)
    if shape[-1] != count:
        # Asking for the rank here would make the shape checker try each rank, and learn less.
        cure = ""
        if math.prod(shape[1:]) == count:
            cure = (
                ". Add that axis with x[:, None]" if count == 1 else ". Put nn.Flatten() before it"
            )
        raise ShapeError(f"takes {count} {what}, got {shape[-1]} in {shape}{cure}", op=op)


def _bias(bias: Operand | None, shape: tuple[int, ...], *, op: str) -> Array | None:
    if bias is None:
        return None
    bias = as_array(bias)
    if bias.ndim != 0:
        check_shape("a bias", bias, shape, op=op)
    return bias
