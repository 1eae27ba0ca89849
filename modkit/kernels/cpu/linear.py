"""A dense linear layer and its gradients, as the products that XLA runs fastest on a CPU."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import gradients_together, stored, transposed_product
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import DType, why_not_shapes, working_dtype
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.linear import Linear
from modkit.kernels.ops.product import inner, leading_letters, operand_dtype, product
from modkit.kernels.ops.sums import broadcastable
from modkit.types import DenseTensor

_FEWEST_ROWS = 256
_MOST_ROWS, _FEWEST_WEIGHTS = 16, 2**16
"""Where reading the weight is the cost, as in decoding."""
_LARGE = 2**23
"""From this many elements, a temporary's pages are mapped anew on every call."""


def _refuse_types(op: Linear, attrs: Attributes) -> str | None:
    if op.kind is not DenseTensor or len(op.weight_shape) != 2 or op.dtype != np.float32:
        return "takes dense float32 input and a weight of two axes"
    if attrs.operand_dtype(op.dtype) != op.dtype:
        return f"multiplies in float32, not in {attrs.precision}"
    return why_not_shapes(op.shape, op.weight_shape)


def _refuse_vector(op: Linear, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return _refuse_types(op, attrs) or (None if math.prod(op.shape[:-1]) == 1 else "takes one row")


def _refuse_operands(op: Linear, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := _refuse_types(op, attrs):
        return reason
    rows = math.prod(op.shape[:-1])
    return f"is faster from {_FEWEST_ROWS} rows, got {rows}" if rows < _FEWEST_ROWS else None


def _refuse_products(op: Linear, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if attrs.derivatives == "none":
        return "is faster only in a backward pass"
    return _refuse_operands(op, attrs, hint)


@jax.custom_vjp
def _affine(rows: Array, weight: Array, bias: Array) -> Array:
    return rows @ weight.T + bias[None]


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array, Array]:
    rows, weight = saved
    column_sums = jnp.ones((1, len(grad)), grad.dtype) @ grad
    return grad @ weight, transposed_product(grad, rows), column_sums[0]


_affine.defvjp(lambda *operands: (_affine(*operands), operands[:2]), _backward)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _half_affine(dtype: DType, x: Array, weight: Array, bias: Array) -> Array:
    return inner(x, weight, dtype) + broadcastable(bias, x.ndim)


def _half_backward(dtype: DType, saved: tuple[Array, Array], grad: Array) -> tuple[Array, ...]:
    """Only products read ``grad``, so that it is never stored in float32."""
    (x, weight), rows = saved, leading_letters(grad.ndim - 1)
    of_x = product(f"{rows}o,oi->{rows}i", grad, weight, dtype)
    of_weight = product(f"{rows}o,{rows}i->oi", grad, x, dtype)
    of_bias = product(f"{rows},{rows}o->o", jnp.ones(grad.shape[:-1], dtype), grad, dtype)
    return of_x.astype(x.dtype), of_weight.astype(weight.dtype), of_bias


_half_affine.defvjp(
    lambda dtype, *operands: (_half_affine(dtype, *operands), operands[:2]), _half_backward
)


def _in_half(op: Linear, x: Array, weight: Array, bias: Array | None) -> Array:
    offset = jnp.broadcast_to(0 if bias is None else bias, op.weight_shape[:1]).astype(np.float32)
    operands = gradients_together(x.astype(op.dtype), weight.astype(op.dtype), offset)
    return _half_affine(operand_dtype(op.dtype), *operands).astype(op.dtype)


def _refuse_half(op: Linear, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if op.kind is not DenseTensor or len(op.weight_shape) != 2:
        return "takes dense input and a weight of two axes"
    if working_dtype(dtype := attrs.operand_dtype(op.dtype)) == dtype:
        return f"multiplies in half precision, not in {dtype}"
    if attrs.derivatives == "none":
        return "is faster only in a backward pass"
    return why_not_shapes(op.shape, op.weight_shape)


def _on_vector(op: Linear, x: Array, weight: Array, bias: Array | None) -> Array:
    """Reads the weight as it lies, so that a holder keeps no transposed copy."""
    return op.finish((weight @ x.ravel()).reshape(op.out_shape), bias)


def _weight_first(op: Linear, x: Array, weight: Array, bias: Array | None) -> Array:
    """XLA's matrix library repacks its right operand on each call, and reads its left in place."""
    rows = stored(x.reshape(-1, op.shape[-1]).astype(np.float32))
    columns = lax.dot_general(weight.astype(np.float32), rows, (((1,), (1,)), ((), ())))
    # Stored, or XLA would swap the operands back to save the transpose.
    return op.finish(stored(columns).T.reshape(op.out_shape), bias)


def _refuse_few(op: Linear, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := _refuse_types(op, attrs):
        return reason
    rows = math.prod(op.shape[:-1])
    if not 2 <= rows <= _MOST_ROWS:
        return f"is faster for 2 to {_MOST_ROWS} rows, got {rows}"
    small = math.prod(op.weight_shape) < _FEWEST_WEIGHTS
    return f"is faster from {_FEWEST_WEIGHTS} weights" if small else None


def _on_stored_rows(op: Linear, x: Array, weight: Array, bias: Array | None) -> Array:
    """Apart from what made ``x``: XLA would fuse a norm's sums into the product, and slow it."""
    rows, columns = x.reshape(-1, op.shape[-1]).astype(op.dtype), weight.T.astype(op.dtype)
    if bias is not None and math.prod(op.out_shape) >= _LARGE and len(weight) >= 4 * len(columns):
        # As one more row of the weight, the bias needs no second array of the result's size.
        rows = jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)
        columns, bias = jnp.vstack([columns, jnp.broadcast_to(bias, len(weight))]), None
    return op.finish((stored(rows) @ columns).reshape(op.out_shape), bias)


def _with_backward(op: Linear, x: Array, weight: Array, bias: Array | None) -> Array:
    offset = jnp.broadcast_to(0 if bias is None else bias, op.weight_shape[:1])
    operands = (each.astype(op.dtype) for each in (x.reshape(-1, op.shape[-1]), weight, offset))
    return _affine(*gradients_together(*operands)).reshape(op.out_shape)


IMPLEMENTATIONS: list[Implementation[Any]] = [
    Implementation("products", Linear, _with_backward, _refuse_products, "cpu", "reverse"),
    Implementation("half", Linear, _in_half, _refuse_half, "cpu", "reverse"),
    Implementation("rows", Linear, _on_stored_rows, _refuse_operands, "cpu", "none"),
    Implementation("vector", Linear, _on_vector, _refuse_vector, "cpu", "none"),
    Implementation("few_rows", Linear, _weight_first, _refuse_few, "cpu", "none"),
]
