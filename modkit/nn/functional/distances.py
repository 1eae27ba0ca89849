"""Norms, distances and similarities of vectors, and the margin losses that are built on them."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ShapeError
from modkit.nn.arguments import IntOrInts, check_positive
from modkit.nn.functional.reduction import Reduction, chosen_reduction, paired, reduced
from modkit.nn.inputs import axis_of, check_shape, floating, widened


def magnitude(x: Array) -> Array:
    """``|x|``, with derivative 0 at 0. That of ``jnp.abs`` is 1, which moves a perfect fit."""
    return x * jnp.sign(x)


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
    x = floating(input, op="normalize")
    dims = dim if isinstance(dim, Sequence) else (dim,)
    norm = vector_norm(x, p, tuple(axis_of(each, x.shape, op="normalize") for each in dims))
    return (x / _at_least(norm, eps)).astype(x.dtype)


def pairwise_distance(
    x1: Operand, x2: Operand, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Array:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last axis."""
    x1, x2 = _comparable(x1, x2, op="pairwise_distance")
    difference = widened(x1) - x2 + eps
    norm = vector_norm(difference, p, axis_of(-1, difference.shape, op="pairwise_distance"))
    return (norm if keepdim else norm[..., 0]).astype(jnp.promote_types(x1.dtype, x2.dtype))


def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between the vectors along ``dim``."""
    x1, x2 = _comparable(x1, x2, op="cosine_similarity")
    a, b = jnp.broadcast_arrays(widened(x1), widened(x2))
    axis = axis_of(dim, a.shape, op="cosine_similarity")
    cosine = (normalize(a, 2, axis, eps) * normalize(b, 2, axis, eps)).sum(axis)
    return cosine.astype(jnp.promote_types(x1.dtype, x2.dtype))


def cosine_embedding_loss(
    input1: Operand,
    input2: Operand,
    target: Operand,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``1 - cos`` where the target is 1, and ``max(0, cos - margin)`` where it is -1.

    The inputs are ``(N, D)`` with a target ``(N,)``, or ``(D,)`` with a scalar.
    """
    op = "cosine_embedding_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    input1, input2 = _comparable(input1, input2, op=op)
    if input1.ndim not in (1, 2) or input2.ndim != input1.ndim:
        raise ShapeError(
            f"takes two inputs (N, D) or (D,), got {input1.shape} and {input2.shape}", op=op
        )
    a, b, target = widened(input1), widened(input2), as_array(target)
    squares = ((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12)
    cosine = (a * b).sum(-1) / jnp.sqrt(squares)
    check_shape("a target", target, cosine.shape, op=op)
    apart = jnp.where(widened(target) == -1, _at_least(cosine - margin, 0), 0)
    terms = jnp.where(target == 1, 1 - cosine, apart)
    return reduced(terms, how, jnp.promote_types(input1.dtype, input2.dtype))


def margin_ranking_loss(
    input1: Operand,
    input2: Operand,
    target: Operand,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``max(0, margin - target * (input1 - input2))``. All three have one shape."""
    op = "margin_ranking_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    first, target, dtype = paired(input1, target, op=op)
    second = floating(input2, op=op)
    check_shape("a second input", second, first.shape, op=op)
    terms = _at_least(margin - target * (first - second), 0)
    return reduced(terms, how, jnp.promote_types(dtype, second.dtype))


def triplet_margin_loss(
    anchor: Operand,
    positive: Operand,
    negative: Operand,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``max(0, margin + d(anchor, positive) - d(anchor, negative))``, by pairwise distance.

    With ``swap``, the negative is measured from the anchor or the positive, whichever is nearer.
    """
    op = "triplet_margin_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    check_positive("margin", margin, op=op)
    anchor, positive = _comparable(anchor, positive, op=op)
    positive, negative = _comparable(positive, negative, op=op)
    if positive.ndim != anchor.ndim or negative.ndim != anchor.ndim:
        shapes = f"{anchor.shape}, {positive.shape} and {negative.shape}"
        raise ShapeError(f"takes three inputs with as many axes, got {shapes}", op=op)
    near = pairwise_distance(widened(anchor), positive, p, eps)
    far = pairwise_distance(widened(anchor), negative, p, eps)
    if swap:
        far = jnp.minimum(far, pairwise_distance(widened(positive), negative, p, eps))
    dtype = jnp.promote_types(jnp.promote_types(anchor.dtype, positive.dtype), negative.dtype)
    return reduced(_at_least(margin + near - far, 0), how, dtype)


def _at_least(x: Array, floor: float) -> Array:
    """``max(x, floor)``, with derivative 1 at the floor. That of ``jnp.maximum`` is a half."""
    return jnp.where(x < floor, floor, x)


def _power(x: Array, p: float) -> Array:
    """``x**p`` for ``x >= 0``, with a finite derivative at 0."""
    if p == 2:
        return jnp.square(x)
    return jnp.where(x == 0, 0.0 if p > 0 else math.inf, jnp.where(x == 0, 1, x) ** p)


def _comparable(x1: Operand, x2: Operand, *, op: str) -> tuple[Array, Array]:
    x1, x2 = floating(x1, op=op), floating(x2, op=op)
    for a, b in zip(x1.shape[::-1], x2.shape[::-1], strict=False):
        if a != b and a != 1 and b != 1:
            raise ShapeError(f"takes inputs that broadcast, got {x1.shape} and {x2.shape}", op=op)
    return x1, x2
