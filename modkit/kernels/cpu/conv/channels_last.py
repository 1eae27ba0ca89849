"""Convolutions in the one form that XLA runs fast on a CPU: channels-last, 2-D, with one group.

Here and in the other formulations, ``x`` ``(N, *spatial, C)``, ``weight`` ``(*window, C / groups,
O)`` and ``sliding`` are those of the forward convolution, and ``grad`` has the shape of its result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import VECTOR, stored, sum_chunks, transposed_product
from modkit.kernels.dispatching.operation import Shape
from modkit.kernels.ops.sliding import Sliding
from modkit.kernels.ops.windows import pad_axes, split_padding

Forward: TypeAlias = Callable[[Sliding, Array, Array], Array]

_CHUNK_BYTES = 12 << 20
_LEAST_CHUNK = 32


def forward(sliding: Sliding, x: Array, weight: Array) -> Array:
    if (groups := x.shape[-1] // weight.shape[-2]) > 1:
        return _each_group(partial(forward, sliding), groups, x, weight)
    if sliding.area == 1 or sliding.is_tiling:
        product = _rows(sliding, x) @ lax.collapse(weight, 0, -1)
        return product.reshape(len(x), *sliding.counts, -1)
    if len(sliding.window) == 3:
        planes = forward(*_fold_depth(sliding, x), lax.collapse(jnp.moveaxis(weight, 0, 2), 2, 4))
        return planes.reshape(len(x), *sliding.counts, -1)
    apart, within = sliding.conv_padding(x.shape[1:-1])
    return lax.conv_general_dilated(
        pad_axes(x, 1, apart),
        weight,
        sliding.stride,
        within,
        rhs_dilation=sliding.dilation,
        dimension_numbers=_axes(x),
    )


def weight_grad(sliding: Sliding, groups: int, x: Array, grad: Array) -> Array:
    if groups > 1:
        return _each_group(partial(weight_grad, sliding, 1), groups, x, grad)
    if sliding.area == 1 or sliding.is_tiling:
        product = transposed_product(_rows(sliding, x), lax.collapse(grad, 0, -1))
        return product.reshape(*sliding.window, x.shape[-1], -1)
    if len(sliding.window) == 3:
        plane, folded = _fold_depth(sliding, x)
        result = weight_grad(plane, 1, folded, lax.collapse(grad, 0, 2))
        return jnp.moveaxis(result.reshape(*plane.window, -1, x.shape[-1], grad.shape[-1]), 2, 0)
    # The gradient slides over x as a window, and the batch takes the place of the channels. Those
    # are read a vector at a time, so a smaller batch is filled up with bands of rows.
    if len(x) < VECTOR and sliding.counts[0] >= 2 * VECTOR:
        sliding, x, grad = sliding.in_bands(VECTOR // math.gcd(VECTOR, len(x)), x, grad)
    swapped = Sliding(
        sliding.window, sliding.counts, sliding.dilation, sliding.stride, sliding.before
    )

    def convolve(x: Array, grad: Array) -> Array:
        return forward(swapped, x.swapaxes(0, -1), jnp.moveaxis(grad, 0, -2))

    # Both operands are copied. Chunks bound those copies, and stay wide enough to vectorise.
    most = max(_LEAST_CHUNK, _CHUNK_BYTES * len(x) // ((x.size + grad.size) * x.dtype.itemsize))
    return jnp.moveaxis(sum_chunks(convolve, most, x, grad), 0, -2)


def transpose(sliding: Sliding, groups: int, sizes: Shape, grad: Array, weight: Array) -> Array:
    if groups > 1 or not sliding.is_tiling:
        return transpose_by_phase(forward, sliding, groups, sizes, grad, weight)
    tiles = lax.collapse(grad, 0, -1) @ lax.collapse(weight, 0, -1).T
    return joined_tiles(sliding, sizes, tiles.reshape(*grad.shape[:-1], -1))


def joined_tiles(sliding: Sliding, sizes: Shape, tiles: Array) -> Array:
    """An image of ``sizes`` from ``(N, *counts, area * C)``, for windows that do not overlap."""
    rank = len(sizes)
    tiles = tiles.reshape(*tiles.shape[:-1], *sliding.window, -1)
    tiles = jnp.moveaxis(tiles, range(rank + 1, 2 * rank + 1), range(2, 2 * rank + 1, 2))
    whole = tiles.reshape(len(tiles), *np.multiply(sliding.counts, sliding.window), -1)
    return pad_axes(whole, 1, tuple((-low, -high) for low, high in sliding.padding(sizes)))


def transpose_by_phase(
    convolve: Forward, sliding: Sliding, groups: int, sizes: Shape, grad: Array, weight: Array
) -> Array:
    """The transpose as one stride-1 ``convolve`` for each position modulo the stride."""
    grouped = weight.reshape(sliding.area, weight.shape[-2], groups, -1)
    by_element = lax.collapse(grouped.swapaxes(1, 3), 2)

    def phase(window: Sliding, elements: Sequence[int]) -> Array:
        taps = by_element[np.array(elements)]
        return convolve(window, grad, taps.reshape(*window.window, *taps.shape[1:]))

    return sliding.transpose(sizes, phase)


def transpose_by_overlap(
    sliding: Sliding, groups: int, sizes: Shape, grad: Array, weight: Array
) -> Array:
    """The transpose as XLA runs it: one product with every tap, then a sum of the overlaps."""
    if groups > 1:
        return _each_group(partial(transpose_by_overlap, sliding, 1, sizes), groups, grad, weight)
    apart, within = split_padding(sliding.padding(sizes), sliding.window, sliding.dilation)
    spans = zip(sliding.window, sliding.dilation, within, strict=True)
    result = lax.conv_general_dilated(
        grad,
        lax.rev(weight, range(len(sizes))).swapaxes(-1, -2),
        (1,) * len(sizes),
        [((k - 1) * d - low, (k - 1) * d - high) for k, d, (low, high) in spans],
        lhs_dilation=sliding.stride,
        rhs_dilation=sliding.dilation,
        dimension_numbers=_axes(grad),
    )
    return pad_axes(result, 1, tuple((-low, -high) for low, high in apart))


def _rows(sliding: Sliding, x: Array) -> Array:
    """A row for each window, where windows do not overlap."""
    if sliding.area == 1:
        return lax.collapse(sliding.taps(x)[0], 0, -1)
    rank, sizes = len(sliding.window), np.ravel([sliding.counts, sliding.window], "F")
    tiles = sliding.padded(x).reshape(len(x), *sizes, -1)
    tiles = jnp.moveaxis(tiles, range(2, 2 * rank + 1, 2), range(rank + 1, 2 * rank + 1))
    return stored(tiles).reshape(-1, sliding.area * x.shape[-1])


def _each_group(function: Callable[[Array, Array], Array], groups: int, *pair: Array) -> Array:
    """Splits the last axis of both operands into groups, and joins that of the results."""
    split = [jnp.moveaxis(each.reshape(*each.shape[:-1], groups, -1), -2, 0) for each in pair]
    results = lax.map(lambda operands: function(*operands), split)
    return lax.collapse(jnp.moveaxis(results, 0, -2), -2)


def _fold_depth(sliding: Sliding, x: Array) -> tuple[Sliding, Array]:
    """Makes a 3-D window 2-D: its depth joins the channels, and the result's joins the batch."""
    along, plane = sliding.split_first(x.shape[1:-1])
    return plane, lax.collapse(jnp.concatenate(along.taps(x), -1), 0, 2)


def _axes(x: Array) -> tuple[str, str, str]:
    spatial = "DHW"[2 - x.ndim :]
    return f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
