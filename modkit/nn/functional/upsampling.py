"""Changing the spatial size of an array: by interpolation, or by trading channels for pixels."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import IntOrInts, check_choice, check_int, check_number, per_axis
from modkit.nn.functional.average_pooling import adaptive_avg_pool_nd
from modkit.nn.functional.resampling import resize_axis
from modkit.nn.functional.windows import SPATIAL_NAMES, check_spatial
from modkit.nn.inputs import floating, widened
from modkit.types.tensor_type import is_symbolic

Factors: TypeAlias = float | Sequence[float]

_ANY_RANK_MODES = ("nearest", "nearest-exact", "area")
_RANK_OF_MODE = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}


def interpolate(
    input: Operand,
    size: IntOrInts | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the spatial axes of ``(N, C, *spatial)``, to ``size`` or by ``scale_factor``.

    ``"nearest"``, ``"nearest-exact"`` and ``"area"`` take one to three spatial axes, ``"linear"``
    one, ``"bilinear"``, ``"bicubic"`` and ``"lanczos"`` two, and ``"trilinear"`` three.
    ``align_corners`` lines up the centres of the corner samples instead of their outer edges.
    ``recompute_scale_factor`` spaces the samples by the ratio of the sizes, not by the factor.
    ``antialias`` widens a two-dimensional filter when shrinking, as Pillow does.
    """
    x, op = as_array(input), "interpolate"
    rank = resize_rank(
        size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, op=op
    )
    if rank is not None and x.ndim != rank + 2:
        raise ShapeError(f"takes (batch, channels, {SPATIAL_NAMES[rank]}), got {x.shape}", op=op)
    if not 3 <= x.ndim <= 5:
        raise ShapeError(f"takes (batch, channels) and 1 to 3 spatial axes, got {x.shape}", op=op)
    rank = x.ndim - 2
    check_spatial(x, rank, op=op)
    factors = None if scale_factor is None else _factors(scale_factor, rank)
    if factors is not None:
        counts = tuple(_scaled(n, factor) for n, factor in zip(x.shape[2:], factors, strict=True))
        if any(count < 1 for count in counts):
            raise ShapeError(f"would scale an axis of {x.shape} to nothing by {factors}", op=op)
    elif size is not None:
        counts = per_axis("size", size, rank, op=op)
    if mode == "area":
        return adaptive_avg_pool_nd(rank, floating(x, op=op), counts)
    y = x if mode in ("nearest", "nearest-exact") else widened(floating(x, op=op))
    y = jnp.moveaxis(y, 1, -1)
    for axis in reversed(range(rank)):
        factor = None if factors is None or recompute_scale_factor else factors[axis]
        y = resize_axis(y, 1 + axis, counts[axis], factor, mode, bool(align_corners), antialias)
    return jnp.reshape(jnp.moveaxis(y, -1, 1), (*x.shape[:2], *counts)).astype(x.dtype)


def pixel_shuffle(input: Operand, upscale_factor: int) -> Array:
    """From ``(..., C * r * r, H, W)`` to ``(..., C, H * r, W * r)``."""
    x, r, op = as_array(input), upscale_factor, "pixel_shuffle"
    check_int("upscale_factor", r, op=op)
    _check_image(x, op=op)
    leading, (channels, height, width) = x.shape[:-3], x.shape[-3:]
    if channels % (r * r) != 0:
        raise ShapeError(
            f"takes a multiple of {r * r} channels, got {channels} in {x.shape}", op=op
        )
    blocks = x.reshape(*leading, channels // (r * r), r, r, height, width)
    blocks = jnp.moveaxis(blocks, (-4, -3), (-3, -1))
    # One axis at a time: JAX cannot infer the sharding of a reshape that merges two pairs.
    rows = blocks.reshape(*leading, channels // (r * r), height, r, width * r)
    return rows.reshape(*leading, channels // (r * r), height * r, width * r)


def pixel_unshuffle(input: Operand, downscale_factor: int) -> Array:
    """From ``(..., C, H * r, W * r)`` to ``(..., C * r * r, H, W)``, undoing `pixel_shuffle`."""
    x, r, op = as_array(input), downscale_factor, "pixel_unshuffle"
    check_int("downscale_factor", r, op=op)
    _check_image(x, op=op)
    leading, (channels, height, width) = x.shape[:-3], x.shape[-3:]
    if height % r != 0 or width % r != 0:
        raise ShapeError(f"takes a height and a width that {r} divides, got {x.shape}", op=op)
    rows = x.reshape(*leading, channels, height // r, r, width)
    blocks = rows.reshape(*leading, channels, height // r, r, width // r, r)
    blocks = jnp.moveaxis(blocks, (-3, -1), (-4, -3))
    return blocks.reshape(*leading, channels * r * r, height // r, width // r)


def resize_rank(
    size: IntOrInts | None,
    scale_factor: Factors | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
    *,
    op: str,
) -> int | None:
    """Check the arguments of `interpolate`. Returns the number of spatial axes, if they fix it."""
    _check_mode(mode, align_corners, antialias, op=op)
    if (size is None) == (scale_factor is None):
        raise ArgumentError("needs either size or scale_factor, and not both", op=op)
    target = scale_factor if size is None else size
    given = len(target) if isinstance(target, Sequence) else None
    rank = _RANK_OF_MODE.get(mode, given)
    if given is not None and (given != rank or not 1 <= given <= 3):
        raise ArgumentError(f"cannot resize {given} axes in {mode!r} mode, got {target}", op=op)
    if size is not None:
        per_axis("size", size, given or 1, op=op)
        if recompute_scale_factor:
            raise ArgumentError("has no scale factor to recompute when given a size", op=op)
    if scale_factor is not None:
        for factor in _factors(scale_factor, 1):
            check_number("scale_factor", factor, op=op)
            if not 0 < factor < math.inf:
                raise ArgumentError(f"needs a positive, finite scale_factor, got {factor}", op=op)
    return rank


def _check_mode(mode: str, align_corners: bool | None, antialias: bool, *, op: str) -> None:
    check_choice("mode", mode, (*_ANY_RANK_MODES, *_RANK_OF_MODE), op=op)
    if align_corners is not None and mode in _ANY_RANK_MODES:
        raise ArgumentError(f"has no align_corners in {mode!r} mode", op=op)
    if antialias and _RANK_OF_MODE.get(mode) != 2:
        raise ArgumentError(f"has no antialias in {mode!r} mode", op=op)
    if mode == "lanczos" and (align_corners or not antialias):
        raise ArgumentError("needs antialias and no align_corners in 'lanczos' mode", op=op)


def _factors(scale_factor: Factors, rank: int) -> tuple[float, ...]:
    return tuple(scale_factor) if isinstance(scale_factor, Sequence) else (scale_factor,) * rank


def _scaled(size: int, factor: float) -> int:
    # Integer arithmetic where it is exact, so that a symbolic size stays known.
    if factor == int(factor):
        return size * int(factor)
    if not is_symbolic(size):
        return math.floor(size * float(factor))
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator > 1024:
        raise ShapeError(
            f"cannot tell how {factor} times the named size {size} is rounded. Pass size=, or a "
            "factor such as 1.5 or 0.25.",
            op="interpolate",
        )
    return size * numerator // denominator


def _check_image(x: Array, *, op: str) -> None:
    if x.ndim < 3:
        raise ShapeError(f"takes (..., channels, height, width), got {x.shape}", op=op)
