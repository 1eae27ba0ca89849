"""Attention of one block of queries to all the keys that it may see, and its backward pass.

Arrays are ``(batch, heads, time, width)``. No step of the softmax selects between two arrays, so
XLA can hand it to its matrix library along with the products, to be worked through in cache. The
descriptor's ``dtype`` is here the one that they multiply in.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import broadcasting, stored
from modkit.kernels.cpu.bfloat16 import kept_in
from modkit.kernels.dispatching.operation import widened
from modkit.kernels.ops.attention import Attention
from modkit.kernels.ops.dropout import drop, kept, positions
from modkit.kernels.ops.product import product


class Operands(NamedTuple):
    """The queries are scaled already, and keys and values have as many heads as they do."""

    query: Array
    key: Array
    value: Array
    masks: tuple[Array, ...]


class Weights(NamedTuple):
    """A softmax that is not yet divided by each row's total: the result is narrower to divide."""

    powers: Array
    dropped: Array
    """The powers after dropout."""
    total: Array


Corner = tuple[Array | int, Array | int, Array | int]
"""The example, head and query at which a block starts."""


@broadcasting()
def weigh(op: Attention, block: Operands, corner: Corner, words: Array | None) -> Weights:
    """The softmax of the masked scores."""
    scores = _by_rows(op, block.query, block.key)
    masks = block.masks
    if op.causal:
        queries, keys = scores.shape[2:]
        masks = (*masks, jnp.arange(keys) <= corner[2] + jnp.arange(queries)[:, None])
    for mask in masks:
        if mask.dtype == jnp.bool_:
            # Unless it is stored first, XLA writes the ceiling out for every example and head.
            ceiling = stored(jnp.where(mask, jnp.inf, -jnp.inf).astype(scores.dtype))
            scores = jnp.minimum(scores, ceiling)
        else:
            scores = scores + mask
    # The lower bounds on the peak and the total act only on a row of −inf, and make it zeros.
    peak = lax.reduce(lax.stop_gradient(scores), np.finfo(scores.dtype).min, lax.max, [3])
    powers = kept_in(jnp.exp(scores - peak[..., None]), op.dtype)
    total = jnp.maximum(_row_sums(powers), 0.5)
    if words is None:
        return Weights(powers, powers, total)
    places = positions(powers.shape, (1, 1, *op.scores_shape)[-4:], (*corner, 0))
    keep = kept(words, places, op.dropout)
    return Weights(powers, kept_in(drop(widened(powers), keep, op.dropout), op.dtype), total)


def mix(op: Attention, weights: Weights, value: Array) -> Array:
    """The block's result."""
    return _product(op, weights.dropped, value) / weights.total


def gradients(
    op: Attention, block: Operands, weights: Weights, result: Array, grad: Array
) -> Operands:
    """The gradients of the block's operands, given its result's. A boolean mask's is None."""
    grad = grad / weights.total
    # A softmax's gradient subtracts a weighted mean over the keys. The result holds that sum.
    mean = stored((grad * result).sum(-1, keepdims=True))
    of_weights = _by_rows(op, grad, block.value)
    scores = widened(weights.dropped) * of_weights - widened(weights.powers) * mean
    masks = [None if mask.dtype == jnp.bool_ else _summed_to(mask, scores) for mask in block.masks]
    key, value = _by_columns(op, scores, block.query), _by_columns(op, weights.dropped, grad)
    return Operands(_product(op, scores, block.key), key, value, tuple(masks))  # type: ignore[arg-type]


def _product(op: Attention, left: Array, right: Array) -> Array:
    return product("bhls,bhse->bhle", left, right, op.dtype)


def _by_rows(op: Attention, left: Array, right: Array) -> Array:
    """``left @ right.T``."""
    return product("bhle,bhse->bhls", left, right, op.dtype)


def _by_columns(op: Attention, wide: Array, narrow: Array) -> Array:
    """``wide.T @ narrow``, with the narrow one as the operand that has to be transposed."""
    return stored(product("bhle,bhls->bhes", narrow, wide, op.dtype)).swapaxes(2, 3)


def _row_sums(powers: Array) -> Array:
    if powers.dtype != jnp.bfloat16:
        return powers.sum(3, keepdims=True)
    # XLA would store a widened copy to reduce it.
    return product("bhls,es->bhle", powers, jnp.ones((2, powers.shape[3]), powers.dtype))[..., :1]


def _summed_to(mask: Array, scores: Array) -> Array:
    return scores.sum([axis for axis in range(4) if mask.shape[axis] == 1], keepdims=True)
