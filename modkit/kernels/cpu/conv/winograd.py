"""Winograd's F(4x4, 3x3): a tile of 4x4 results costs 36 products a channel pair, not 144.

Tiles of the input and the weight are evaluated as polynomials at six points, multiplied there, and
interpolated back. The two gradients run the same steps transposed, so in a training step XLA finds
that they share the evaluations of the input, of the weight and of the result's gradient. The
products multiply in ``dtype``, and the transforms work in float32 or wider.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import map_chunks, stored, sum_chunks
from modkit.kernels.dispatching.operation import DType, Shape
from modkit.kernels.ops.product import product
from modkit.kernels.ops.sliding import Sliding

Matrix: TypeAlias = np.ndarray[Any, Any]

TILE = 4
_POINTS = 6
_WHOLE_BYTES = 48 << 20
_CHUNK_BYTES = 6 << 20
_LEAST_TILES = 128


def _evaluation(terms: int) -> Matrix:
    # These points, with infinity, round several times less than the usual 0, ±1 and ±2.
    finite = np.vander([0, 0.625, -0.625, 1.5, -1.5], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


def _transforms() -> tuple[Matrix, Matrix, Matrix]:
    """Scaled so that a flat image is the same at every point, and so rounds alike at all."""
    result, image = _evaluation(TILE), np.linalg.inv(_evaluation(_POINTS)).T
    of_result, of_image = result.sum(1, keepdims=True), image.sum(1, keepdims=True)
    weight = _evaluation(3) * of_result * of_image
    return result / of_result, np.kron(weight, weight), image / of_image


_RESULT, _WEIGHT, _INPUT = _transforms()


def tiles(counts: Shape) -> Shape:
    """How many tiles cover the results along each axis."""
    return tuple(math.ceil(count / TILE) for count in counts)


def _chunk_size(batch: int, counts: Shape, channels: int) -> int:
    """How many examples are transformed at a time. Nothing is shared between loops."""
    each, tile_bytes = math.prod(tiles(counts)), 4 * _POINTS**2 * channels
    if batch * each * tile_bytes <= _WHOLE_BYTES:
        return batch
    return math.ceil(max(_LEAST_TILES, _CHUNK_BYTES // tile_bytes) / each)


def scratch(batch: int, counts: Shape, inputs: int, outputs: int) -> int:
    """How many numbers the transformed tiles and weight take."""
    rows = min(batch, _chunk_size(batch, counts, max(inputs, outputs))) * math.prod(tiles(counts))
    return _POINTS**2 * (2 * rows * (inputs + outputs) + inputs * outputs)


def forward(sliding: Sliding, x: Array, weight: Array, dtype: DType | None = None) -> Array:
    (down, across), dtype = tiles(sliding.counts), dtype or x.dtype
    evaluated = _weight_at_points(weight, dtype)

    def convolve(x: Array) -> Array:
        products = product("ptc,poc->pto", _input_at_points(sliding, x, dtype), evaluated, dtype)
        products = products.reshape(_POINTS, _POINTS, len(x), down, across, -1)
        rows = stored(_combine(_RESULT.T, list(products), 3))
        result = _combine(_RESULT.T, list(rows), 4).reshape(len(x), down * TILE, across * TILE, -1)
        return stored(result[:, : sliding.counts[0], : sliding.counts[1]])

    return map_chunks(convolve, _chunk_size(len(x), sliding.counts, max(weight.shape[2:])), x)


def transpose(
    sliding: Sliding,
    groups: int,
    sizes: Shape,
    grad: Array,
    weight: Array,
    dtype: DType | None = None,
) -> Array:
    dtype = dtype or grad.dtype
    # The overlaps are summed as for a padding of 1. Any other shifts the gradient or the result.
    shifts = [max(0, 1 - low) for low in sliding.before]
    cuts = [max(0, low - 1) for low in sliding.before]
    axes = zip(sliding.counts, shifts, sizes, cuts, strict=True)
    covered = tuple(max(m + shift, n + cut) for m, shift, n, cut in axes)
    counts, evaluated = tiles(covered), _weight_at_points(weight, dtype)

    def convolve(grad: Array) -> Array:
        products = product(
            "pto,poc->ptc", _at_points(_RESULT, counts, shifts, grad, dtype), evaluated, dtype
        )
        products = products.reshape(_POINTS, _POINTS, len(grad), *counts, -1)
        result = _overlap(stored(_overlap(products, 3)), 4)
        result = result.reshape(len(grad), counts[0] * TILE, counts[1] * TILE, -1)
        return stored(result[:, cuts[0] : cuts[0] + sizes[0], cuts[1] : cuts[1] + sizes[1]])

    return map_chunks(convolve, _chunk_size(len(grad), covered, max(weight.shape[2:])), grad)


def weight_grad(
    sliding: Sliding, groups: int, x: Array, grad: Array, dtype: DType | None = None
) -> Array:
    dtype = dtype or x.dtype

    def correlate(x: Array, grad: Array) -> Array:
        grads = _at_points(_RESULT, tiles(sliding.counts), (0, 0), grad, dtype)
        return product("pto,ptc->poc", grads, _input_at_points(sliding, x, dtype), dtype)

    most = _chunk_size(len(x), sliding.counts, max(x.shape[-1], grad.shape[-1]))
    evaluated = stored(sum_chunks(correlate, most, x, grad))
    result: Array = stored(jnp.matmul(_WEIGHT.T.astype(x.dtype), lax.collapse(evaluated, 1)))
    return result.reshape(3, 3, *evaluated.shape[1:]).swapaxes(2, 3)


def _weight_at_points(weight: Array, dtype: DType) -> Array:
    """As ``(points, O, C)``, the order nearest to that of the caller's weight."""
    elements = stored(weight.swapaxes(2, 3).reshape(9, -1))
    evaluated = jnp.matmul(_WEIGHT.astype(weight.dtype), elements).astype(dtype)
    return stored(evaluated.reshape(_POINTS**2, weight.shape[3], weight.shape[2]))


def _input_at_points(sliding: Sliding, x: Array, dtype: DType) -> Array:
    return _at_points(_INPUT, tiles(sliding.counts), sliding.before, x, dtype)


def _at_points(
    matrix: Matrix, counts: Shape, before: Sequence[int], x: Array, dtype: DType
) -> Array:
    """Applies ``matrix`` along both axes of every tile, giving ``(points, tiles, channels)``."""
    size = matrix.shape[1]

    def parts(x: Array, axis: int, count: int) -> list[Array]:
        span = (count - 1) * TILE + 1
        return [lax.slice_in_dim(x, i, i + span, TILE, axis) for i in range(size)]

    x = stored(Sliding(counts, (size, size), (TILE, TILE), (1, 1), tuple(before)).padded(x))
    # The first pass keeps a tile's points together, so that it reads each row from memory once.
    rows = jnp.moveaxis(stored(_combine(matrix, parts(x, 1, counts[0]), 2)), 2, 0)
    points = stored(_combine(matrix, parts(rows, 3, counts[1]), 1).astype(dtype))
    return points.reshape(_POINTS**2, -1, x.shape[-1])


def _overlap(points: Array, axis: int) -> Array:
    """The transpose of evaluating the input, from the first axis and the tiles along ``axis``.

    Of a tile's six positions, the first falls into the tile before and the last into the next one.
    Each of those two depends on one point alone.
    """
    count = points.shape[axis]
    # XLA fuses a gather only if every element of it is read once, so the inner positions take one.
    sources, neighbours = (
        np.array([_POINTS - 1, 0, 0, 0]),
        np.arange(count)[:, None] + [-1, 0, 0, 1],
    )
    factors = np.array([_INPUT[-1, -1], 0, 0, _INPUT[0, 0]]) * (neighbours % (count + 1) < count)
    indices = np.stack(np.broadcast_arrays(sources, neighbours.clip(0, count - 1)), -1)
    kept = tuple(each for each in range(points.ndim) if each not in (axis - 1, axis))
    sizes = [1 if each in (0, axis) else size for each, size in enumerate(points.shape)]
    axes = lax.GatherDimensionNumbers(kept, (0, axis), (0, axis))
    edges = lax.gather(points, indices.astype(np.int32), axes, sizes, mode="promise_in_bounds")
    factors = factors.astype(points.dtype).reshape(count, TILE, *[1] * (points.ndim - axis - 1))
    return _combine(_INPUT.T[1:-1], list(points), axis) + jnp.multiply(edges, factors)


def _combine(matrix: Matrix, parts: Sequence[Array], axis: int) -> Array:
    """The parts' linear combinations, one for each row of ``matrix``, along a new axis."""
    shape = (-1, *[1] * (parts[0].ndim - axis))
    terms = zip(parts, matrix.T.astype(parts[0].dtype), strict=True)
    scaled: list[Array] = [jnp.expand_dims(part, axis) * c.reshape(shape) for part, c in terms]
    return reduce(lax.add, scaled)
