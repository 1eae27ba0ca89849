"""Convolutions as products of the windows with the weight as it lies in memory.

Where the images are small or few, laying out their windows costs less than transposing the weight.
Here ``weight`` is the caller's ``(O, C, *window)``. The other arrays are channels-last, and
the products multiply in ``dtype``.
"""

import math
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import readers_of, stored, transposed_product
from modkit.kernels.cpu.bfloat16 import kept_in
from modkit.kernels.dispatching.operation import DType, Shape
from modkit.kernels.ops.product import inner, product
from modkit.kernels.ops.sliding import Sliding
from modkit.kernels.ops.windows import pad_axes


def forward(sliding: Sliding, x: Array, weight: Array, dtype: DType) -> Array:
    sliding, unused = sliding.trimmed(x.shape[1:-1])
    rows, matrix = _rows(sliding, x, dtype), _matrix(weight, unused, dtype)
    # The right operand of a product is copied on every call, which few rows cannot repay.
    few = 4 * len(rows) <= len(matrix)
    result = stored(inner(matrix, rows, dtype)).T if few else inner(rows, matrix, dtype)
    return result.reshape(len(x), *sliding.counts, -1)


def weight_grad(sliding: Sliding, x: Array, grad: Array, dtype: DType) -> Array:
    sliding, unused = sliding.trimmed(x.shape[1:-1])
    total = transposed_product(
        lax.collapse(kept_in(grad, dtype), 0, -1), _rows(sliding, x, dtype), dtype
    )
    return stored(pad_axes(total.reshape(-1, x.shape[-1], *sliding.window), 2, unused))


def transpose(sliding: Sliding, sizes: Shape, grad: Array, weight: Array, dtype: DType) -> Array:
    sliding, unused = sliding.trimmed(sizes)
    channels = weight.shape[1]
    rows = lax.collapse(kept_in(grad, dtype), 0, -1)
    shares = product("no,oi->ni", rows, _matrix(weight, unused, dtype), dtype)
    shares = shares.reshape(len(grad), -1, channels, sliding.area)
    if sliding.area == 1 and sliding.is_tiling and not any(map(any, sliding.padding(sizes))):
        return shares.reshape(len(grad), *sizes, channels)
    axes = lax.GatherDimensionNumbers((0, 2), (1, 3), (1, 3))

    def taken(pairs: np.ndarray[Any, Any]) -> Array:
        indices = np.stack(np.divmod(pairs.clip(0), sliding.area), -1)
        each = lax.gather(
            shares, indices, axes, (len(grad), 1, channels, 1), mode="promise_in_bounds"
        )
        return each if pairs.min() >= 0 else jnp.where(pairs[:, None] >= 0, each, 0)

    total = stored(reduce(lax.add, map(taken, _readers(sliding, sizes))))
    return total.reshape(len(grad), *sizes, channels)


def _rows(sliding: Sliding, x: Array, dtype: DType) -> Array:
    """A row for each window, in the order of the weight's last axes."""
    if sliding.area == 1:
        return lax.collapse(kept_in(sliding.taps(x)[0], dtype), 0, -1)
    x = stored(sliding.padded(x))
    places = sliding.places(x.shape[1:-1])
    windows = lax.collapse(x, 1, -1).at[:, places].get(mode="promise_in_bounds")
    return stored(windows.swapaxes(2, 3).astype(dtype)).reshape(-1, x.shape[-1] * sliding.area)


def _matrix(weight: Array, unused: tuple[tuple[int, int], ...], dtype: DType) -> Array:
    used = pad_axes(weight, 2, tuple((-low, -high) for low, high in unused))
    matrix = lax.collapse(used, 1)
    # Unless it is stored first, XLA rounds it in the weight's shape, which it cannot vectorise.
    return matrix if matrix.dtype == dtype else kept_in(stored(matrix), dtype)


def _readers(sliding: Sliding, sizes: Shape) -> np.ndarray[Any, Any]:
    """Down each position's column, the numbers of the windows' elements that read it, then -1."""
    padding = sliding.padding(sizes)
    positions = np.arange(math.prod(sizes)).reshape(sizes)
    positions = np.pad(positions, np.maximum(padding, 0), constant_values=-1)
    positions = positions[tuple(slice(max(0, -low), None) for low, _ in padding)]
    return readers_of(positions.ravel()[sliding.places(positions.shape)], math.prod(sizes))
