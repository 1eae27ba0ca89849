"""Losses on a prediction and a target of the same shape, in float32 or wider."""

import math

import jax.numpy as jnp
from jax import Array, lax

from modkit.core.state.cells import Operand, as_array
from modkit.core.state.host_reports import check
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_number, check_positive
from modkit.nn.functional.distances import magnitude, real_dtype
from modkit.nn.functional.reduction import Reduction, chosen_reduction, paired, reduced
from modkit.nn.inputs import check_shape, floating, widened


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
    input, target = as_array(input), as_array(target)
    if jnp.issubdtype(input.dtype, jnp.complexfloating):
        check_shape("a target", target, input.shape, op="l1_loss")
        input = magnitude(input - target)
        target = jnp.zeros_like(input)
    input, target, dtype = paired(input, target, op="l1_loss")
    terms, total = _weighted(magnitude(input - target), weight, op="l1_loss")
    return reduced(terms, how, real_dtype(dtype), total)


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


def poisson_nll_loss(
    input: Operand,
    target: Operand,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """``rate - target * log(rate)``, for counts drawn at that rate.

    The input is ``log(rate)``. With ``log_input=False`` it is the rate, and its log adds ``eps``.
    ``full`` adds Stirling's approximation of ``log(target!)``.
    """
    op = "poisson_nll_loss"
    how = chosen_reduction(reduction, size_average, reduce, op=op)
    check_number("eps", eps, 0, op=op)
    input, target, dtype = paired(input, target, op=op)
    rate, log_rate = (jnp.exp(input), input) if log_input else (input, jnp.log(input + eps))
    terms = rate - target * log_rate
    if full:
        count = jnp.where(target > 1, target, 1)
        stirling = count * jnp.log(count) - count + jnp.log(2 * math.pi * count) / 2
        terms = terms + jnp.where(target > 1, stirling, 0)
    return reduced(terms, how, dtype)


def gaussian_nll_loss(
    input: Operand,
    target: Operand,
    var: Operand | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> Array:
    """``(log(var) + (input - target)**2 / var) / 2``, plus ``log(2 * pi) / 2`` if ``full``.

    ``var`` is a number, or is shaped like the input but for one axis of size 1, or but for the last
    axis. It is raised to at least ``eps``, and a negative one is an error.
    """
    op = "gaussian_nll_loss"
    how = chosen_reduction(reduction, op=op)
    check_number("eps", eps, 0, op=op)
    input, target, dtype = paired(input, target, op=op)
    if isinstance(var, (int, float)):
        variance = jnp.full(input.shape, var, input.dtype)
    else:
        variance = _variance(floating(var, "variance", op=op), input.shape, op=op)
        dtype = jnp.promote_types(dtype, variance.dtype)
    variance = widened(variance)
    negative = variance < 0
    check(~negative, ArgumentError("takes no negative variance", op=op))
    # The floor passes the gradient on, so that a variance under it can grow again.
    floor = eps + (variance - lax.stop_gradient(variance))
    variance = jnp.where(negative, jnp.nan, jnp.where(variance < eps, floor, variance))
    terms = (jnp.log(variance) + jnp.square(input - target) / variance) / 2
    return reduced(terms + math.log(2 * math.pi) / 2 if full else terms, how, dtype)


def _variance(var: Array, shape: tuple[int, ...], *, op: str) -> Array:
    if var.shape == shape:
        return var
    if var.shape == shape[:-1]:
        return var[..., None]
    for axis in range(len(shape)):
        if var.shape == (*shape[:axis], 1, *shape[axis + 1 :]):
            return var
    raise ShapeError(
        f"takes a variance shaped like its input, {shape}, or without its last axis, or with one "
        f"axis of size 1, got {var.shape}",
        op=op,
    )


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
