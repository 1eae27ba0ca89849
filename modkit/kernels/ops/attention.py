"""Scaled dot-product attention."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.operation import DType, Operation, Shape, working_dtype
from modkit.kernels.ops.dropout import drop, kept, positions, words_of
from modkit.kernels.ops.product import operand_dtype


@dataclass(frozen=True)
class Attention(Operation):
    """``softmax(query @ key.T * scale + masks) @ value``, with the softmax in at least float32.

    The operands are ``query``, ``key``, ``value``, a tuple of masks, and a random key or None.
    Leading axes broadcast. A boolean mask is true where a query may attend, and a floating-point
    one is added to the scores. A query that may see no key gives zeros.
    """

    query_shape: Shape
    """``(..., L, E)``."""
    key_shape: Shape
    """``(..., S, E)``."""
    value_shape: Shape
    """``(..., S, Ev)``."""
    dtype: DType
    """Of the result. No operand but a mask is wider."""
    scale: float = 1.0
    causal: bool = False
    """Whether query ``i`` sees only keys 0 to ``i``."""
    mask_shapes: tuple[Shape, ...] = ()
    dropout: float = 0.0
    """The share of the weights that is dropped."""
    grouped: bool = False
    """Whether each head (axis −3) of the keys and values serves a run of query heads."""

    @property
    def scores_shape(self) -> Shape:
        """``(..., L, S)``."""
        rank = 3 if self.grouped else 2
        query, key, value = self.query_shape, self.key_shape, self.value_shape
        batch = jnp.broadcast_shapes(query[:-rank], key[:-rank], value[:-rank])
        return (*batch, *query[-rank:-1], key[-2])

    @property
    def out_shape(self) -> Shape:
        return (*self.scores_shape[:-1], self.value_shape[-1])

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    def reference(
        self, query: Array, key: Array, value: Array, masks: tuple[Array, ...], rng: Array | None
    ) -> Array:
        weights = _weights(self, query, key, masks, rng)
        return _product(weights, value, self.grouped).astype(self.dtype)

    def with_four_axes(self, query: Array, key: Array, value: Array) -> list[Array]:
        """Each as ``(batch, heads, time, width)``. Grouped keys and values keep their heads."""
        leading = self.scores_shape[:-2]
        shapes = [
            (*leading[:-1], *x.shape[-3:]) if self.grouped else (*leading, *x.shape[-2:])
            for x in (query, key, value)
        ]
        return [
            jnp.broadcast_to(x, shape).reshape(math.prod(shape[:-3]), *(1, *shape)[-3:])
            for x, shape in zip((query, key, value), shapes, strict=True)
        ]


@dataclass(frozen=True)
class AttentionWeights(Operation):
    """The weights that an `Attention` gives its values, after dropout. It takes no ``value``."""

    attention: Attention

    @property
    def out_shape(self) -> Shape:
        return self.attention.scores_shape

    @property
    def out_dtype(self) -> DType:
        return self.attention.dtype

    def reference(
        self, query: Array, key: Array, masks: tuple[Array, ...], rng: Array | None
    ) -> Array:
        return jnp.broadcast_to(_weights(self.attention, query, key, masks, rng), self.out_shape)


def _weights(
    op: Attention, query: Array, key: Array, masks: tuple[Array, ...], rng: Array | None
) -> Array:
    # Scaling the scores would fuse with the softmax's subtraction and skip a rounding. A huge score
    # less itself is then far from 0, and the row NaN.
    scaled = query.astype(working_dtype(op.dtype)) * op.scale
    scores = _product(scaled.astype(op.dtype), jnp.swapaxes(key, -1, -2), op.grouped)
    if op.causal:
        masks = (*masks, jnp.tri(scores.shape[-2], scores.shape[-1], dtype=bool))
    for mask in masks:
        scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == jnp.bool_ else scores + mask
    weights = _softmax_or_zeros(scores)
    if rng is not None:
        keep = kept(words_of(rng), positions(op.scores_shape), op.dropout)
        weights = drop(weights, keep, op.dropout)
    return weights.astype(op.dtype)


def _product(left: Array, right: Array, grouped: bool) -> Array:
    """``left @ right`` in float32 or wider; if ``grouped``, ``right`` has fewer heads."""
    dtype = operand_dtype(jnp.result_type(left, right))
    left, right, wide = left.astype(dtype), right.astype(dtype), working_dtype(dtype)
    if not grouped:
        return jnp.matmul(left, right, preferred_element_type=wide)
    # A group's heads become extra rows, so that keys and values are never copied.
    heads, rows, width = left.shape[-3:]
    groups = right.shape[-3]
    folded = left.reshape((*left.shape[:-3], groups, heads // groups * rows, width))
    product = jnp.matmul(folded, right, preferred_element_type=wide)
    return product.reshape((*product.shape[:-3], heads, rows, product.shape[-1]))


def _softmax_or_zeros(scores: Array) -> Array:
    """Softmax, but a row of −inf gives zeros, with no NaN in it or in any derivative."""
    peak = jnp.max(lax.stop_gradient(scores), axis=-1, keepdims=True, initial=-jnp.inf)
    empty = peak == -jnp.inf
    powers = jnp.exp(scores - jnp.where(empty, 0, peak))
    return powers / jnp.where(empty, 1, jnp.sum(powers, axis=-1, keepdims=True))
