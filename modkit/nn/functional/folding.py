"""From an image to its patches as columns, and back."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand
from modkit.errors import ShapeError
from modkit.nn.arguments import IntOrInts, per_axis
from modkit.nn.functional.windows import PerAxis, check_spatial
from modkit.nn.inputs import inexact, widened


class Patches:
    """Where the patches of `unfold` and `fold` lie. Each attribute has a height and a width."""

    def __init__(
        self,
        kernel_size: IntOrInts,
        dilation: IntOrInts,
        padding: IntOrInts,
        stride: IntOrInts,
        *,
        op: str,
    ) -> None:
        self.kernel_size = per_axis("kernel_size", kernel_size, 2, op=op)
        self.dilation = per_axis("dilation", dilation, 2, op=op)
        self.padding = per_axis("padding", padding, 2, 0, op=op)
        self.stride = per_axis("stride", stride, 2, op=op)

    def counts(self, sizes: PerAxis, *, op: str) -> PerAxis:
        """How many patches lie along each axis of an image of this height and width."""
        counts = []
        for axis, size in enumerate(sizes):
            extent = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            if size + 2 * self.padding[axis] < extent:
                raise ShapeError(
                    f"has a window of {self.kernel_size}, which does not fit in {sizes}", op=op
                )
            counts.append((size + 2 * self.padding[axis] - extent) // self.stride[axis] + 1)
        return tuple(counts)

    def columns(self, image: Array, counts: PerAxis) -> Array:
        """From ``(..., C, H, W)`` to ``(..., C * kh * kw, patches)``."""
        taken = jnp.pad(
            image, [(margin, margin) for margin in (0,) * (image.ndim - 2) + self.padding]
        )
        for axis, count in enumerate(counts):
            within = jnp.arange(self.kernel_size[axis])[:, None] * self.dilation[axis]
            places = within + jnp.arange(count)[None] * self.stride[axis]
            taken = jnp.take(taken, places, axis - 2, mode="clip")
        rows = image.shape[-3] * math.prod(self.kernel_size)
        return jnp.reshape(taken.swapaxes(-3, -2), (*image.shape[:-3], rows, math.prod(counts)))


def unfold(
    input: Operand,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: IntOrInts = 0,
    stride: IntOrInts = 1,
) -> Array:
    """The windows that `conv2d` would see, from ``(N, C, H, W)`` to ``(N, C * kh * kw, L)``.

    Each of the ``L`` columns is one patch, in row-major order. ``N`` may be left out.
    """
    x, op = inexact(input, op="unfold"), "unfold"
    patches = Patches(kernel_size, dilation, padding, stride, op=op)
    check_spatial(x, 2, op=op)
    # Widened for the gradient, which sums over the patches that overlap.
    return patches.columns(widened(x), patches.counts(x.shape[-2:], op=op)).astype(x.dtype)


def fold(
    input: Operand,
    output_size: IntOrInts,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: IntOrInts = 0,
    stride: IntOrInts = 1,
) -> Array:
    """Put the patches ``(N, C * kh * kw, L)`` where `unfold` takes them, summing any overlap.

    The result is ``(N, C, *output_size)``. ``N`` may be left out.
    """
    x, op = inexact(input, op="fold"), "fold"
    sizes = per_axis("output_size", output_size, 2, op=op)
    patches = Patches(kernel_size, dilation, padding, stride, op=op)
    area, counts = math.prod(patches.kernel_size), patches.counts(sizes, op=op)
    if x.ndim not in (2, 3) or x.shape[-2] == 0 or x.shape[-2] % area != 0:
        raise ShapeError(f"takes (batch, channels * {area}, patches), got {x.shape}", op=op)
    if x.shape[-1] != math.prod(counts):
        raise ShapeError(
            f"takes {counts[0]} * {counts[1]} patches for an output of {sizes}, got {x.shape[-1]} "
            f"in {x.shape}",
            op=op,
        )
    wide, shape = widened(x), (*x.shape[:-2], x.shape[-2] // area, *sizes)
    image = jax.ShapeDtypeStruct(shape, wide.dtype)
    summed = jax.linear_transpose(partial(patches.columns, counts=counts), image)(wide)[0]
    return jnp.reshape(summed, shape).astype(x.dtype)
