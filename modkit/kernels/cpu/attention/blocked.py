"""Attention in bands of queries, each of which skips the keys that causality hides from it.

Short sequences keep their weights for the backward pass. Long ones go through each band a block at
a time, and compute the weights again.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored
from modkit.kernels.cpu.attention.one_block import Corner, Operands, Weights, gradients, mix, weigh
from modkit.kernels.cpu.bfloat16 import is_native, product_dtype, rounded
from modkit.kernels.dispatching.attributes import Attributes, derivatives
from modkit.kernels.dispatching.operation import why_not_shapes, working_dtype
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.attention import Attention
from modkit.kernels.ops.dropout import words_of
from modkit.kernels.ops.product import operand_dtype

_SHORT = 512
"""Up to this length the weights are no larger than a layer's other activations."""
_FEWEST_KEYS = 16
_WORTH_A_COPY = 32
_MOST_BANDS = 4
"""Each band is compiled by itself."""
_LEAST_BAND = 128
_BLOCK_SCORES = 1 << 20
_FEWEST_BLOCKS = 32
_LEAST_BLOCK = 128

Formulation: TypeAlias = Callable[[Attention, Operands, Array | None], Array]
Box: TypeAlias = tuple[list[Array | int], list[int]]
"""The starts and sizes of a slice."""


class Window(NamedTuple):
    """A box of the scores that starts at the first key."""

    corner: Corner
    sizes: tuple[int, int, int, int]

    def of_queries(self, x: Array) -> Box:
        return [*self.corner, 0], [*self.sizes[:3], x.shape[3]]

    def of_keys(self, x: Array) -> Box:
        return [*self.corner[:2], 0, 0], [*self.sizes[:2], self.sizes[3], x.shape[3]]

    def of_mask(self, x: Array) -> Box:
        starts = [0 if n == 1 else at for n, at in zip(x.shape, (*self.corner, 0), strict=True)]
        return starts, list(map(min, x.shape, self.sizes))


View: TypeAlias = Callable[[Window, Array], Box]


def _views(operands: Operands) -> Any:
    """For each operand, the method of `Window` that gives its part."""
    masks = tuple(Window.of_mask for _ in operands.masks)
    return Operands(Window.of_queries, Window.of_keys, Window.of_keys, masks)  # type: ignore[arg-type]


def _take(window: Window, view: View, x: Array) -> Array:
    return lax.dynamic_slice(x, *view(window, x), allow_negative_indices=False)


def _cut(window: Window, operands: Operands) -> Operands:
    block: Operands = jax.tree.map(partial(_take, window), _views(operands), operands)
    return block


def _bands(op: Attention, operands: Operands, unit: int) -> list[Window]:
    """Each is a whole number of ``unit`` queries, or less than one."""
    (batch, heads, queries, _), keys = operands.query.shape, operands.key.shape[2]
    units = queries // unit
    count = max(1, min(units, _MOST_BANDS)) if op.causal else 1
    edges = sorted({queries, *(units * index // count * unit for index in range(count + 1))})
    return [
        Window((0, 0, start), (batch, heads, stop - start, min(stop, keys) if op.causal else keys))
        for start, stop in pairwise(edges)
    ]


def _in_bands(op: Attention, operands: Operands, words: Array | None) -> Array:
    queries = operands.query.shape[2]
    # With a backward pass to shorten as well, halving even a single band pays.
    fewest = 2 if queries >= _LEAST_BAND and derivatives() != "none" else 1
    count = max(fewest, min(queries // _LEAST_BAND, _MOST_BANDS)) if op.causal else 1
    bands = _bands(op, operands, -(-queries // count))
    return jnp.concatenate([_band(op, b.corner, _cut(b, operands), words) for b in bands], 2)


def _band_forward(
    op: Attention, corner: Corner, block: Operands, words: Array | None
) -> tuple[Array, tuple[Operands, Weights, Array]]:
    weights = weigh(op, block, corner, words)
    result = mix(op, weights, block.value)
    return result, (block, weights, result)


def _band_backward(
    op: Attention, corner: Corner, saved: tuple[Operands, Weights, Array], grad: Array
) -> tuple[Operands, None]:
    return gradients(op, *saved, grad), None


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _band(op: Attention, corner: Corner, block: Operands, words: Array | None) -> Array:
    return _band_forward(op, corner, block, words)[0]


_band.defvjp(_band_forward, _band_backward)


def _block_scores(op: Attention) -> int:
    """The most scores in a block. Larger blocks are faster, but must stay a small share of all."""
    wanted = min(_BLOCK_SCORES, math.prod(op.scores_shape) // _FEWEST_BLOCKS)
    return max(wanted, _LEAST_BLOCK * op.key_shape[-2])


def _sweep(
    op: Attention, operands: Operands, step: Callable[[Window, Any], Any], state: Any
) -> Any:
    """Passes ``state`` through ``step`` for every block."""

    def run(band: Window, counts: list[int], sizes: Any, index: Array, state: Any) -> Any:
        at = jnp.unravel_index(index, counts)
        corner = tuple(band.corner[axis] + at[axis] * sizes[axis] for axis in range(3))
        return step(Window(corner, sizes), state)

    most = _block_scores(op)
    unit = _LEAST_BLOCK * min(2, most // (_LEAST_BLOCK * op.key_shape[-2]))
    for band in _bands(op, operands, unit):
        batch, heads, queries, keys = band.sizes
        rows = min(unit, queries)
        together = _divisor(heads, most // (rows * keys))
        sizes = (_divisor(batch, most // (together * rows * keys)), together, rows, keys)
        counts = [whole // size for whole, size in zip(band.sizes[:3], sizes, strict=False)]
        state = lax.fori_loop(0, math.prod(counts), partial(run, band, counts, sizes), state)
    return state


def _divisor(count: int, most: int) -> int:
    """The largest divisor of ``count`` up to ``most``."""
    return next((size for size in range(min(count, most), 1, -1) if count % size == 0), 1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_blocks(op: Attention, operands: Operands, words: Array | None) -> Array:
    def step(window: Window, output: Array) -> Array:
        result, _ = _band_forward(op, window.corner, _cut(window, operands), words)
        return lax.dynamic_update_slice(output, result, window.of_queries(output)[0])

    shape = (*operands.query.shape[:3], operands.value.shape[3])
    output: Array = _sweep(op, operands, step, jnp.zeros(shape, operands.query.dtype))
    return output


_Saved: TypeAlias = tuple[Operands, Array | None, Array]


def _blocks_forward(op: Attention, operands: Operands, words: Array | None) -> tuple[Array, _Saved]:
    output = _in_blocks(op, operands, words)
    return output, (operands, words, output)


def _blocks_backward(op: Attention, saved: _Saved, grad: Array) -> tuple[Operands, None]:
    operands, words, output = saved

    def add(window: Window, view: View, total: Array | None, part: Array) -> Array | None:
        if total is None:
            return None
        summed = _take(window, view, total) + part
        return lax.dynamic_update_slice(total, summed, view(window, total)[0])

    def step(window: Window, totals: Operands) -> Any:
        block = _cut(window, operands)
        weights = weigh(op, block, window.corner, words)
        rows = (_take(window, Window.of_queries, each) for each in (output, grad))
        parts = gradients(op, block, weights, *rows)
        return jax.tree.map(partial(add, window), _views(operands), totals, parts)

    zeros = jax.tree.map(lambda x: None if x.dtype == jnp.bool_ else jnp.zeros_like(x), operands)
    return _sweep(op, operands, step, zeros), None


_in_blocks.defvjp(_blocks_forward, _blocks_backward)


def _run(
    formulation: Formulation,
    op: Attention,
    query: Array,
    key: Array,
    value: Array,
    masks: tuple[Array, ...],
    rng: Array | None,
) -> Array:
    dtype, rounding = working_dtype(op.dtype), operand_dtype(op.dtype)
    if not is_native(rounding):
        query, key, value = (rounded(x, rounding) for x in (query, key, value))
    query, key, value = (x.astype(dtype) for x in op.with_four_axes(query, key, value))
    key, value = (jnp.repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    if query.shape[2] == 1 and not is_native(rounding):
        # XLA would update a cache twice: once to return it, and once as this product's operand.
        key, value = stored((key, value))
    masks = tuple(mask if mask.dtype == jnp.bool_ else mask.astype(dtype) for mask in masks)
    operands = Operands(query * op.scale, key, value, tuple(_mask_axes(op, m) for m in masks))
    words = None if rng is None else words_of(rng)
    output = formulation(replace(op, dtype=product_dtype(rounding)), operands, words)
    return output.astype(op.dtype).reshape(op.out_shape)


def _mask_axes(op: Attention, mask: Array) -> Array:
    """With four axes, each of size 1 where it can be."""
    last = (1, 1, 1, *mask.shape)[-3:]
    if math.prod(mask.shape[:-3]) > 1:
        mask = jnp.broadcast_to(mask, (*op.scores_shape[:-3], *last))
    return mask.reshape(-1, *last)


def _refuse(op: Attention, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := why_not_shapes(op.query_shape, op.key_shape, op.value_shape):
        return reason
    *leading, queries, keys = op.scores_shape
    if keys < _FEWEST_KEYS:
        return f"is faster from {_FEWEST_KEYS} keys, got {keys}"
    shared = min(math.prod(op.key_shape[:-2]), math.prod(op.value_shape[:-2])) < math.prod(leading)
    if shared and queries < _WORTH_A_COPY:
        return f"copies keys that heads share, which pays from {_WORTH_A_COPY} queries"
    return None


def _refuse_long(op: Attention, attrs: Attributes, hint: ForwardChoice) -> str | None:
    if reason := _refuse(op, attrs, hint):
        return reason
    if min(op.scores_shape[-2:]) > _SHORT:
        return f"keeps every weight, so takes at most {_SHORT} queries or at most {_SHORT} keys"
    return None


def _scratch(op: Attention, scores: int) -> int:
    """Four arrays of ``scores`` numbers, and a copy of each operand."""
    *batch, queries, keys = op.scores_shape
    widths = op.query_shape[-1] + op.value_shape[-1]
    copies = math.prod(batch) * (queries + keys) * widths
    return (4 * scores + copies) * working_dtype(op.dtype).itemsize


IMPLEMENTATIONS = [
    Implementation(
        "bands",
        Attention,
        partial(_run, _in_bands),
        _refuse_long,
        "cpu",
        "reverse",
        lambda op: _scratch(op, math.prod(op.scores_shape)),
    ),
    Implementation(
        "blocks",
        Attention,
        partial(_run, _in_blocks),
        _refuse,
        "cpu",
        "reverse",
        lambda op: _scratch(op, _block_scores(op)),
    ),
]
