"""Convolution, its transpose and its weight gradient: each is a derivative of the other two."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.attributes import derivatives
from modkit.kernels.dispatching.operation import (
    DType,
    Operation,
    Padding,
    PerAxis,
    PrimitiveOperation,
    Run,
    Shape,
)
from modkit.kernels.dispatching.run import dispatch
from modkit.kernels.ops.channels import channels_first, channels_last
from modkit.kernels.ops.sums import broadcastable
from modkit.kernels.ops.windows import pad_axes, split_padding, window_counts


@dataclass(frozen=True)
class Conv(PrimitiveOperation):
    """Of ``x`` ``(N, C, *spatial)`` and ``weight`` ``(O, C / groups, *window)``."""

    input_shape: Shape
    weight_shape: Shape
    dtype: DType
    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int = 1

    per_example = (True, False, True)
    multiplies_by_weight = True

    @property
    def out_shape(self) -> Shape:
        sizes = window_counts(
            self.input_shape[2:], self.weight_shape[2:], self.stride, self.padding, self.dilation
        )
        return (self.input_shape[0], self.weight_shape[0], *sizes)

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    @property
    def transposed(self) -> "ConvTranspose":
        """The operation that gives the gradient of ``x``."""
        op = ConvTranspose(
            self.out_shape,
            self.weight_shape,
            self.dtype,
            self.stride,
            self.padding,
            (0,) * len(self.stride),
            self.dilation,
            self.groups,
        )
        unread = (n - m for n, m in zip(self.input_shape[2:], op.out_shape[2:], strict=True))
        return replace(op, output_padding=tuple(unread))

    def reference(self, x: Array, weight: Array) -> Array:
        apart, within = split_padding(self.padding, self.weight_shape[2:], self.dilation)
        return lax.conv_general_dilated(
            pad_axes(x, 2, apart),
            weight,
            self.stride,
            within,
            rhs_dilation=self.dilation,
            feature_group_count=self.groups,
        )

    def with_batch(self, size: int) -> Self:
        return replace(self, input_shape=(size, *self.input_shape[1:]))

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        if position == 0:
            return run(self.transposed, cotangent, *others)
        return run(ConvWeightGrad(self), *others, cotangent)


@dataclass(frozen=True)
class ConvTranspose(PrimitiveOperation):
    """Of ``x`` ``(N, C, *spatial)`` and ``weight`` ``(C, O / groups, *window)``."""

    input_shape: Shape
    weight_shape: Shape
    dtype: DType
    stride: PerAxis
    padding: Padding
    output_padding: PerAxis
    dilation: PerAxis
    groups: int = 1

    per_example = (True, False, True)
    multiplies_by_weight = True

    @property
    def out_shape(self) -> Shape:
        sizes = [
            (self.input_shape[2 + axis] - 1) * self.stride[axis]
            + self.dilation[axis] * (self.weight_shape[2 + axis] - 1)
            + 1
            - self.padding[axis][0]
            - self.padding[axis][1]
            + self.output_padding[axis]
            for axis in range(len(self.stride))
        ]
        return (self.input_shape[0], self.weight_shape[1] * self.groups, *sizes)

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    @property
    def transposed(self) -> Conv:
        """The convolution of which this is the transpose."""
        # Extra outputs count as padding only where they would make room for one more window.
        padding = tuple(
            (low, high - extra // stride * stride)
            for (low, high), extra, stride in zip(
                self.padding, self.output_padding, self.stride, strict=True
            )
        )
        return Conv(
            self.out_shape,
            self.weight_shape,
            self.dtype,
            self.stride,
            padding,
            self.dilation,
            self.groups,
        )

    def reference(self, x: Array, weight: Array) -> Array:
        conv, like = self.transposed, jax.ShapeDtypeStruct(self.out_shape, self.dtype)
        result: Array = jax.linear_transpose(lambda y: conv.reference(y, weight), like)(x)[0]
        return result

    def with_batch(self, size: int) -> Self:
        return replace(self, input_shape=(size, *self.input_shape[1:]))

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        if position == 0:
            return run(self.transposed, cotangent, *others)
        return run(ConvWeightGrad(self.transposed), cotangent, *others)


@dataclass(frozen=True)
class ConvWeightGrad(PrimitiveOperation):
    """The gradient of a convolution's weight, from its ``x`` and the gradient of its result."""

    conv: Conv

    per_example = (True, True, False)

    @property
    def out_shape(self) -> Shape:
        return self.conv.weight_shape

    @property
    def out_dtype(self) -> DType:
        return self.conv.dtype

    def reference(self, x: Array, grad: Array) -> Array:
        like = jax.ShapeDtypeStruct(self.out_shape, self.out_dtype)
        result: Array = jax.linear_transpose(lambda w: self.conv.reference(x, w), like)(grad)[0]
        return result

    def with_batch(self, size: int) -> Self:
        return replace(self, conv=self.conv.with_batch(size))

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        return run(self.conv.transposed if position == 0 else self.conv, *others, cotangent)


@dataclass(frozen=True)
class GradientsTogether(Operation):
    """The identity on ``x`` and ``weight``. A backward pass goes on once it has both gradients.

    XLA would leave every weight's gradient for last, and so keep what they all need in memory.
    """

    input_shape: Shape
    weight_shape: Shape
    dtype: DType

    @property
    def out_shape(self) -> tuple[Shape, ...]:
        return self.input_shape, self.weight_shape

    @property
    def out_dtype(self) -> tuple[DType, ...]:
        return self.dtype, self.dtype

    def reference(self, x: Array, weight: Array) -> tuple[Array, Array]:
        return x, weight


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
) -> Array:
    """Convolves ``(N, C, *spatial)`` with ``(O, C / groups, *window)``. Checks no arguments."""
    dtype = jnp.result_type(x, weight)
    op = Conv(x.shape, weight.shape, dtype, stride, padding, dilation, groups)
    return _apply(op, x, weight, bias)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    dilation: PerAxis,
    groups: int,
) -> Array:
    """The transposed convolution with ``(C, O / groups, *window)``. Checks no arguments."""
    dtype = jnp.result_type(x, weight)
    op = ConvTranspose(
        x.shape, weight.shape, dtype, stride, padding, output_padding, dilation, groups
    )
    return _apply(op, x, weight, bias)


def _apply(op: Conv | ConvTranspose, x: Array, weight: Array, bias: Array | None) -> Array:
    x, weight = x.astype(op.dtype), weight.astype(op.dtype)
    if derivatives() == "reverse":
        x, weight = dispatch(GradientsTogether(x.shape, weight.shape, op.dtype), x, weight)
    y = dispatch(op, x, weight)
    return y if bias is None else _biased(y, bias)


def _biased(y: Array, bias: Array) -> Array:
    total = channels_last(y) + broadcastable(bias, y.ndim)
    return channels_first(total.astype(jnp.result_type(y, bias)))
