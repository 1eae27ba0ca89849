"""Resampling of one axis: each output is a weighted sum of a few inputs, its taps.

The tables of taps depend only on sizes, so NumPy makes them while tracing, unless a size is
symbolic. Positions are rounded in float32, as PyTorch rounds them, because a nearest neighbour can
depend on the last bit.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit import kernels
from modkit.kernels.ops.resampling import Table, sum_of_taps
from modkit.types.tensor_type import is_symbolic


def tables_for(*sizes: int) -> Any:
    """The library that can make a table from these sizes: NumPy, or JAX if one is symbolic."""
    return jnp if any(is_symbolic(size) for size in sizes) else np


def _library_of(table: Table) -> Any:
    return jnp if isinstance(table, Array) else np


def weighted_taps(x: Array, axis: int, positions: Table, weights: Table) -> Array:
    """``sum(x[positions[i]] * weights[i])`` along ``axis``, for each row ``i`` of the tables.

    The first axis of ``x`` is the batch.
    """
    if _library_of(positions) is not np:
        return sum_of_taps(x, axis, positions, weights)
    tables = positions.astype(np.int64).tobytes(), weights.astype(np.float64).tobytes()
    return kernels.dispatch(kernels.Resample(x.shape, x.dtype, axis, positions.shape, *tables), x)


def copied(x: Array, axis: int, positions: Table) -> Array:
    """``x[positions]`` along ``axis``. The first axis of ``x`` is the batch."""
    column = positions[:, None]
    return weighted_taps(x, axis, column, _library_of(column).ones(column.shape))


def resize_axis(
    x: Array,
    axis: int,
    count: int,
    factor: float | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Array:
    """``x`` with ``count`` samples along ``axis``; ``factor``, if given, sets their spacing."""
    size = x.shape[axis]
    # A factor just above 1 can round to the same size; PyTorch's plain bicubic still applies it.
    if count == size and (mode != "bicubic" or antialias or factor in (None, 1)):
        return x
    real = np.float64 if x.dtype == np.float64 and not mode.startswith("nearest") else np.float32
    xp = tables_for(size, count)
    if align_corners:
        spacing = xp.asarray(size - 1, real) / xp.maximum(xp.asarray(count - 1, real), 1)
        spacing = xp.where(xp.asarray(count) > 1, spacing, real(0))
    elif factor is None:
        spacing = xp.asarray(size, real) / xp.asarray(count, real)
    else:
        spacing = real(1 / float(factor))
    index: Table = xp.arange(count, dtype=real)
    if mode.startswith("nearest"):
        return _nearest(x, axis, (index if mode == "nearest" else index + 0.5) * spacing)
    if antialias:
        return weighted_taps(x, axis, *_stretched_taps(size, index, spacing, mode))
    centres = index * spacing if align_corners else (index + 0.5) * spacing - 0.5
    radius = 2 if mode == "bicubic" else 1
    positions = xp.floor(centres).astype(int)[:, None] + np.arange(1 - radius, 1 + radius)
    distances = abs(positions - centres[:, None])
    weights = _cubic(distances, -0.75) if mode == "bicubic" else _triangle(distances)
    return weighted_taps(x, axis, xp.clip(positions, 0, size - 1), weights)


def _nearest(x: Array, axis: int, centres: Table) -> Array:
    size, count, xp = x.shape[axis], centres.shape[0], _library_of(centres)
    positions = xp.minimum(centres.astype(int), size - 1)
    whole = xp is np and count % size == 0
    if whole and np.array_equal(positions, np.arange(count) // (count // size)):
        # A broadcast, whose gradient is a sum where that of a gather is a slow scatter.
        return jnp.repeat(x, count // size, axis)
    return copied(x, axis, positions)


def _stretched_taps(size: int, index: Table, spacing: Any, mode: str) -> tuple[Table, Table]:
    """Pillow's taps: the filter widens when shrinking, and is renormalised at the edges."""
    radius, shape = _ANTIALIASING_FILTERS[mode]
    xp = _library_of(index)
    stretch = xp.maximum(spacing, 1)
    centres = (index[:, None] + 0.5) * spacing
    start = xp.maximum((centres - radius * stretch + 0.5).astype(int), 0)
    stop = xp.minimum((centres + radius * stretch + 0.5).astype(int), size)
    if xp is np:
        most = max((stop - start).max(), 1)
    else:
        most = 2 * radius * (size // jax.core.max_dim(index.shape[0] - 1, 1) + 1) + 1
    positions = start + xp.arange(most)
    weights = shape(abs(positions + 0.5 - centres) / stretch) * (positions < stop)
    totals = weights.sum(1, keepdims=True)
    return positions, weights / xp.where(totals == 0, 1, totals)


def _triangle(distance: Table) -> Table:
    return _library_of(distance).where(distance < 1, 1 - distance, 0)


def _cubic(distance: Table, a: float = -0.5) -> Table:
    """Keys's cubic convolution filter, whose slope at distance 1 is ``a``."""
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    xp = _library_of(distance)
    return xp.where(distance <= 1, near, xp.where(distance < 2, far, 0))


def _lanczos(distance: Table) -> Table:
    xp = _library_of(distance)
    return xp.where(distance < 3, xp.sinc(distance) * xp.sinc(distance / 3), 0)


_ANTIALIASING_FILTERS: dict[str, tuple[int, Callable[[Table], Table]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, _cubic),
    "lanczos": (3, _lanczos),
}
