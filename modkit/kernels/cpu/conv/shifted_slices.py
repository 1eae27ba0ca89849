"""Convolutions that sum over few channels, as one fused loop of products of shifted slices."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import VECTOR, stored
from modkit.kernels.cpu.conv import channels_last
from modkit.kernels.dispatching.operation import Shape
from modkit.kernels.ops.sliding import Sliding
from modkit.kernels.ops.windows import pad_axes

_UNROLLED = 16


def forward(sliding: Sliding, x: Array, weight: Array) -> Array:
    width, outputs = weight.shape[-2:]
    x, rows = _operands(sliding.padded(x), weight)
    sliding = replace(sliding, before=(0,) * len(sliding.before))
    if width == x.shape[-1]:
        taps = sliding.taps(x)
        columns = [lax.index_in_dim(tap, i, -1) for tap in taps for i in range(width)]
        # The oldest compiler vectorises the loop over the outputs only if it has no remainder.
        spare = -outputs % VECTOR if outputs > VECTOR // 2 else 0
        return _weighted_sum(columns, list(jnp.pad(rows, [(0, 0), (0, spare)])))[..., :outputs]
    if width == VECTOR and outputs == x.shape[-1]:  # each input is broadcast to its group's vector
        taps = [tap.reshape(*tap.shape[:-1], -1, width) for tap in sliding.taps(x)]
        columns = [lax.index_in_dim(tap, i, -1) for tap in taps for i in range(width)]
        return lax.collapse(_weighted_sum(columns, list(rows.reshape(len(rows), -1, width))), -2)
    # A group's i-th input is copied to line up with its outputs, so that the loop vectorises.
    inputs = [lax.slice_in_dim(x, i, None, width, -1) for i in range(width)]
    lined_up = [jnp.repeat(each, outputs // each.shape[-1], -1) for each in inputs]
    by_input = [sliding.taps(each, store=width > 1 or outputs > x.shape[-1]) for each in lined_up]
    return _weighted_sum([tap for taps in zip(*by_input, strict=True) for tap in taps], list(rows))


def transpose(sliding: Sliding, groups: int, sizes: Shape, grad: Array, weight: Array) -> Array:
    if weight.shape[-2:] != (1, groups):
        return channels_last.transpose_by_phase(forward, sliding, groups, sizes, grad, weight)
    rows = stored(lax.collapse(weight, 0, -1))

    def share(elements: np.ndarray[Any, Any], grad: Array) -> Array:
        if elements.size == 1:
            return grad * rows[elements.item()]
        factors = rows.at[elements[..., 0].clip(0)].get(mode="promise_in_bounds")
        terms = grad * factors
        return terms if elements.min() >= 0 else jnp.where(elements >= 0, terms, 0)

    return stored(sliding.spread(sizes, share, grad))


def depthwise_weight_grad(sliding: Sliding, groups: int, x: Array, grad: Array) -> Array:
    """Sums a block of results for every element of the window, in one loop that reads ``x`` once.

    XLA would copy every tap out to reduce it, and only a gather can make the tap a loop's index.
    """
    block, channels = _block(sliding.counts), grad.shape[-1]
    counts = tuple(math.ceil(m / b) * b for m, b in zip(sliding.counts, block, strict=True))
    grad = pad_axes(grad, 1, tuple((0, c - m) for c, m in zip(counts, sliding.counts, strict=True)))
    if channels > groups:  # otherwise the padded input is the forward pass's
        x = jnp.repeat(x, channels // groups, -1)
    x = stored(replace(sliding, counts=counts).padded(x))
    steps = tuple(np.multiply(block, sliding.stride))
    blocks = replace(sliding, counts=tuple(np.floor_divide(counts, block)), stride=steps)
    places = blocks.places(x.shape[1:-1])[..., None]
    within = replace(sliding, counts=block).places(x.shape[1:-1])[:, 0].tolist()
    flat = lax.collapse(x, 1, -1)
    axes = lax.GatherDimensionNumbers((0, 3), (1,), (1,))
    taps = [
        lax.gather(flat[:, start:], places, axes, (len(x), 1, channels), mode="promise_in_bounds")
        for start in within
    ]
    grads = [
        lax.slice(grad, (0, *start, 0), grad.shape, (1, *block, 1)).reshape(len(x), -1, 1, channels)
        for start in itertools.product(*map(range, block))
    ]
    return _weighted_sum(taps, grads).sum((0, 1)).reshape(*sliding.window, 1, channels)


def partial_sums(sliding: Sliding) -> int:
    """How many numbers `depthwise_weight_grad` stores for each example and channel."""
    sides = zip(sliding.counts, _block(sliding.counts), strict=True)
    return sliding.area * math.prod(math.ceil(count / side) for count, side in sides)


def _block(counts: Shape) -> Shape:
    """At most `_UNROLLED` results, with sides that divide ``counts`` where they can."""
    sides: list[int] = []
    for count in reversed(counts):
        most = _UNROLLED // math.prod(sides)
        exact = (side for side in range(most, most // 3, -1) if count % side == 0)
        sides.insert(0, next(exact, math.ceil(count / math.ceil(count / most))))
    return tuple(sides)


def _operands(x: Array, weight: Array) -> tuple[Array, Array]:
    """Both stored, or XLA would read the caller's weight at a stride in the innermost loop.

    Tying the weight to ``x`` keeps it one array, where a holder would prepare each row apart.
    """
    return stored((stored(x), lax.collapse(weight, 0, -1)))


def _weighted_sum(terms: Sequence[Array], weights: Sequence[Array]) -> Array:
    return stored(reduce(lax.add, (a * b for a, b in zip(terms, weights, strict=True))))
