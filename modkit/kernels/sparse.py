"""Kernels for sparse input, in plain JAX for every engine."""

from typing import Any

from jax import Array

from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import working_dtype
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.linear import Linear
from modkit.types import DenseTensor, SparseCsrTensor


def _refuse(op: Linear, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if op.kind is DenseTensor:
        return "takes a SparseCooTensor or a SparseCsrTensor, got a DenseTensor"
    return "needs a sparse last axis" if op.dense_axes else None


def _linear(op: Linear, x: Any, weight: Array, bias: Array | None) -> Array:
    """One column of the weight for each stored value. The dense input is never made."""
    entries = x.to_bcoo() if SparseCsrTensor.classof(x) else x
    wide = working_dtype(op.dtype)  # the values are added one at a time
    return op.finish(entries.astype(wide) @ weight.T.astype(wide), bias)


IMPLEMENTATIONS: list[Implementation[Any]] = [Implementation("sparse", Linear, _linear, _refuse)]
