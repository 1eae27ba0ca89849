"""Layers from an image to its patches as columns, and back."""

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import IntOrInts, per_axis
from modkit.nn.functional.folding import Patches, fold, unfold


class _Patched(Module):
    def __init__(
        self,
        kernel_size: IntOrInts,
        dilation: IntOrInts = 1,
        padding: IntOrInts = 0,
        stride: IntOrInts = 1,
    ) -> None:
        patches = Patches(kernel_size, dilation, padding, stride, op=type(self).__name__)
        self.kernel_size, self.dilation = patches.kernel_size, patches.dilation
        self.padding, self.stride = patches.padding, patches.stride


class Unfold(_Patched):
    """The windows that a `Conv2d` would see, from ``(N, C, H, W)`` to ``(N, C * kh * kw, L)``.

    Each of the ``L`` columns is one patch, in row-major order. ``kernel_size``, ``dilation``,
    ``padding`` (with zeros) and ``stride`` are one integer or two. ``N`` may be left out.
    """

    def forward(self, x: Operand) -> Array:
        return unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Patched):
    """Puts patches ``(N, C * kh * kw, L)`` where `Unfold` takes them, and sums any overlap.

    The result is ``(N, C, *output_size)``. The other arguments are those of `Unfold`.
    """

    def __init__(
        self,
        output_size: IntOrInts,
        kernel_size: IntOrInts,
        dilation: IntOrInts = 1,
        padding: IntOrInts = 0,
        stride: IntOrInts = 1,
    ) -> None:
        self.output_size = per_axis("output_size", output_size, 2, op="Fold")
        super().__init__(kernel_size, dilation, padding, stride)

    def forward(self, x: Operand) -> Array:
        return fold(x, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)
