"""The keys and values of earlier tokens, kept so that decoding computes each token once."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from modkit import kernels
from modkit.core.state.cells import Operand
from modkit.core.state.host_reports import check, check_range
from modkit.errors import ArgumentError, ArgumentTypeError, IndexRangeError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.functional.attention import broadcastable_mask, describe, scores_shape
from modkit.nn.inputs import Lengths, check_shape, floating, lengths_of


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
    """How many tokens it holds, in int32: a scalar, or ``(batch,)`` with a count for each row."""

    @staticmethod
    def empty(
        batch_size: int | None,
        num_heads: int,
        capacity: int,
        head_dim: int,
        dtype: DTypeLike = jnp.float32,
        *,
        value_dim: int | None = None,
        per_row: bool = False,
    ) -> "KVCache":
        """A cache that holds nothing yet. A ``batch_size`` of None is for unbatched input.

        Values have ``value_dim`` features, by default ``head_dim``. With ``per_row``, each row has
        its own length from the start; :meth:`crop` can also give it one later.
        """
        value_dim = head_dim if value_dim is None else value_dim
        if batch_size is not None:
            check_int("batch_size", batch_size, op="KVCache")
        elif per_row:
            raise ArgumentError("needs a batch_size to keep a length for each row", op="KVCache")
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
            jnp.zeros(slots[:1] if per_row else (), jnp.int32),
        )

    @property
    def capacity(self) -> int:
        """How many tokens it has room for in all."""
        return self.keys.shape[-2]

    def positions(self, count: int) -> Array:
        """The positions of the next ``count`` tokens, for position and rotary embeddings.

        They are ``(count,)``, or ``(batch, count)`` if each row has its own length.
        """
        steps = jnp.arange(count, dtype=jnp.int32)
        return self.length + steps if self.length.ndim == 0 else self.length[:, None] + steps[None]

    def causal_mask(self, count: int) -> Array:
        """True for the slots that each of the next ``count`` tokens may attend to.

        It is ``(count, capacity)``, or ``(batch, 1, count, capacity)`` with a length for each row.
        """
        slots, positions = jnp.arange(self.capacity), self.positions(count)
        if self.length.ndim == 0:
            return slots[None] <= positions[:, None]
        return slots[None, None, None] <= positions[:, None, :, None]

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
            new = jnp.where(fits[..., None, None, None], new, jnp.nan).astype(stored.dtype)
            descriptor = kernels.CacheWrite(stored.shape, stored.dtype)
            written: Array = kernels.dispatch(descriptor, stored, new, self.length)
            return written

        return KVCache(write(self.keys, key), write(self.values, value), self.length + count)

    def crop(self, length: Lengths) -> "KVCache":
        """A cache that keeps at most the first ``length`` tokens. Nothing is copied.

        ``length`` is one number, or ``(batch,)``: each row then has its own length, and goes on
        from there. That drops the padding after prompts, or a draft's rejected tokens. To drop the
        last ``n`` tokens, pass ``cache.length - n``. A negative length raises ``IndexRangeError``.
        """
        op = "KVCache.crop"
        kept = lengths_of(length, "lengths", op=op).astype(jnp.int32)
        if kept.ndim != 0:
            check_shape("one length, or lengths", kept, (self._rows(op),), op=op)
        advice = "To drop the last n tokens, pass cache.length - n"
        check(kept >= 0, IndexRangeError(f"takes no negative length. {advice}", op=op))
        # Where nothing can raise, a full cache makes the next token NaN.
        kept = jnp.where(kept < 0, self.capacity, jnp.minimum(kept, self.length))
        return KVCache(self.keys, self.values, kept)

    def reorder(self, rows: Lengths) -> "KVCache":
        """A cache whose row ``i`` is this one's row ``rows[i]``, as beam search needs.

        Rows may be repeated or left out, so the batch can grow or shrink. A row that does not exist
        raises ``IndexRangeError``, or holds NaN under a bare ``jax.jit``.
        """
        op = "KVCache.reorder"
        rows, batch = lengths_of(rows, "rows", op=op), self._rows(op)
        if rows.ndim != 1:
            raise ShapeError(f"takes rows of shape (batch,), got {rows.shape}", op=op)
        rows = jnp.where(check_range(rows, batch, "rows", op=op), rows, batch)
        length = self.length
        if length.ndim != 0:
            length = jnp.take(length, rows, mode="fill", fill_value=self.capacity)
        return KVCache(jnp.take(self.keys, rows, 0), jnp.take(self.values, rows, 0), length)

    def _rows(self, op: str) -> int:
        if self.keys.ndim != 4:
            raise ShapeError(f"needs a cache with a batch axis, got keys {self.keys.shape}", op=op)
        return self.keys.shape[0]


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
    ``attn_mask``, which can hide a prompt's padding, broadcasts to ``(..., tokens, capacity)``. On
    a CPU only the filled part of the cache is read.
    """
    op = "cached_attention"
    query, key = floating(query, "query", op=op), floating(key, "key", op=op)
    value = floating(value, "value", op=op)
    shape = scores_shape(query, key, value, enable_gqa, op=op)
    if shape[-2] != shape[-1]:
        raise ShapeError(
            f"takes one key for each query, got query {query.shape} and key {key.shape}", op=op
        )
    scores = (*shape[:-1], cache.capacity)
    masks = () if attn_mask is None else (broadcastable_mask(attn_mask, scores, op=op),)
    new, dtype = cache.append(key, value), jnp.result_type(query, key, value)
    attention, query = describe(query, new.keys, new.values, masks, scale, enable_gqa, op=op)
    output = kernels.dispatch(
        kernels.CachedAttention(attention), query, new.keys, new.values, masks, cache.length
    )
    return jnp.reshape(output, (*shape[:-1], value.shape[-1])).astype(dtype), new
