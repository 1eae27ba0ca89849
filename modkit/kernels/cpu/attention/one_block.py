"""Attention of one block of queries to all the keys that it may see, and its backward pass.

Arrays are ``(batch, heads, time, width)``. No step of the softmax selects between two arrays, so
XLA can hand it to its matrix library along with the products, to be worked through in cache.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored
from modkit.kernels.ops.attention import Attention
from modkit.kernels.ops.dropout import drop, kept, positions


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


def weigh(op: Attention, block: Operands, corner: Corner, words: Array | None) -> Weights:
    """The softmax of the masked scores."""
    scores = _by_rows(block.query, block.key)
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
    powers = jnp.exp(scores - peak[..., None])
    total = jnp.maximum(powers.sum(3, keepdims=True), 0.5)
    if words is None:
        return Weights(powers, powers, total)
    places = positions(powers.shape, (1, 1, *op.scores_shape)[-4:], (*corner, 0))
    keep = kept(words, places, op.dropout)
    return Weights(powers, drop(powers, keep, op.dropout), total)


def mix(weights: Weights, value: Array) -> Array:
    """The block's result."""
    return _product(weights.dropped, value) / weights.total


def gradients(block: Operands, weights: Weights, result: Array, grad: Array) -> Operands:
    """Those of the block's operands, given that of its result. A boolean mask's is None."""
    grad = grad / weights.total
    # A softmax's gradient subtracts a weighted mean over the keys. The result holds that sum.
    mean = stored((grad * result).sum(-1, keepdims=True))
    scores = weights.dropped * _by_rows(grad, block.value) - weights.powers * mean
    masks = [None if mask.dtype == jnp.bool_ else _summed_to(mask, scores) for mask in block.masks]
    key, value = _by_columns(scores, block.query), _by_columns(weights.dropped, grad)
    return Operands(_product(scores, block.key), key, value, tuple(masks))  # type: ignore[arg-type]


def _product(left: Array, right: Array) -> Array:
    return jnp.einsum("bhls,bhse->bhle", left, right)


def _by_rows(left: Array, right: Array) -> Array:
    """``left @ right.T``."""
    return jnp.einsum("bhle,bhse->bhls", left, right)


def _by_columns(wide: Array, narrow: Array) -> Array:
    """``wide.T @ narrow``, with the narrow one as the operand that has to be transposed."""
    return stored(jnp.einsum("bhle,bhls->bhes", narrow, wide)).swapaxes(2, 3)


def _summed_to(mask: Array, scores: Array) -> Array:
    return scores.sum([axis for axis in range(4) if mask.shape[axis] == 1], keepdims=True)
