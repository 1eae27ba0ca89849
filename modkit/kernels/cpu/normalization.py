"""Norms as a few sums and one loop each way, with only the input kept for the backward pass.

XLA computes the terms of a sum on the fly only if nothing else uses them, and it merges equal
expressions. So each use of ``x - mean`` gets a copy of the means that XLA cannot tell is one.
"""

from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.cpu.arrays import broadcasting, stored
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes, widened
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.normalization import Norm

_Saved: TypeAlias = tuple[Array, Array, Array, Array, Array]


def _per_channel(op: Norm, statistic: Array) -> Array:
    """Stored if it is repeated, so that no loop has to divide by a group's size."""
    spread = op.per_channel(statistic)
    return spread if spread is statistic else stored(spread)


def _origin(op: Norm, x: Array) -> Array:
    """Each statistic's first element. Distances from it are exact where all elements are near."""
    strides = (*[1] * (x.ndim - 1), x.shape[-1] // op.groups)
    limits = (*op.statistics_shape[:-1], x.shape[-1] - strides[-1] + 1)
    return lax.slice(x, (0,) * x.ndim, limits, strides)


def _deviations(op: Norm, x: Array, origin: Array, offset: Array) -> Array:
    if not op.centred:
        return x
    return x - offset if op.spans_images else x - origin - offset


@broadcasting()
def _forward(
    op: Norm, x: Array, weight: Array, bias: Array
) -> tuple[tuple[Array, Array, Array], _Saved]:
    x = stored(x)
    origin = offset = jnp.zeros(op.statistics_shape, x.dtype)
    if op.centred and op.spans_images:
        offset = op.mean(x)
    elif op.centred:
        origin = _origin(op, x)
        offset = op.mean(x - _per_channel(op, origin))
    centre = _per_channel(op, origin), _per_channel(op, offset)
    first, second = (_deviations(op, x, *each) for each in stored([centre] * 2))
    variance = op.mean(first * first)
    scale = _per_channel(op, lax.rsqrt(variance + op.eps))
    y = second * (scale * weight) + bias
    return (y, origin + offset, variance), (x, weight, *centre, scale)


@broadcasting()
def _backward(op: Norm, saved: _Saved, grads: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    x, *small = saved
    (grad, copies), leading = stored((grads[0], [small] * 3)), tuple(range(x.ndim - 1))
    weights, origins, offsets, scales = zip(*copies, strict=True)
    deviations = [_deviations(op, x, *each) for each in zip(origins, offsets, strict=True)]
    sums = grad.sum(op.axes, keepdims=True)
    if op.axes:
        moments = (grad * deviations[0]).sum(op.axes, keepdims=True)
        slope, weight_grad = op.mean(moments * weights[0]), moments * scales[0]
    else:
        slope = op.mean(grad * weights[0] * deviations[0])
        weight_grad = grad * scales[0] * deviations[1]
    dx = grad * weights[2] - deviations[2] * (_per_channel(op, slope) * scales[2] * scales[2])
    if op.centred:
        dx -= _per_channel(op, op.mean(sums * weights[1]))
    gradients = dx * scales[2], weight_grad.sum(leading), sums.sum(leading)
    # Where ``dx`` does not need those two sums, XLA would keep ``grad`` to do them last.
    return gradients if op.axes else stored(gradients)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _standardise(op: Norm, x: Array, weight: Array, bias: Array) -> tuple[Array, Array, Array]:
    return _forward(op, x, weight, bias)[0]


_standardise.defvjp(_forward, _backward)


def _run(
    op: Norm, x: Array, weight: Array | None, bias: Array | None
) -> tuple[Array, Array, Array]:
    y, mean, variance = _standardise(op, widened(x), *op.coefficients(weight, bias))
    return y.astype(op.dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)


def _refuse(op: Norm, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.shape)


IMPLEMENTATIONS = [Implementation("sums", Norm, _run, _refuse, "cpu", "reverse")]
