"""Convolutions as products of the windows with the weight as it lies in memory.

Where the images are small or few, laying out their windows costs less than transposing the weight.
Here ``weight`` is the caller's ``(O, C, *window)``. The other arrays are channels-last.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored, transposed_product
from modkit.kernels.cpu.sliding import Sliding
from modkit.kernels.operation import Shape
from modkit.kernels.windows import pad_axes


def forward(sliding: Sliding, x: Array, weight: Array) -> Array:
    sliding, unused = sliding.trimmed(x.shape[1:-1])
    rows, matrix = _rows(sliding, x), _matrix(weight, unused)
    # The right operand of a product is copied on every call, so it had better be the smaller.
    product = stored(matrix @ rows.T).T if len(rows) < len(matrix) else rows @ matrix.T
    return product.reshape(len(x), *sliding.counts, -1)


def weight_grad(sliding: Sliding, x: Array, grad: Array) -> Array:
    sliding, unused = sliding.trimmed(x.shape[1:-1])
    product = transposed_product(lax.collapse(grad, 0, -1), _rows(sliding, x))
    return stored(pad_axes(product.reshape(-1, x.shape[-1], *sliding.window), 2, unused))


def transpose(sliding: Sliding, sizes: Shape, grad: Array, weight: Array) -> Array:
    sliding, unused = sliding.trimmed(sizes)
    channels = weight.shape[1]
    shares = lax.collapse(grad, 0, -1) @ _matrix(weight, unused)
    shares = shares.reshape(len(grad), -1, channels, sliding.area)
    if sliding.area == 1 and sliding.is_tiling and not any(map(any, sliding.padding(sizes))):
        return shares.reshape(len(grad), *sizes, channels)
    readers, real = _readers(sliding, sizes)
    axes = lax.GatherDimensionNumbers((1, 3), (1, 3), (1, 3))
    taken = lax.gather(shares, readers, axes, (len(grad), 1, channels, 1), mode="promise_in_bounds")
    total = stored(jnp.where(real[:, None, :, None], taken, 0)).sum(0)
    return total.reshape(len(grad), *sizes, channels)


def _rows(sliding: Sliding, x: Array) -> Array:
    """A row for each window, in the order of the weight's last axes."""
    if sliding.area == 1:
        return lax.collapse(sliding.taps(x)[0], 0, -1)
    windows = stored(jnp.moveaxis(sliding.windows(x), -1, 2))
    return windows.reshape(-1, x.shape[-1] * sliding.area)


def _matrix(weight: Array, unused: tuple[tuple[int, int], ...]) -> Array:
    return lax.collapse(pad_axes(weight, 2, tuple((-low, -high) for low, high in unused)), 1)


def _readers(sliding: Sliding, sizes: Shape) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """Down each position's column, the windows that read it and as which of their elements.

    The columns are filled up to one length, and the second array marks the real entries.
    """
    rank = len(sizes)
    windows, elements = np.split(np.indices((*sliding.counts, *sliding.window)), 2)
    steps = np.reshape([sliding.stride, sliding.dilation, sliding.before], (3, rank, 1))
    at = windows.reshape(rank, -1) * steps[0] + elements.reshape(rank, -1) * steps[1] - steps[2]
    (pairs,) = ((at >= 0) & (at < np.reshape(sizes, (rank, 1)))).all(0).nonzero()
    places = np.ravel_multi_index(tuple(at[:, pairs]), sizes)
    order = np.argsort(places, kind="stable")
    places, pairs = places[order], pairs[order]
    ranks = np.arange(len(places)) - np.searchsorted(places, places)
    table = np.full((ranks.max(initial=0) + 1, math.prod(sizes)), -1, np.int32)
    table[ranks, places] = pairs
    return np.stack(np.divmod(table.clip(0), sliding.area), -1), table >= 0
