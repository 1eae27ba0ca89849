"""How the CPU kernels hold arrays: channels-last, in float32 or wider, a few examples at a time."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from modkit.kernels.dispatching.operation import DType
from modkit.kernels.ops.windows import pad_axes

Arrays = TypeVar("Arrays")

VECTOR = 8
"""The fewest channels that XLA handles at full speed."""

_barrier = jax.jit(lax.optimization_barrier)


def working_dtype(dtype: DType) -> DType:
    """At least float32 for floats: XLA has no narrower arithmetic on a CPU, and sums need it."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def enter(x: Array) -> Array:
    """From the caller's ``(N, C, *spatial)`` to ``(N, *spatial, C)`` in the working dtype."""
    return jnp.moveaxis(x, 1, -1).astype(working_dtype(x.dtype))


def leave(x: Array, dtype: DType) -> Array:
    """Undoes `enter`."""
    return jnp.moveaxis(x.astype(dtype), -1, 1)


def stored(x: Arrays) -> Arrays:
    """Has XLA write ``x`` to memory, in this order of axes, and fuse nothing across it."""
    # The oldest compiler drops a bare barrier before it fuses, but keeps a call that is so marked.
    with set_xla_metadata(inlineable="false"):
        result: Arrays = _barrier(x)
    return result


def transposed_product(a: Array, b: Array) -> Array:
    """``a.T @ b``. The oldest compiler is slow at that, so a narrow operand is turned first."""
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
