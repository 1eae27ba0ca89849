"""Scaled dot-product attention, which every attention layer ends in."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.core.state.random import next_key
from modkit.errors import ShapeError
from modkit.nn.arguments import check_number
from modkit.nn.functional.dropouts import dropout_rate
from modkit.nn.inputs import floating, widened


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    training: bool | None = None,
) -> Array:
    """``softmax(query @ key.T * scale + mask) @ value``; ``scale`` defaults to ``1 / sqrt(E)``.

    From ``(..., L, E)``, ``(..., S, E)`` and ``(..., S, Ev)`` to ``(..., L, Ev)``. ``attn_mask``
    broadcasts to ``(..., L, S)``: a boolean one is true where a query **may** attend, and a
    floating-point one is added to the scores. ``is_causal`` lets query ``i`` see keys 0 to ``i``,
    on top of any mask. A query that may see no key gives zeros. With ``enable_gqa``, each head of
    the keys and values (axis −3) serves a run of query heads.

    ``dropout_p`` applies unless ``training`` is false. If ``training`` is left out while the
    calling module is in evaluation mode, a rate above 0 raises ``ArgumentError``.
    """
    op = "scaled_dot_product_attention"
    query, key = floating(query, "query", op=op), floating(key, "key", op=op)
    value = floating(value, "value", op=op)
    shape = scores_shape(query, key, value, enable_gqa, op=op)
    masks = [] if attn_mask is None else [broadcastable_mask(attn_mask, shape, op=op)]
    rate = dropout_rate(dropout_p, training, "dropout_p", op=op)
    return attend(query, key, value, masks, rate, scale, enable_gqa, is_causal=is_causal, op=op)[0]


def scores_shape(
    query: Array, key: Array, value: Array, grouped: bool, *, op: str
) -> tuple[int, ...]:
    """``(..., L, S)``, if these three fit together."""
    got = f"got query {query.shape}, key {key.shape} and value {value.shape}"
    rank = 3 if grouped else 2
    if query.ndim < rank or key.ndim < rank or value.ndim < rank:
        raise ShapeError(f"takes at least {rank} axes, {got}", op=op)
    if query.shape[-1] != key.shape[-1]:
        raise ShapeError(f"takes queries and keys of one width, {got}", op=op)
    if key.shape[-2] != value.shape[-2]:
        raise ShapeError(f"takes one value for each key, {got}", op=op)
    if grouped:
        for heads in (key.shape[-3], value.shape[-3]):
            if heads == 0 or query.shape[-3] % heads:
                raise ShapeError(f"needs query heads that split evenly into groups, {got}", op=op)
    batch = query.shape[:-rank]
    for other in (key.shape[:-rank], value.shape[:-rank]):
        for mine, theirs in zip(batch[::-1], other[::-1], strict=False):
            if mine != theirs and mine != 1 and theirs != 1:
                hint = "" if grouped else " (fewer key heads need enable_gqa=True)"
                raise ShapeError(f"takes leading axes that broadcast{hint}, {got}", op=op)
        batch = jnp.broadcast_shapes(batch, other)
    return (*batch, *query.shape[-rank:-1], key.shape[-2])


def read_mask(mask: Operand, name: str, *, op: str) -> Array:
    """``mask`` as an array. Integers are refused: 0 and 1 could be meant in three ways."""
    array = as_array(mask)
    if array.dtype != jnp.bool_ and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ShapeError(
            f"takes a boolean or floating-point {name}, got {array.dtype}. If 1 marks a token, "
            "pass mask == 1 to scaled_dot_product_attention, but mask == 0 to a layer",
            op=op,
        )
    return array


def broadcastable_mask(mask: Operand, shape: tuple[int, ...], *, op: str) -> Array:
    """``mask`` as an array, refused unless it broadcasts to ``shape``."""
    array = read_mask(mask, "attn_mask", op=op)
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(size != 1 and size != full for size, full in pairs):
        raise ShapeError(f"takes an attn_mask that broadcasts to {shape}, got {array.shape}", op=op)
    return array


def attend(
    query: Array,
    key: Array,
    value: Array,
    masks: Sequence[Array],
    dropout_p: float,
    scale: float | None = None,
    grouped: bool = False,
    *,
    is_causal: bool = False,
    need_weights: bool = False,
    op: str,
) -> tuple[Array, Array | None]:
    """The output, and the weights if needed, for arrays and masks that are known to fit."""
    descriptor, query = describe(
        query, key, value, masks, scale, grouped, dropout_p, is_causal, op=op
    )
    rng = next_key() if dropout_p else None
    output: Array = kernels.dispatch(descriptor, query, key, value, tuple(masks), rng)
    if not need_weights:
        return output, None
    # Weights are the default and are mostly ignored. Computed apart, they are then compiled away.
    return output, kernels.dispatch(
        kernels.AttentionWeights(descriptor), query, key, tuple(masks), rng
    )


def describe(
    query: Array,
    key: Array,
    value: Array,
    masks: Sequence[Array],
    scale: float | None,
    grouped: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    op: str,
) -> tuple[kernels.Attention, Array]:
    """The kernel's descriptor, and the query to give it, which has a traced scale folded in."""
    check_number("dropout_p", dropout_p, 0, 1, op=op)
    dtype = jnp.result_type(query, key, value)
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    elif jnp.ndim(scale) != 0:
        raise ShapeError(f"takes one number as its scale, got shape {jnp.shape(scale)}", op=op)
    elif not isinstance(scale, (int, float)):  # it may be traced, and a descriptor is static
        query, scale = (widened(query) * scale).astype(dtype), 1.0
    descriptor = kernels.Attention(
        query.shape,
        key.shape,
        value.shape,
        dtype,
        float(scale),
        bool(is_causal),
        tuple(mask.shape for mask in masks),
        float(dropout_p),
        bool(grouped),
    )
    return descriptor, query
