"""Sampling an image at given points, and the points of an affine map.

A point is ``(x, y)`` or ``(x, y, z)``, so its first coordinate is for the last axis. -1 and 1 are
the image's outer edges, or with ``align_corners`` the centres of its outermost pixels.
"""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_choice, per_axis
from modkit.nn.functional.windows import check_spatial
from modkit.nn.inputs import check_shape, floating, widened

_CUBIC = -0.75
"""The parameter of Keys' cubic kernel that PyTorch and OpenCV use."""


def affine_grid(theta: Operand, size: Sequence[int], align_corners: bool | None = None) -> Array:
    """The points at which `grid_sample` reads to move an image by the affine maps ``theta``.

    For a ``size`` of ``(N, C, H, W)``, ``theta`` is ``(N, 2, 3)`` and the result ``(N, H, W, 2)``.
    For ``(N, C, D, H, W)`` they are ``(N, 3, 4)`` and ``(N, D, H, W, 3)``.
    """
    op = "affine_grid"
    maps = floating(theta, "theta", op=op)
    check_choice("align_corners", align_corners, (None, True, False), op=op)
    if not isinstance(size, Sequence) or len(size) not in (4, 5):
        raise ArgumentError(f"needs a size (N, C, H, W) or (N, C, D, H, W), got {size!r}", op=op)
    rank = len(size) - 2
    sizes = per_axis("size", size, rank + 2, op=op)
    check_shape("theta", maps, (sizes[0], rank, rank + 1), op=op)
    wide = widened(maps).reshape((sizes[0], *(1,) * rank, rank, rank + 1))
    # A sum, since an accelerator's matrix product would round the coordinates.
    grid = wide[..., rank]
    for axis, count in enumerate(sizes[2:]):
        centres = 2 * jnp.arange(count, dtype=wide.dtype) + 1 - count
        line = centres / jnp.maximum(count - 1 if align_corners else count, 1)
        along = (*(1,) * (axis + 1), count, *(1,) * (rank - axis))
        grid = grid + wide[..., rank - 1 - axis] * line.reshape(along)
    return jnp.reshape(grid, (sizes[0], *sizes[2:], rank)).astype(maps.dtype)


def grid_sample(
    input: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Array:
    """``(N, C, H, W)`` read at the points ``(N, H_out, W_out, 2)``, as ``(N, C, H_out, W_out)``.

    A volume ``(N, C, D, H, W)`` takes points ``(N, D_out, H_out, W_out, 3)``. A point is ``(x, y)``
    or ``(x, y, z)``, from -1 to 1: the outer edges, or with ``align_corners`` the outermost pixels'
    centres. ``mode`` is ``"bilinear"``, ``"nearest"`` or, for images, ``"bicubic"``. What lies
    outside is given by ``padding_mode``: ``"zeros"``, ``"border"`` or ``"reflection"``.
    """
    op = "grid_sample"
    x, grid = floating(input, op=op), floating(grid, "grid", op=op)
    check_choice("mode", mode, ("bilinear", "nearest", "bicubic"), op=op)
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"), op=op)
    check_choice("align_corners", align_corners, (None, True, False), op=op)
    if x.ndim != 4 and (x.ndim != 5 or mode == "bicubic"):
        wanted = "(N, C, H, W)" if mode == "bicubic" else "(N, C, H, W) or (N, C, D, H, W)"
        raise ShapeError(f"takes {wanted} in {mode!r} mode, got {x.shape}", op=op)
    rank = x.ndim - 2
    check_spatial(x, rank, op=op)
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != rank:
        axes = "height, width" if rank == 2 else "depth, height, width"
        raise ShapeError(
            f"takes a grid ({x.shape[0]}, {axes}, {rank}) for {x.shape}, got {grid.shape}", op=op
        )

    def sample(image: Array, points: Array) -> Array:
        taps = [
            _taps(points[..., rank - 1 - axis], size, mode, padding_mode, bool(align_corners))
            for axis, size in enumerate(image.shape[:-1])
        ]
        total = jnp.zeros((), image.dtype)
        for corner in itertools.product(*taps):
            places, weights = zip(*corner, strict=True)
            pixels = image.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
            total = total + pixels * jnp.asarray(math.prod(weights))[..., None]
        return total

    # With the channels last, each lookup reads neighbouring memory.
    sampled = jnp.moveaxis(jax.vmap(sample)(jnp.moveaxis(widened(x), 1, -1), widened(grid)), -1, 1)
    shape = (*x.shape[:2], *grid.shape[1:-1])
    return jnp.reshape(sampled, shape).astype(jnp.promote_types(x.dtype, grid.dtype))


def _taps(
    coordinate: Array, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Array, Array]]:
    """The pixels along one axis that make up each sample, as their indices and their weights."""

    def padded(place: Array) -> Array:
        if padding_mode == "zeros":
            return place
        if padding_mode == "reflection":
            low, span = (0.0, jnp.maximum(size - 1, 1)) if align_corners else (-0.5, size)
            place = low + span - jnp.abs((place - low) % (2 * span) - span)
        # Unlike jnp.clip, this has no gradient on the border itself.
        return jnp.where(place <= 0, 0, jnp.where(place >= size - 1, size - 1, place))

    place = ((coordinate + 1) * (size - 1) if align_corners else (coordinate + 1) * size - 1) / 2
    if mode == "nearest":
        weight = jnp.where(jnp.isnan(place), jnp.nan, jnp.ones_like(place))
        return [(jnp.round(padded(place)).astype(jnp.int32), weight)]
    if mode == "bilinear":
        place = padded(place)
    first = jnp.floor(place)
    t = place - first
    if mode == "bilinear":
        return [(first.astype(jnp.int32), 1 - t), ((first + 1).astype(jnp.int32), t)]
    weights = [_far(1 + t), _near(t), _near(1 - t), _far(2 - t)]
    return [(padded(first + i).astype(jnp.int32), w) for i, w in enumerate(weights, -1)]


def _near(distance: Array) -> Array:
    return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1


def _far(distance: Array) -> Array:
    return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
