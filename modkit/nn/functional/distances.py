"""Norms, distances and similarities of vectors."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from modkit.core.state.cells import Operand
from modkit.errors import ShapeError
from modkit.nn.arguments import IntOrInts, check_number
from modkit.nn.inputs import axis_of, floating, inexact, widened


def magnitude(x: Array) -> Array:
    """``|x|``, with derivative 0 at 0. That of ``jnp.abs`` is 1, which moves a perfect fit."""
    return jnp.abs(x) if jnp.issubdtype(x.dtype, jnp.complexfloating) else x * jnp.sign(x)


def real_dtype(dtype: DTypeLike) -> DTypeLike:
    """The dtype of the magnitude of a number of this dtype."""
    return jnp.abs(jnp.zeros((), dtype)).dtype


def vector_norm(x: Array, p: float, axis: int | tuple[int, ...]) -> Array:
    """The ``p``-norm along ``axis``, which is kept; in float32 or wider, with derivative 0 at 0."""
    sizes = magnitude(widened(x))
    if p == math.inf:
        return sizes.max(axis, keepdims=True)
    if p == -math.inf:
        return sizes.min(axis, keepdims=True)
    if p == 0:
        return jnp.sign(sizes).sum(axis, keepdims=True)
    return _power(_power(sizes, p).sum(axis, keepdims=True), 1 / p)


def normalize(input: Operand, p: float = 2.0, dim: IntOrInts = 1, eps: float = 1e-12) -> Array:
    """``x`` divided by its ``p``-norm along ``dim``, or by ``eps`` if that is larger."""
    x = inexact(input, op="normalize")
    dims = dim if isinstance(dim, Sequence) else (dim,)
    norm = vector_norm(x, p, tuple(axis_of(each, x.shape, op="normalize") for each in dims))
    return (x / at_least(norm, eps)).astype(x.dtype)


def pairwise_distance(
    x1: Operand, x2: Operand, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Array:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last axis."""
    op = "pairwise_distance"
    x1, x2 = inexact(x1, op=op), inexact(x2, op=op)
    a, b = broadcast_pair(x1, x2, op=op)
    norm = vector_norm(a - b + eps, p, axis_of(-1, a.shape, op=op))
    dtype = real_dtype(jnp.promote_types(x1.dtype, x2.dtype))
    return (norm if keepdim else norm[..., 0]).astype(dtype)


def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between the vectors along ``dim``."""
    op = "cosine_similarity"
    x1, x2 = floating(x1, op=op), floating(x2, op=op)
    a, b = broadcast_pair(x1, x2, op=op)
    axis = axis_of(dim, a.shape, op=op)
    cosine = (normalize(a, 2, axis, eps) * normalize(b, 2, axis, eps)).sum(axis)
    return cosine.astype(jnp.promote_types(x1.dtype, x2.dtype))


def pdist(input: Operand, p: float = 2.0) -> Array:
    """The ``p``-norm distance of each pair of rows of ``(N, D)``, as ``(N * (N - 1) / 2,)``.

    The pairs come in the order (0, 1), (0, 2), ..., (1, 2), ...
    """
    x = floating(input, op="pdist")
    check_number("p", p, 0, op="pdist")
    if x.ndim != 2:
        raise ShapeError(f"takes (rows, features), got {x.shape}", op="pdist")
    count, wide = x.shape[0], widened(x)
    first, second = jnp.triu_indices(count, 1)
    distances = vector_norm(wide[first] - wide[second], p, 1)
    return jnp.reshape(distances, (count * (count - 1) // 2,)).astype(x.dtype)


def at_least(x: Array, floor: float) -> Array:
    """``max(x, floor)``, with derivative 1 at the floor. That of ``jnp.maximum`` is a half."""
    return jnp.where(x < floor, floor, x)


def _power(x: Array, p: float) -> Array:
    """``x**p`` for ``x >= 0``, with a finite derivative at 0."""
    if p == 2:
        return jnp.square(x)
    return jnp.where(x == 0, 0.0 if p > 0 else math.inf, jnp.where(x == 0, 1, x) ** p)


def broadcast_pair(x1: Array, x2: Array, *, op: str) -> tuple[Array, Array]:
    """Both arrays in one shape, and in float32 or wider."""
    for a, b in zip(x1.shape[::-1], x2.shape[::-1], strict=False):
        if a != b and a != 1 and b != 1:
            raise ShapeError(f"takes inputs that broadcast, got {x1.shape} and {x2.shape}", op=op)
    first, second = jnp.broadcast_arrays(widened(x1), widened(x2))
    return first, second
