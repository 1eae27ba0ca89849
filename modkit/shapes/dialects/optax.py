"""Optax: its losses, and the update of parameters. An optimizer changes no shape."""

from __future__ import annotations

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, Shape
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.values import Value
from modkit.shapes.eval.native import identity, implements
from modkit.shapes.rules import suspects
from modkit.shapes.rules.op import Op, sizes
from modkit.shapes.rules.table import rule

implements("optax", "apply_updates incremental_update")(identity)


def _loss(op: Op, *shapes: Shape) -> Array:
    return Array(op.broadcast(*shapes), dtypes.ANY_FLOAT)


@rule(optax="softmax_cross_entropy_with_integer_labels")
def with_integer_labels(op: Op, logits: Value, labels: Value) -> Array:
    batch, picks = op.last(op.array(logits, "f"), 1)[0], op.array(labels, "ui")
    if picks.rank is not None:
        op.require(len(sizes(batch)) == picks.rank, "one label for each row of logits")
    return _loss(op, batch, picks.shape)


@rule(optax="softmax_cross_entropy safe_softmax_cross_entropy")
def with_probabilities(op: Op, logits: Value, labels: Value) -> Array:
    return _loss(op, op.last(_loss(op, op.array(logits, "f").shape, op.array(labels).shape), 1)[0])


@rule(optax="l2_loss squared_error")
def squared(op: Op, predictions: Value, targets: Value = None) -> Array:
    shape = op.array(predictions).shape
    return _loss(op, shape if targets is None else op.same_shape(shape, op.array(targets).shape))


@rule(optax="huber_loss log_cosh")
def robust(op: Op, predictions: Value, targets: Value = None, *, delta: Value = 1.0) -> Array:
    return binary(op, predictions, 0.0 if targets is None else targets)


@rule(optax="sigmoid_binary_cross_entropy sigmoid_focal_loss")
def binary(op: Op, logits: Value, labels: Value, **options: Value) -> Array:
    a, b = op.array(logits), op.array(labels)
    suspects.check_columns(op, a, b)
    return _loss(op, a.shape, b.shape)


@rule(optax="smooth_labels")
def smoothed(op: Op, labels: Value, alpha: Value) -> Array:
    return _loss(op, op.array(labels).shape)


DIALECT = Dialect(
    arrays=JAX, canonical=lambda name: name.replace("optax.losses.", "optax."), tools=("optax.",)
)
