"""Convolutions as bfloat16 products of a row for each window. XLA's own are no faster than float32.

A row holds whole runs of channels, so it is cheap to lay out, and the weight is reordered to match.
The forward pass and the weight's gradient share the rows.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored
from modkit.kernels.cpu.bfloat16 import BFLOAT16, bits, from_bits
from modkit.kernels.cpu.conv import channels_last
from modkit.kernels.dispatching.operation import Shape
from modkit.kernels.ops.product import leading_letters, product
from modkit.kernels.ops.sliding import Sliding


def forward(sliding: Sliding, x: Array, weight: Array) -> Array:
    return _times("oi", sliding, x, _matrix(weight))


def transpose(sliding: Sliding, groups: int, sizes: Shape, grad: Array, weight: Array) -> Array:
    if sliding.is_tiling:
        matrix = _matrix(weight)
        places = leading_letters(grad.ndim - 1)
        tiles = product(f"{places}o,oi->{places}i", grad, matrix, BFLOAT16)
        return channels_last.joined_tiles(sliding, sizes, tiles)

    def convolve(phase: Sliding, grad: Array, taps: Array) -> Array:
        return _times("io", phase, grad, lax.collapse(taps, 0, -1))

    return channels_last.transpose_by_phase(convolve, sliding, 1, sizes, grad, weight)


def weight_grad(sliding: Sliding, groups: int, x: Array, grad: Array) -> Array:
    places = leading_letters(grad.ndim - 1)
    total = product(f"{places}o,{places}i->oi", grad, _rows(sliding, x), BFLOAT16)
    return jnp.moveaxis(total.reshape(len(total), *sliding.window, -1), 0, -1)


def _matrix(weight: Array) -> Array:
    """With the outputs first, which is nearest to the order in which the weight lies."""
    return lax.collapse(stored(jnp.moveaxis(weight, -1, 0).astype(BFLOAT16)), 1)


def _times(axes: str, sliding: Sliding, x: Array, matrix: Array) -> Array:
    places = leading_letters(x.ndim - 1)
    return product(f"{places}i,{axes}->{places}o", _rows(sliding, x), matrix, BFLOAT16)


def _rows(sliding: Sliding, x: Array) -> Array:
    """The windows, as ``(N, *counts, area * C)``."""
    if sliding.area == 1:
        return sliding.taps(x)[0]
    x = stored(bits(sliding.padded(x)))
    run = sliding.window[-1] if sliding.dilation[-1] == 1 else 1
    starts = sliding.places(x.shape[1:-1])[:, ::run, None] * np.int32(x.shape[-1])
    axes = lax.GatherDimensionNumbers((0, 3), (), (1,))
    sizes = len(x), run * x.shape[-1]
    rows = lax.gather(lax.collapse(x, 1), starts, axes, sizes, mode="promise_in_bounds")
    return stored(from_bits(rows)).reshape(len(x), *sliding.counts, -1)
