"""Products and convolutions whose results are stored in the dtype of their rounded operands.

Under autocast a layer gives float32. Here that is a half-precision result, widened. XLA fuses the
widening into whatever reads it, so activations take half of the memory and half of the time.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.convolution import Conv, ConvTranspose, ConvWeightGrad
from modkit.kernels.ops.product import Product, operand_dtype


def _product(op: Product, left: Array, right: Array) -> Array:
    operands = left.astype(op.rounding), right.astype(op.rounding)
    return jnp.einsum("{},{}->{}".format(*op.axes), *operands).astype(op.out_dtype)


def _refuse_product(op: Product, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return None if op.rounding == jnp.bfloat16 else f"could overflow in {op.rounding}"


def _convolution(op: Conv | ConvTranspose, *operands: Array) -> Array:
    dtype = operand_dtype(op.dtype)
    narrow = replace(op, dtype=dtype).reference(*(each.astype(dtype) for each in operands))
    return narrow.astype(op.dtype)


def _refuse_convolution(
    op: Conv | ConvTranspose, attrs: Attributes, hint: ForwardChoice
) -> str | None:
    return "takes float32 under autocast" if attrs.operand_dtype(op.dtype) == op.dtype else None


def _weight_grad(op: ConvWeightGrad, *operands: Array) -> Array:
    dtype = operand_dtype(op.out_dtype)
    narrow = ConvWeightGrad(replace(op.conv, dtype=dtype))
    grad = narrow.reference(*(each.astype(dtype) for each in operands))
    # cuDNN gives it channels-last. XLA would then transpose the weight and each of its moments.
    flat: Array = lax.optimization_barrier(grad.ravel())
    return flat.reshape(op.out_shape).astype(op.out_dtype)


IMPLEMENTATIONS: list[Implementation[Any]] = [
    Implementation("narrow", Product, _product, _refuse_product, "gpu"),
    Implementation("narrow", Conv, _convolution, _refuse_convolution, "gpu"),
    Implementation("narrow", ConvTranspose, _convolution, _refuse_convolution, "gpu"),
    Implementation("narrow", ConvWeightGrad, _weight_grad, engine="gpu"),
]
