"""Writing to a key-value cache, and attending to what it holds.

A cache is ``(batch, heads, capacity, width)``, or has no batch axis. ``start`` is the number of
tokens that it held before the new ones: a scalar, or ``(batch,)``.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.operation import DType, Elementwise, Operation, Shape
from modkit.kernels.ops.attention import Attention


@dataclass(frozen=True)
class CacheWrite(Elementwise):
    """Takes ``stored``, ``new`` and ``start``, and gives ``stored`` with ``new`` from there on."""

    shape: Shape
    dtype: DType

    def reference(self, stored: Array, new: Array, start: Array) -> Array:
        if start.ndim:
            return jax.vmap(self.reference)(stored, new, start)
        return lax.dynamic_update_slice_in_dim(stored, new, start, stored.ndim - 2)


@dataclass(frozen=True)
class CachedAttention(Operation):
    """An `Attention` in which query ``i`` sees only slots 0 to ``start + i`` of a cache.

    The operands are ``query``, ``keys``, ``values``, a tuple of masks, and ``start``. What lies in
    the slots after the last query's has no effect, even if it is NaN.
    """

    attention: Attention

    @property
    def out_shape(self) -> Shape:
        return self.attention.out_shape

    @property
    def out_dtype(self) -> DType:
        return self.attention.dtype

    def reference(
        self, query: Array, keys: Array, values: Array, masks: tuple[Array, ...], start: Array
    ) -> Array:
        seen = visible(jnp.arange(keys.shape[-2]), start, query.shape[-2])
        values = jnp.where(seen[..., -1:, :].mT, values, 0) if query.shape[-2] else values
        # The causal mask comes last, where it also hides what a floating-point one leaves NaN.
        masked = replace(self.attention, mask_shapes=(*self.attention.mask_shapes, seen.shape))
        return masked.reference(query, keys, values, (*masks, seen), None)


def visible(slots: Array, start: Array, count: int) -> Array:
    """``(*start.shape, 1, count, len(slots))``: the slots that each of ``count`` queries sees."""
    ahead = slots[None, :] - jnp.arange(count)[:, None]
    return lax.expand_dims(ahead, range(start.ndim + 1)) <= start[..., None, None, None]
