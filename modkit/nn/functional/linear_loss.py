"""A linear map and its cross-entropy, a block of classes at a time.

The blocks are of classes and not of examples, so a batch that is sharded stays so, and each row of
the weight's gradient is written once.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.core.state.host_reports import check_range
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_int, check_number
from modkit.nn.functional.reduction import Reduction, chosen_reduction, reduced
from modkit.nn.inputs import check_shape, floating, indices, integral, widened

_FEWEST_BLOCKS = 16
_WIDEST_BLOCK = 2048


def linear_cross_entropy(
    input: Operand,
    linear_weight: Operand,
    target: Operand,
    *,
    linear_bias: Operand | None = None,
    weight: Operand | None = None,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Array:
    """``cross_entropy(linear(input, linear_weight, linear_bias), target)``, in little memory.

    At most a sixteenth of the logits exists at once, forward or backward, at the cost of computing
    them twice. The input is ``(N, D)`` or ``(D,)``, and ``linear_weight`` is ``(C, D)``; or it is
    ``(C, *d, D)``, for labels ``(N, *d)``. The rest is as in :func:`cross_entropy`.
    ``ignore_index=None`` stands for -100, and PyTorch's ``options`` have no effect.
    """
    op = "linear_cross_entropy"
    how = chosen_reduction(reduction, op=op)
    check_number("label_smoothing", label_smoothing, 0, 1, op=op)
    x, matrix = floating(input, op=op), floating(linear_weight, "linear_weight", op=op)
    _check_product(x, matrix, op=op)
    classes, each = matrix.shape[0], (*x.shape[:-1], *matrix.shape[1:-1])
    bias = jnp.zeros(matrix.shape[:-1], matrix.dtype)
    if linear_bias is not None:
        bias = floating(linear_bias, "linear_bias", op=op)
        check_shape("a linear_bias", bias, matrix.shape[:-1], op=op)
    weights = jnp.ones((classes,), jnp.float32) if weight is None else widened(as_array(weight))
    check_shape("class weights", weights, (classes,), op=op)
    target, dtype = as_array(target), jnp.result_type(x, matrix, bias)

    logits_shape = (*x.shape[:-1], *matrix.shape[:-1])
    if jnp.issubdtype(target.dtype, jnp.floating) and target.shape == logits_shape:
        if ignore_index is not None:
            raise ArgumentError("cannot ignore a class when its target is probabilities", op=op)
        shares = jnp.moveaxis(widened(target), x.ndim - 1, 0)
        terms = _terms(x, matrix, bias, weights, shares, label_smoothing)
        return reduced(jnp.reshape(terms, each), how, dtype)

    ignored = -100 if ignore_index is None else ignore_index
    check_int("ignore_index", ignored, None, op=op)
    check_shape("labels", target, each, op=op)
    labels = indices(integral(target, "labels", op=op))
    valid = check_range(target, classes, "labels", op=op, ignore=ignored)
    terms = jnp.reshape(_terms(x, matrix, bias, weights, labels, label_smoothing), each)
    terms = jnp.where(valid, jnp.where(labels == ignored, 0, terms), jnp.nan)
    total = jnp.where(labels == ignored, 0, jnp.take(weights, labels, mode="clip")).sum()
    return reduced(terms, how, dtype, total)


def _check_product(x: Array, matrix: Array, *, op: str) -> None:
    if matrix.ndim < 2 or matrix.shape[0] == 0:
        raise ShapeError(f"takes a linear_weight (C, ..., features), got {matrix.shape}", op=op)
    features = matrix.shape[-1]
    if x.ndim not in (1, 2) or (x.ndim == 1 and matrix.ndim > 2):
        cure = f". Use x.reshape(-1, {features}) and labels.reshape(-1)" if x.ndim > 2 else ""
        raise ShapeError(f"takes an input (N, {features}), got {x.shape}{cure}", op=op)
    if x.shape[-1] != features:
        raise ShapeError(f"takes {features} features, got {x.shape[-1]} in {x.shape}", op=op)


@partial(jax.jit, static_argnums=5)  # or each eager call would compile the loop again
def _terms(
    x: Array, matrix: Array, bias: Array, weights: Array, target: Array, smoothing: float
) -> Array:
    """The loss at each position, for labels or for probabilities with their classes first."""
    classes, inner = matrix.shape[0], math.prod(matrix.shape[1:-1])
    width = max(1, min(classes // _FEWEST_BLOCKS, _WIDEST_BLOCK))
    count, rows = -(-classes // width), math.prod(x.shape[:-1])
    soft = jnp.issubdtype(target.dtype, jnp.floating)
    # Widened out here, so that the blocks' gradients are summed in float32.
    wide = widened(x).reshape(rows, x.shape[-1])

    def in_blocks(array: Array, fill: float = 0) -> Array:
        padding = [(0, count * width - classes)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, constant_values=fill).reshape(count, width, *array.shape[1:])

    def summarize(block: tuple[Array, Array, Array, Array]) -> tuple[Array, ...]:
        part, shift, factors, given = block
        part = part.reshape(width * inner, x.shape[-1])
        logits = widened(kernels.linear(wide.astype(x.dtype), part, None))
        logits = logits.reshape(rows, width, inner) + widened(shift).reshape(1, width, inner)
        if soft:
            shares = given.reshape(width, rows, inner).swapaxes(0, 1)
        else:
            shares = given[None, :, None] == target.reshape(rows, 1, inner)
        shares = ((1 - smoothing) * shares + smoothing / classes) * factors[None, :, None]
        # The peak is finite even where a whole block is masked with -inf.
        peak = lax.stop_gradient(logits).max(1, initial=np.finfo(logits.dtype).min)
        below = logits - peak[:, None]
        weighed = shares * jnp.where((shares == 0) & jnp.isinf(below), 0, below)
        return peak, jnp.exp(below).sum(1), shares.sum(1), weighed.sum(1)

    given = in_blocks(target if soft else jnp.arange(classes))
    blocks = (in_blocks(matrix), in_blocks(bias, -math.inf), in_blocks(weights), given)
    peaks, sums, shares, weighed = lax.map(jax.checkpoint(summarize, prevent_cse=False), blocks)
    gaps = peaks - peaks.max(0, keepdims=True)
    log_total = jnp.log((sums * jnp.exp(gaps)).sum(0, keepdims=True))
    terms: Array = (shares * (log_total - gaps) - weighed).sum(0)
    return terms
