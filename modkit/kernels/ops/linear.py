"""The affine map of a linear layer, on dense or sparse input."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from modkit.kernels.dispatching.operation import DType, Operation, Shape, widened
from modkit.kernels.dispatching.run import dispatch
from modkit.kernels.ops.product import inner
from modkit.types import DenseTensor, Sparse, Tensor, TensorType


@dataclass(frozen=True)
class Linear(Operation):
    """``x @ weight.T + bias``. The weight may be one row, and the bias a scalar or None."""

    shape: Shape
    weight_shape: Shape
    dtype: DType
    """Of the result, to which the operands are promoted."""
    kind: type[Tensor] = DenseTensor
    """Of ``x``."""
    dense_axes: int = 0
    """How many of a sparse ``x``'s last axes are stored whole."""

    @property
    def out_shape(self) -> Shape:
        return *self.shape[:-1], *self.weight_shape[:-1]

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    def reference(self, x: Any, weight: Array, bias: Array | None) -> Array:
        dense: Array = x if self.kind is DenseTensor else x.todense()
        return self.finish(inner(dense, weight), bias)

    def finish(self, product: Array, bias: Array | None) -> Array:
        """The result, given ``x @ weight.T``."""
        return (product if bias is None else product + widened(bias)).astype(self.dtype)


def linear(x: Array | Sparse, weight: Array, bias: Array | None) -> Array:
    """Runs ``Linear`` on operands whose shapes fit."""
    dtype = jnp.result_type(x, weight) if bias is None else jnp.result_type(x, weight, bias)
    op = Linear(x.shape, weight.shape, dtype, TensorType.of(x).kind, getattr(x, "n_dense", 0))
    result: Array = dispatch(op, x, weight, bias)
    return result
