"""Layers that change the spatial size of their input."""

from collections.abc import Sequence

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import IntOrInts, check_int
from modkit.nn.functional.upsampling import (
    Factors,
    interpolate,
    pixel_shuffle,
    pixel_unshuffle,
    resize_rank,
)


class Upsample(Module):
    """Resizes ``(N, C, *spatial)`` to ``size`` or by ``scale_factor``, as `interpolate` does.

    Args:
        size: The new spatial sizes: one for all axes, or one for each.
        scale_factor: What to multiply them by, in place of ``size``.
        mode: ``"nearest"``, ``"nearest-exact"`` or ``"area"``; or by the number of axes
            ``"linear"``, ``"bilinear"``, ``"bicubic"`` or ``"trilinear"``.
        align_corners: Whether to line up the corner pixels' centres, and not their outer edges.
        recompute_scale_factor: Whether to sample by the ratio of the rounded sizes.
    """

    def __init__(
        self,
        size: IntOrInts | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        op = type(self).__name__
        resize_rank(size, scale_factor, mode, align_corners, recompute_scale_factor, False, op=op)
        self.size = tuple(size) if isinstance(size, Sequence) else size
        self.scale_factor = (
            tuple(scale_factor) if isinstance(scale_factor, Sequence) else scale_factor
        )
        self.mode, self.align_corners = mode, align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, x: Operand) -> Array:
        return interpolate(
            x,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )


class UpsamplingNearest2d(Upsample):
    """`Upsample` in ``"nearest"`` mode.

    It resizes ``(N, C, H, W)`` to ``size``, or by ``scale_factor``.
    """

    def __init__(self, size: IntOrInts | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in ``"bilinear"`` mode, with ``align_corners``.

    It resizes ``(N, C, H, W)`` to ``size``, or by ``scale_factor``.
    """

    def __init__(self, size: IntOrInts | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Module):
    """From ``(..., C * r * r, H, W)`` to ``(..., C, H * r, W * r)``, for ``r = upscale_factor``."""

    def __init__(self, upscale_factor: int) -> None:
        check_int("upscale_factor", upscale_factor, op=type(self).__name__)
        self.upscale_factor = upscale_factor

    def forward(self, x: Operand) -> Array:
        return pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Module):
    """From ``(..., C, H * r, W * r)`` to ``(..., C * r * r, H, W)``, undoing `PixelShuffle`.

    ``r`` is ``downscale_factor``.
    """

    def __init__(self, downscale_factor: int) -> None:
        check_int("downscale_factor", downscale_factor, op=type(self).__name__)
        self.downscale_factor = downscale_factor

    def forward(self, x: Operand) -> Array:
        return pixel_unshuffle(x, self.downscale_factor)
