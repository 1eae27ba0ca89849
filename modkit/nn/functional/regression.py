"""Losses on the difference of a prediction and a target of the same shape, in float32 or wider."""

import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.nn.arguments import check_number, check_positive
from modkit.nn.functional.distances import magnitude
from modkit.nn.functional.reduction import Reduction, chosen_reduction, paired, reduced
from modkit.nn.inputs import check_shape, widened


def mse_loss(
    input: Operand,
    target: Operand,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: Operand | None = None,
) -> Array:
    """``(input - target)**2``. With a ``weight`` for each element, the mean is weighted."""
    how = chosen_reduction(reduction, size_average, reduce, op="mse_loss")
    input, target, dtype = paired(input, target, op="mse_loss")
    terms, total = _weighted(jnp.square(input - target), weight, op="mse_loss")
    return reduced(terms, how, dtype, total)


def l1_loss(
    input: Operand,
    target: Operand,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: Operand | None = None,
) -> Array:
    """``|input - target|``. With a ``weight`` for each element, the mean is weighted."""
    how = chosen_reduction(reduction, size_average, reduce, op="l1_loss")
    input, target, dtype = paired(input, target, op="l1_loss")
    terms, total = _weighted(magnitude(input - target), weight, op="l1_loss")
    return reduced(terms, how, dtype, total)


def smooth_l1_loss(
    input: Operand,
    target: Operand,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    beta: float = 1.0,
) -> Array:
    """``d**2 / (2 * beta)`` for a distance ``d`` under ``beta``, and ``d - beta / 2`` beyond."""
    how = chosen_reduction(reduction, size_average, reduce, op="smooth_l1_loss")
    check_number("beta", beta, 0, op="smooth_l1_loss")
    input, target, dtype = paired(input, target, op="smooth_l1_loss")
    error = input - target
    return reduced(magnitude(error) if beta == 0 else _huber(error, beta) / beta, how, dtype)


def huber_loss(
    input: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    weight: Operand | None = None,
) -> Array:
    """``d**2 / 2`` for a distance ``d`` under ``delta``, and ``delta * (d - delta / 2)`` beyond.

    ``weight`` scales each element. As in PyTorch, the mean still divides by their number.
    """
    how = chosen_reduction(reduction, op="huber_loss")
    check_positive("delta", delta, op="huber_loss")
    input, target, dtype = paired(input, target, op="huber_loss")
    terms, _ = _weighted(_huber(input - target, delta), weight, op="huber_loss")
    return reduced(terms, how, dtype)


def _huber(error: Array, delta: float) -> Array:
    distance = jnp.abs(error)
    # Squaring a far error could overflow, and make the gradient NaN although it is not chosen.
    near = jnp.square(jnp.where(distance < delta, error, 0)) / 2
    return jnp.where(distance < delta, near, delta * (distance - delta / 2))


def _weighted(terms: Array, weight: Operand | None, *, op: str) -> tuple[Array, Array | None]:
    if weight is None:
        return terms, None
    weight = widened(as_array(weight))
    check_shape("a weight", weight, terms.shape, op=op)
    return terms * weight, weight.sum()
