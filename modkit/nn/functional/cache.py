"""The keys and values of earlier tokens, kept so that decoding computes each token once."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from modkit.core.state.cells import Operand
from modkit.core.state.host_reports import check
from modkit.errors import ArgumentTypeError, IndexRangeError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.functional.attention import attend, broadcastable_mask, scores_shape
from modkit.nn.inputs import check_shape, floating


@dataclass(frozen=True, eq=False)
class KVCache:
    """One attention layer's keys and values: an immutable pytree, passed in and returned.

    Its arrays have room for ``capacity`` tokens from the start and its length is an array too, so
    one compiled call serves every step.
    """

    keys: Array
    """``(batch, heads, capacity, head_dim)``."""
    values: Array
    length: Array
    """How many tokens it holds, as an int32 scalar."""

    @staticmethod
    def empty(
        batch_size: int | None,
        num_heads: int,
        capacity: int,
        head_dim: int,
        dtype: DTypeLike = jnp.float32,
        *,
        value_dim: int | None = None,
    ) -> "KVCache":
        """A cache that holds nothing yet. A ``batch_size`` of None is for unbatched input."""
        value_dim = head_dim if value_dim is None else value_dim
        if batch_size is not None:
            check_int("batch_size", batch_size, op="KVCache")
        check_int("num_heads", num_heads, op="KVCache")
        check_int("capacity", capacity, op="KVCache")
        check_int("head_dim", head_dim, op="KVCache")
        check_int("value_dim", value_dim, op="KVCache")
        if not jnp.issubdtype(dtype, jnp.floating):
            raise ArgumentTypeError(
                f"needs a floating-point dtype, got {jnp.dtype(dtype)}", op="KVCache"
            )
        slots = (num_heads, capacity) if batch_size is None else (batch_size, num_heads, capacity)
        return KVCache(
            jnp.zeros((*slots, head_dim), dtype),
            jnp.zeros((*slots, value_dim), dtype),
            jnp.zeros((), jnp.int32),
        )

    @property
    def capacity(self) -> int:
        """How many tokens it has room for in all."""
        return self.keys.shape[-2]

    def positions(self, count: int) -> Array:
        """The positions of the next ``count`` tokens, for position and rotary embeddings."""
        return self.length + jnp.arange(count, dtype=jnp.int32)

    def causal_mask(self, count: int) -> Array:
        """``(count, capacity)``: true for the slots that each of the next tokens may attend to."""
        return jnp.arange(self.capacity) <= self.positions(count)[:, None]

    def append(self, key: Operand, value: Operand) -> "KVCache":
        """A cache with these ``(batch, heads, tokens, head_dim)`` arrays added, in its own dtype.

        Raises ``IndexRangeError`` if they do not fit. Under a bare ``jax.jit``, which cannot
        raise, they are stored as NaN.
        """
        op = "KVCache"
        key, value = floating(key, "key", op=op), floating(value, "value", op=op)
        if key.ndim != self.keys.ndim:
            raise ShapeError(f"of shape {self.keys.shape} cannot hold keys {key.shape}", op=op)
        count = key.shape[-2]
        leading = (*self.keys.shape[:-2], count)
        check_shape("keys", key, (*leading, self.keys.shape[-1]), op=op)
        check_shape("values", value, (*leading, self.values.shape[-1]), op=op)
        overflow = IndexRangeError(
            f"the key-value cache overflows: {count} more would pass its capacity of "
            f"{self.capacity} tokens"
        )
        if count > self.capacity:
            raise overflow
        fits = self.length + count <= self.capacity
        check(fits, overflow)

        def write(stored: Array, new: Array) -> Array:
            # An update past the end is moved back over earlier tokens, with no error from JAX.
            new = jnp.where(fits, new, jnp.nan).astype(stored.dtype)
            return jax.lax.dynamic_update_slice_in_dim(stored, new, self.length, stored.ndim - 2)

        return KVCache(write(self.keys, key), write(self.values, value), self.length + count)


jax.tree_util.register_dataclass(KVCache)


def cached_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    cache: KVCache,
    attn_mask: Operand | None = None,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Array, KVCache]:
    """Causal attention of new tokens to those in ``cache`` and to themselves; and the new cache.

    The arguments are those of :func:`scaled_dot_product_attention`, for the new tokens only.
    ``attn_mask``, which can hide a prompt's padding, broadcasts to ``(..., tokens, capacity)``.
    """
    op = "cached_attention"
    query, key = floating(query, "query", op=op), floating(key, "key", op=op)
    value = floating(value, "value", op=op)
    shape = scores_shape(query, key, value, enable_gqa, op=op)
    if shape[-2] != shape[-1]:
        raise ShapeError(
            f"takes one key for each query, got query {query.shape} and key {key.shape}", op=op
        )
    masks = [cache.causal_mask(shape[-1])]
    if attn_mask is not None:
        masks.append(broadcastable_mask(attn_mask, (*shape[:-1], cache.capacity), op=op))
    cache = cache.append(key, value)
    output, _ = attend(query, cache.keys, cache.values, masks, 0.0, scale, enable_gqa, op=op)
    output = jnp.reshape(output, (*shape[:-1], value.shape[-1]))
    return output.astype(jnp.result_type(query, key, value)), cache
