"""Dropout, and the masks that it shares with attention.

A mask is a keyed hash of each element's position. So it is the same in every implementation and
on every platform, and any part of it can be computed alone, again and again, and never stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.operation import DType, Elementwise, Shape, widened


@dataclass(frozen=True)
class Dropout(Elementwise):
    """Zeroes elements of ``x`` as ``key`` decides, and divides the rest by ``1 - rate``."""

    shape: Shape
    dtype: DType
    rate: float
    mask_shape: Shape
    """Broadcasts to ``shape``. Along an axis of size 1, elements are dropped together."""

    def reference(self, x: Array, key: Array) -> Array:
        return drop(x, kept(words_of(key), positions(self.mask_shape), self.rate), self.rate)


def drop(x: Array, keep: Array, rate: float) -> Array:
    """``x / (1 - rate)`` where ``keep`` is true, and 0 elsewhere."""
    # In bfloat16 the scale itself would be off by up to 0.4%, and so would every mean.
    return jnp.where(keep, widened(x) * (1 / (1 - rate) if rate < 1 else 0), 0).astype(x.dtype)


def words_of(key: Array) -> Array:
    """The two words of a key that `kept` takes."""
    return jax.random.key_data(key)[:2]


def positions(shape: Shape, whole: Shape = (), corner: Sequence[Array | int] = ()) -> Array:
    """Each element's row-major index, modulo ``2**32``: a larger mask repeats.

    For a block of a larger array, pass that array's shape and the block's first ``corner`` in it.
    """
    index = jnp.zeros(shape, np.uint32)
    for axis, size in enumerate(whole or shape):
        along = lax.broadcasted_iota(np.uint32, shape, axis)
        index = index * jnp.uint32(size) + (along + jnp.uint32(corner[axis]) if corner else along)
    return index


def kept(words: Array, position: Array, rate: float) -> Array:
    """Whether the element at each ``position`` survives."""
    # A product carries low bits upwards, and a shift brings the high ones back. The key enters
    # twice, or every mask would be a rearrangement of the same one.
    bits = position ^ words[0]
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = ((bits ^ (bits >> 13)) + words[1]) * np.uint32(0xC2B2AE35)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x9E3779B1)
    return bits >= np.uint32(min(round(rate * 2**32), 2**32 - 1))
