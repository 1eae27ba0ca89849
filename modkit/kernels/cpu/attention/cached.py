"""Attention to a key-value cache, a block of slots at a time, up to the last one that is filled."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.cache import CachedAttention, visible

_BLOCK = 128

Running = tuple[Array, Array, Array]
"""A softmax so far: the largest score, the sum of the powers, and the values that they weigh."""


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run(
    op: CachedAttention,
    query: Array,
    keys: Array,
    values: Array,
    masks: tuple[Array, ...],
    start: Array,
) -> Array:
    (batch, heads, count, _), (_, groups, capacity, _) = query.shape, keys.shape
    wide = jnp.promote_types(op.out_dtype, jnp.float32)
    # A group's heads become extra rows, so that keys and values are not repeated.
    rows = (query.astype(wide) * op.attention.scale).reshape(batch, groups, -1, query.shape[-1])

    def add_block(index: Array, running: Running) -> Running:
        first = jnp.minimum(index * _BLOCK, capacity - _BLOCK)
        block = partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=_BLOCK)
        # Tied to the index, or XLA would widen the whole of a bfloat16 cache before the loop.
        _, all_keys, all_values = lax.optimization_barrier((index, keys, values))
        slots = first + jnp.arange(_BLOCK)
        # The last block may overlap the one before it.
        seen = visible(jnp.where(slots < index * _BLOCK, capacity + count, slots), start, count)
        scores = rows @ block(all_keys, axis=2).astype(wide).mT
        scores = scores.reshape(batch, heads, count, _BLOCK)
        for mask in masks:
            part = block(mask, axis=-1) if mask.shape[-1:] == (capacity,) else mask
            if mask.dtype == jnp.bool_:
                scores = jnp.where(part, scores, -jnp.inf)
            else:
                scores = scores + jnp.broadcast_to(part.astype(wide), scores.shape)
        scores = jnp.where(seen, scores, -jnp.inf).reshape(batch, groups, -1, _BLOCK)
        filled = jnp.where(seen[..., -1:, :].mT, block(all_values, axis=2).astype(wide), 0)
        peak, total, mixed = running
        higher = jnp.maximum(peak, scores.max(-1, keepdims=True))
        powers, decay = jnp.exp(scores - higher), jnp.exp(peak - higher)
        total = total * decay + powers.sum(-1, keepdims=True)
        return higher, total, mixed * decay + powers @ filled

    zeros = jnp.zeros((*rows.shape[:-1], 1), wide)
    mixed = jnp.zeros((*rows.shape[:-1], values.shape[-1]), wide)
    blocks = -(-jnp.minimum(start.max() + count, capacity) // _BLOCK)
    # From a finite peak, a query that sees no key gets powers of 0, and so gives zeros.
    _, total, mixed = lax.fori_loop(
        0, blocks, add_block, (zeros + np.finfo(wide).min, zeros, mixed)
    )
    result: Array = mixed / jnp.where(total == 0, 1, total)
    return result.reshape(op.out_shape).astype(op.out_dtype)


@_run.defjvp
def _tangent(op: CachedAttention, primals: Any, tangents: Any) -> Any:
    """The reference's: JAX cannot run a loop of unknown length backwards."""
    return jax.jvp(op.reference, primals, tangents)


def _refuse(op: CachedAttention, attrs: Attributes, hint: ForwardChoice) -> str | None:
    query, keys = op.attention.query_shape, op.attention.key_shape
    if reason := why_not_shapes(query, keys):
        return reason
    alike = len(query) == len(keys) == 4 and query[0] == keys[0] and query[1] % keys[1] == 0
    if not alike or op.attention.value_shape[:-1] != keys[:-1]:
        return "takes a batch of queries with a row of the cache each"
    return None if keys[2] > _BLOCK else f"is faster above a capacity of {_BLOCK}, got {keys[2]}"


IMPLEMENTATIONS: list[Implementation[Any]] = [
    Implementation("filled", CachedAttention, _run, _refuse, "cpu")
]
