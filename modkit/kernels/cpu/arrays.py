"""How the CPU kernels hold arrays: channels-last, in float32 or wider, a few examples at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from modkit.kernels.dispatching.attributes import broadcasting as broadcasting
from modkit.kernels.dispatching.barrier import stored as stored
from modkit.kernels.dispatching.operation import DType
from modkit.kernels.ops.channels import enter as enter
from modkit.kernels.ops.channels import leave as leave
from modkit.kernels.ops.product import product
from modkit.kernels.ops.windows import pad_axes

VECTOR = 8
"""The fewest channels that XLA handles at full speed."""


@jax.custom_jvp
def gradients_together(*operands: Array) -> tuple[Array, ...]:
    """The identity. A backward pass goes on only once it has all of these gradients that it needs.

    XLA would leave the weights' for last, when what they are made from has left the cache.
    """
    return operands


@partial(gradients_together.defjvp, symbolic_zeros=True)
def _tangents_together(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    kept = stored({i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)})
    return primals, tuple(kept.get(i, t) for i, t in enumerate(tangents))


def readers_of(read: np.ndarray[Any, Any], size: int) -> np.ndarray[Any, Any]:
    """Inverts a table of positions below ``size``, in which -1 means none.

    Column ``p`` of the result lists the flat indices at which ``read`` holds ``p``, and then -1.
    """
    (indices,) = (read.ravel() >= 0).nonzero()
    indices = indices[np.argsort(read.ravel()[indices], stable=True)]
    positions = read.ravel()[indices]
    ranks = np.arange(len(positions)) - np.searchsorted(positions, positions)
    table = np.full((ranks.max(initial=0) + 1, size), -1, np.int32)
    table[ranks, positions] = indices
    return table


def transposed_product(a: Array, b: Array, dtype: DType | None = None) -> Array:
    """``a.T @ b``. The oldest compiler is slow at that, so a narrow operand is turned first."""
    if dtype == jnp.bfloat16:
        return product("ka,kb->ab", a, b, dtype)
    narrow, wide = sorted((a.shape[1], b.shape[1]))
    if 2 * narrow > wide or len(a) > 16 * wide:
        return a.T @ b
    return stored(a.T) @ b if a.shape[1] == narrow else stored(stored(b.T) @ a).T


def map_chunks(function: Callable[[Array], Array], most: int, x: Array) -> Array:
    """Applies ``function`` to at most ``most`` examples at a time, which keeps it in cache."""
    if len(x) <= most:
        return function(x)
    return lax.collapse(lax.map(function, _chunks(x, most)), 0, 2)[: len(x)]


def sum_chunks(function: Callable[[Array, Array], Array], most: int, x: Array, y: Array) -> Array:
    """Sums a bilinear ``function`` over at most ``most`` examples at a time."""
    if len(x) <= most:
        return function(x, y)
    xs, ys = _chunks(x, most), _chunks(y, most)
    zeros = jnp.zeros_like(jax.eval_shape(function, xs[0], ys[0]))
    return lax.scan(lambda total, pair: (total + function(*pair), None), zeros, (xs, ys))[0]


def _chunks(x: Array, most: int) -> Array:
    """Equal chunks along a new first axis, filled up with zeros where no size divides the batch."""
    exact = (size for size in range(most, most // 2, -1) if len(x) % size == 0)
    size = next(exact, math.ceil(len(x) / math.ceil(len(x) / most)))
    filled = pad_axes(x, 0, ((0, -len(x) % size),))
    return filled.reshape(-1, size, *x.shape[1:])
