"""Losses on classes and probabilities. They are computed in float32 or wider.

An outcome of probability 0 adds 0, even where the logit or log-probability for it is ``-inf``.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.core.state.host_reports import check, check_range
from modkit.errors import ArgumentError, ShapeError
from modkit.kernels.ops.cross_entropy import at_labels
from modkit.nn.arguments import check_int, check_number
from modkit.nn.functional.reduction import (
    REDUCTIONS,
    Reduction,
    chosen_reduction,
    paired,
    reduced,
    stretched,
)
from modkit.nn.inputs import check_shape, floating, indices, integral, widened

KL_REDUCTIONS = (*REDUCTIONS, "batchmean")


def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """``-log(softmax(input))`` at the target, for logits ``(N, C, ...)`` or ``(C,)``.

    The target is integer labels ``(N, ...)``, or probabilities shaped like the logits. A label
    equal to ``ignore_index`` is left out, of the mean too; any other outside ``[0, C)`` is an
    ``IndexError``. ``weight`` has one factor for each class.
    """
    op = "cross_entropy"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    check_int("ignore_index", ignore_index, None, op=op)
    check_number("label_smoothing", label_smoothing, 0, 1, op=op)
    input, target = floating(input, op=op), as_array(target)
    axis = _class_axis(input, op=op)
    weights = _class_weights(weight, input, axis, op=op)
    logits = jnp.moveaxis(input, axis, -1)
    evenly = label_smoothing / input.shape[axis]

    if jnp.issubdtype(target.dtype, jnp.floating) and target.shape == input.shape:
        if ignore_index >= 0:
            raise ArgumentError("cannot ignore a class when its target is probabilities", op=op)
        shares = (1 - label_smoothing) * widened(jnp.moveaxis(target, axis, -1)) + evenly
        terms = -_times_log(shares * weights, jax.nn.log_softmax(widened(logits))).sum(-1)
        return reduced(terms, how, input.dtype)

    labels = _labels(target, input, axis, op=op)
    descriptor = kernels.CrossEntropy(logits.shape, logits.dtype)
    peak, log_total, picked = kernels.dispatch(descriptor, logits, labels)
    shares = _label_weights(weight, labels)
    terms = log_total - picked if weight is None else _times_log(shares, log_total - picked)
    if label_smoothing > 0:
        logs = widened(logits) - peak[..., None] - log_total[..., None]
        terms = (1 - label_smoothing) * terms - _times_log(evenly * weights, logs).sum(-1)
    valid = check_range(target, input.shape[axis], "labels", op=op, ignore=ignore_index)
    return _reduce_labelled(terms, shares, labels != ignore_index, valid, how, input)


def nll_loss(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``-input`` at the label: :func:`cross_entropy` for an input of log-probabilities."""
    op = "nll_loss"
    check_int("ignore_index", ignore_index, None, op=op)
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    input, target = floating(input, op=op), as_array(target)
    axis = _class_axis(input, op=op)
    _class_weights(weight, input, axis, op=op)
    labels = _labels(target, input, axis, op=op)
    shares = _label_weights(weight, labels)
    terms = -_times_log(shares, at_labels(widened(jnp.moveaxis(input, axis, -1)), labels))
    valid = check_range(target, input.shape[axis], "labels", op=op, ignore=ignore_index)
    return _reduce_labelled(terms, shares, labels != ignore_index, valid, how, input)


def binary_cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``-(target * log(input) + (1 - target) * log(1 - input))``, each log held above -100.

    A value outside ``[0, 1]`` is an error.
    """
    op = "binary_cross_entropy"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    input, target, dtype = paired(input, target, op=op)
    outside = (input < 0) | (input > 1) | (target < 0) | (target > 1)
    check(~outside.any(), ArgumentError("takes an input and a target from 0 to 1", op=op))
    terms = jnp.where(outside, jnp.nan, _bounded_log_loss(input, target)).reshape(input.shape)
    if weight is not None:
        terms = terms * stretched("weight", weight, input.shape, op=op)
    return reduced(terms, how, dtype)


def binary_cross_entropy_with_logits(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    pos_weight: Operand | None = None,
) -> Array:
    """Binary cross-entropy of ``sigmoid(input)``. ``pos_weight`` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    input, target, dtype = paired(input, target, op=op)
    positive = target
    if pos_weight is not None:
        positive = target * stretched("pos_weight", pos_weight, input.shape, op=op)
    # The log-sigmoids of the input and of its negative share all their costly work.
    above = input > 0
    tail = jnp.log1p(jnp.exp(jnp.where(above, -input, input)))
    terms = -_times_log(positive, jnp.where(above, 0, input) - tail)
    terms = terms - _times_log(1 - target, jnp.where(above, -input, 0) - tail)
    if weight is not None:
        terms = terms * stretched("weight", weight, input.shape, op=op)
    return reduced(terms, how, dtype)


def kl_div(
    input: Operand,
    target: Operand,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Array:
    """``target * (log(target) - input)``, for an input of log-probabilities.

    ``"batchmean"`` gives the divergence for each example; ``"mean"`` divides by every element.
    """
    how = chosen_reduction(reduction, size_average, reduce, KL_REDUCTIONS, op="kl_div")
    input, target, dtype = paired(input, target, op="kl_div")
    shares = jnp.exp(target) if log_target else target
    logs = target if log_target else jnp.log(jnp.where(target == 0, 1, target))
    terms = _times_log(shares, logs) - _times_log(shares, input)
    if how == "batchmean":
        return reduced(terms, "mean", dtype, input.shape[0] if input.ndim > 0 else 1)
    return reduced(terms, how, dtype)


def _times_log(share: Array, log: Array) -> Array:
    """``share * log``, where zero times infinity is zero."""
    return share * jnp.where((share == 0) & jnp.isinf(log), 0, log)


def _class_axis(scores: Array, *, op: str) -> int:
    axis = 0 if scores.ndim == 1 else 1
    if scores.ndim == 0 or scores.shape[axis] == 0:
        raise ShapeError(f"takes an input (N, C, ...) or (C,), got {scores.shape}", op=op)
    return axis


def _class_weights(weight: Operand | None, scores: Array, axis: int, *, op: str) -> Array:
    """One factor for each class, on the last axis, or one for all."""
    if weight is None:
        return jnp.ones((), jnp.float32)
    weight = as_array(weight)
    check_shape("class weights", weight, (scores.shape[axis],), op=op)
    return widened(weight).reshape((1,) * (scores.ndim - 1) + (-1,))


def _labels(target: Array, scores: Array, axis: int, *, op: str) -> Array:
    expected = (*scores.shape[:axis], *scores.shape[axis + 1 :])
    if target.shape != expected:
        hint = " (of one-hot rows, take the argmax)" if target.shape == scores.shape else ""
        if target.shape == (*expected, 1):
            hint = ". Drop the last axis with .squeeze(-1)"
        elif target.shape == scores.shape[:-1]:
            hint = ". If the classes are last, use jnp.moveaxis(input, -1, 1)"
        raise ShapeError(
            f"takes labels of shape {expected} for an input {scores.shape} with its classes on "
            f"axis {axis}, got {target.shape}{hint}",
            op=op,
        )
    return indices(integral(target, "labels", op=op))


def _label_weights(weight: Operand | None, labels: Array) -> Array:
    if weight is None:
        return jnp.ones(labels.shape, jnp.float32)
    return jnp.take(widened(as_array(weight)), labels, mode="clip")


def _reduce_labelled(
    terms: Array, shares: Array, counted: Array, valid: Array, how: str, input: Array
) -> Array:
    terms = jnp.where(valid, jnp.where(counted, terms, 0), jnp.nan)
    return reduced(terms, how, input.dtype, jnp.where(counted, shares, 0).sum())


def _bounded_logs(p: Array) -> tuple[Array, Array]:
    return jnp.maximum(jnp.log(p), -100), jnp.maximum(jnp.log1p(-p), -100)


@jax.custom_jvp
def _bounded_log_loss(p: Array, target: Array) -> Array:
    log_yes, log_no = _bounded_logs(p)
    return -(target * log_yes + (1 - target) * log_no)


@_bounded_log_loss.defjvp
def _bounded_log_loss_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # Differentiating the bounded logs would give NaN or no signal at exactly 0 and 1.
    (p, target), (dp, dtarget) = primals, tangents
    log_yes, log_no = _bounded_logs(p)
    slope = (p - target) / jnp.maximum(p * (1 - p), 1e-12)
    return _bounded_log_loss(p, target), slope * dp + (log_no - log_yes) * dtarget
