"""Losses that ask for a margin between scores or distances, computed in float32 or wider."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.core.state.host_reports import check_range
from modkit.errors import ArgumentTypeError, ShapeError
from modkit.nn.arguments import check_choice, check_number, check_positive
from modkit.nn.functional.classification import binary_cross_entropy_with_logits
from modkit.nn.functional.distances import at_least, broadcast_pair, pairwise_distance, real_dtype
from modkit.nn.functional.reduction import Reduction, chosen_reduction, paired, reduced, stretched
from modkit.nn.inputs import check_shape, floating, indices, inexact, integral, widened

Distance: TypeAlias = Callable[[Array, Array], Array]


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
    input1, input2 = floating(input1, op=op), floating(input2, op=op)
    a, b = broadcast_pair(input1, input2, op=op)
    if input1.ndim not in (1, 2) or input2.ndim != input1.ndim:
        raise ShapeError(
            f"takes two inputs (N, D) or (D,), got {input1.shape} and {input2.shape}", op=op
        )
    target = as_array(target)
    squares = ((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12)
    cosine = (a * b).sum(-1) / jnp.sqrt(squares)
    check_shape("a target", target, cosine.shape, op=op)
    apart = jnp.where(widened(target) == -1, at_least(cosine - margin, 0), 0)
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
    terms = at_least(margin - target * (first - second), 0)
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
    distance = partial(pairwise_distance, p=p, eps=eps)
    return _triplet_loss(anchor, positive, negative, distance, margin, swap, how, op=op)


def triplet_margin_with_distance_loss(
    anchor: Operand,
    positive: Operand,
    negative: Operand,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: Reduction = "mean",
) -> Array:
    """:func:`triplet_margin_loss` by any distance of two arrays, or by `pairwise_distance`."""
    op = "triplet_margin_with_distance_loss"
    how = chosen_reduction(reduction, op=op)
    check_distance(distance_function, op=op)
    distance = pairwise_distance if distance_function is None else distance_function
    return _triplet_loss(anchor, positive, negative, distance, margin, swap, how, op=op)


def hinge_embedding_loss(
    input: Operand,
    target: Operand,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``input`` where the target is 1, and ``max(0, margin - input)`` where it is -1."""
    op = "hinge_embedding_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    check_number("margin", margin, op=op)
    input, target, dtype = paired(input, target, op=op)
    apart = jnp.where(target == 1, 0, at_least(margin - input, 0))
    return reduced(jnp.where(target == -1, 0, input) + apart, how, dtype)


def soft_margin_loss(
    input: Operand,
    target: Operand,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``log(1 + exp(-target * input))``, for a target of 1 and -1 shaped like the input."""
    how = chosen_reduction(reduction, size_average, reduce, op="soft_margin_loss")
    input, target, dtype = paired(input, target, op="soft_margin_loss")
    return reduced(jax.nn.softplus(-target * input), how, dtype)


def multilabel_soft_margin_loss(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """Binary cross-entropy of logits ``(..., C)``, times ``weight``, averaged over the classes."""
    op = "multilabel_soft_margin_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    input, target, dtype = paired(input, target, op=op)
    if input.ndim == 0:
        raise ShapeError("takes an input (..., C), got a scalar", op=op)
    weights = None if weight is None else stretched("weight", weight, input.shape, op=op)
    terms = binary_cross_entropy_with_logits(input, target, weights, reduction="none")
    return reduced(terms.mean(-1), how, dtype)


def multi_margin_loss(
    input: Operand,
    target: Operand,
    p: int = 1,
    margin: float = 1.0,
    weight: Operand | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``sum(max(0, margin - input[label] + input[other]) ** p) / C`` over the other classes.

    The scores are ``(N, C)`` with labels ``(N,)``, or ``(C,)`` with one label. ``p`` is 1 or 2, and
    ``weight`` has one factor for each label. A label outside ``[0, C)`` is an ``IndexError``.
    """
    op = "multi_margin_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    check_choice("p", p, (1, 2), op=op)
    check_number("margin", margin, op=op)
    x, labels = _scores(input, op=op), indices(integral(target, "labels", op=op))
    if x.ndim != 1 or labels.shape != (1,):
        check_shape("labels", labels, x.shape[:-1], op=op)
    classes = x.shape[-1]
    scores, column = jnp.atleast_2d(widened(x)), labels.reshape(-1, 1)
    gaps = jax.nn.relu(margin - jnp.take_along_axis(scores, column, 1, mode="clip") + scores)
    terms = jnp.where(jnp.arange(classes)[None] == column, 0, gaps**p).mean(1)
    terms = jnp.reshape(terms, labels.shape)
    if weight is not None:
        weight = as_array(weight)
        check_shape("class weights", weight, (classes,), op=op)
        terms = terms * jnp.take(widened(weight), labels, mode="clip")
    valid = check_range(labels, classes, "labels", op=op)
    return reduced(jnp.where(valid, terms, jnp.nan), how, x.dtype)


def multilabel_margin_loss(
    input: Operand,
    target: Operand,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``sum(max(0, 1 - input[label] + input[other])) / C`` over the labels and the other classes.

    The scores and the target are ``(N, C)`` or ``(C,)``. A row of the target lists an example's
    labels, up to its first -1. Any other entry outside ``[0, C)`` is an ``IndexError``.
    """
    op = "multilabel_margin_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    x, labels = _scores(input, op=op), indices(integral(target, "labels", op=op))
    check_shape("labels, padded with -1,", labels, x.shape, op=op)
    scores, classes = widened(x), x.shape[-1]
    listed = (jnp.cumsum(labels < 0, -1) == 0)[..., None]
    # In what follows, the last axis but one runs over the labels, and the last over the classes.
    chosen = listed & (
        jnp.broadcast_to(jnp.arange(classes), x.shape)[..., None, :] == labels[..., None]
    )
    picked = jnp.take_along_axis(scores, labels, -1, mode="clip")
    gaps = jax.nn.relu(1 - picked[..., None] + scores[..., None, :])
    terms = jnp.where(listed & ~chosen.any(-2, keepdims=True), gaps, 0).sum((-2, -1)) / classes
    valid = check_range(labels, classes, "labels", op=op, ignore=-1)
    return reduced(jnp.where(valid.all(-1), terms, jnp.nan), how, x.dtype)


def check_distance(function: object, *, op: str) -> None:
    """Refuse a ``distance_function`` that is neither None nor callable."""
    if function is not None and not callable(function):
        raise ArgumentTypeError(
            f"needs a function of two arrays for distance_function, got {function!r}", op=op
        )


def _scores(input: Operand, *, op: str) -> Array:
    x = floating(input, op=op)
    if x.ndim not in (1, 2) or x.shape[-1] == 0:
        raise ShapeError(f"takes an input (N, C) or (C,), got {x.shape}", op=op)
    return x


def _triplet_loss(
    anchor: Operand,
    positive: Operand,
    negative: Operand,
    distance: Distance,
    margin: float,
    swap: bool,
    how: str,
    *,
    op: str,
) -> Array:
    check_positive("margin", margin, op=op)
    a, p, n = inexact(anchor, op=op), inexact(positive, op=op), inexact(negative, op=op)
    if p.ndim != a.ndim or n.ndim != a.ndim:
        shapes = f"{a.shape}, {p.shape} and {n.shape}"
        raise ShapeError(f"takes three inputs with as many axes, got {shapes}", op=op)
    dtype = real_dtype(jnp.promote_types(jnp.promote_types(a.dtype, p.dtype), n.dtype))
    a, p, n = widened(a), widened(p), widened(n)
    near, far = distance(a, p), distance(a, n)
    if swap:
        far = jnp.minimum(far, distance(p, n))
    return reduced(at_least(margin + near - far, 0), how, dtype)
