"""Norms as a few sums and one loop each way, with only the input kept for the backward pass.

XLA computes the terms of a sum on the fly only if nothing else uses them, and it merges equal
expressions. So each use of ``x - mean`` gets a copy of the means that XLA cannot tell is one.
"""

import math
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes, working_dtype
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.normalization import Norm

_Saved: TypeAlias = tuple[Array, Array, Array, Array, Array]


def _group_mean(op: Norm, terms: Array) -> Array:
    """Over what each statistic spans. ``terms`` may be summed along ``op.axes`` already."""
    sums = terms.sum(op.axes, keepdims=True)
    count = math.prod(op.shape) // math.prod(op.statistics_shape)
    if op.groups == 1:
        return sums.sum(-1, keepdims=True) * (1 / count)
    return sums.reshape(*op.statistics_shape, -1).sum(-1) * (1 / count)


def _per_channel(op: Norm, statistic: Array) -> Array:
    """In a shape that broadcasts against ``x``, so that no loop has to divide by a group's size."""
    if op.groups in (1, op.shape[-1]):
        return statistic
    return stored(jnp.repeat(statistic, op.shape[-1] // op.groups, -1))


def _origin(op: Norm, x: Array) -> Array:
    """Each statistic's first element. Distances from it are exact where all elements are near."""
    strides = (*[1] * (x.ndim - 1), x.shape[-1] // op.groups)
    limits = (*op.statistics_shape[:-1], x.shape[-1] - strides[-1] + 1)
    return lax.slice(x, (0,) * x.ndim, limits, strides)


def _deviations(op: Norm, x: Array, origin: Array, offset: Array) -> Array:
    if not op.centred:
        return x
    return x - offset if op.spans_images else x - origin - offset


def _forward(
    op: Norm, x: Array, weight: Array, bias: Array
) -> tuple[tuple[Array, Array, Array], _Saved]:
    x = stored(x)
    origin = offset = jnp.zeros(op.statistics_shape, x.dtype)
    if op.centred and op.spans_images:
        offset = _group_mean(op, x)
    elif op.centred:
        origin = _origin(op, x)
        offset = _group_mean(op, x - _per_channel(op, origin))
    centre = _per_channel(op, origin), _per_channel(op, offset)
    first, second = (_deviations(op, x, *each) for each in stored([centre] * 2))
    variance = _group_mean(op, first * first)
    scale = _per_channel(op, lax.rsqrt(variance + op.eps))
    y = second * (scale * weight) + bias
    return (y, origin + offset, variance), (x, weight, *centre, scale)


def _backward(op: Norm, saved: _Saved, grads: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    x, *small = saved
    (grad, copies), leading = stored((grads[0], [small] * 3)), tuple(range(x.ndim - 1))
    weights, origins, offsets, scales = zip(*copies, strict=True)
    deviations = [_deviations(op, x, *each) for each in zip(origins, offsets, strict=True)]
    sums = grad.sum(op.axes, keepdims=True)
    if op.axes:
        moments = (grad * deviations[0]).sum(op.axes, keepdims=True)
        slope, weight_grad = _group_mean(op, moments * weights[0]), moments * scales[0]
    else:
        slope = _group_mean(op, grad * weights[0] * deviations[0])
        weight_grad = grad * scales[0] * deviations[1]
    dx = grad * weights[2] - deviations[2] * (_per_channel(op, slope) * scales[2] * scales[2])
    if op.centred:
        dx -= _per_channel(op, _group_mean(op, sums * weights[1]))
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
    wide, channels = working_dtype(op.dtype), op.shape[-1]
    weight = jnp.ones(channels, wide) if weight is None else weight.astype(wide)
    bias = jnp.zeros(channels, wide) if bias is None else bias.astype(wide)
    y, mean, variance = _standardise(op, x.astype(wide), weight, bias)
    return y.astype(op.dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)


def _refuse(op: Norm, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.shape)


IMPLEMENTATIONS = [Implementation("sums", Norm, _run, _refuse, "cpu", "reverse")]
