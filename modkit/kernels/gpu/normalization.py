"""Norms that read their input twice in each pass: once for all the sums, and once for the result.

A variance about the mean would need the mean first, which is one more pass and one more launch.
So both moments are taken at once, about a value of the input that stands in for the mean.
"""

from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.attributes import Attributes, broadcasting
from modkit.kernels.dispatching.operation import why_not_shapes, widened
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.normalization import Norm

_Saved: TypeAlias = tuple[Array, Array, Array, Array, Array]


def _origin(op: Norm, x: Array) -> Array:
    """The median of three of each statistic's elements, so that no single outlier is taken."""
    members = x.shape[-1] // op.groups

    def sample(quarter: int) -> Array:
        spans = [size if axis in op.axes else 0 for axis, size in enumerate(x.shape[:-1])]
        starts = [size * quarter // 4 for size in (*spans, members)]
        sizes = (*op.statistics_shape[:-1], x.shape[-1] - members + 1)
        limits = [start + size for start, size in zip(starts, sizes, strict=True)]
        return lax.slice(x, starts, limits, (*[1] * len(spans), members))

    a, b, c = map(sample, (1, 2, 3))
    return widened(jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c)))


@broadcasting()
def _forward(
    op: Norm, x: Array, weight: Array, bias: Array
) -> tuple[tuple[Array, Array, Array], _Saved]:
    origin = offset = jnp.zeros(op.statistics_shape, weight.dtype)
    if op.centred:
        origin = _origin(op, x)
        offset = op.mean(widened(x) - op.per_channel(origin))
    shifted = widened(x) - op.per_channel(origin)
    variance = jnp.maximum(op.mean(shifted * shifted) - offset * offset, 0)
    scale = op.per_channel(lax.rsqrt(variance + op.eps))
    y = (shifted - op.per_channel(offset)) * scale * weight + bias
    return (y.astype(x.dtype), origin + offset, variance), (x, weight, origin, offset, scale)


@broadcasting()
def _backward(op: Norm, saved: _Saved, grads: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    x, weight, origin, offset, scale = saved
    grad, leading = widened(grads[0]), tuple(range(x.ndim - 1))
    standard = (widened(x) - op.per_channel(origin) - op.per_channel(offset)) * scale
    sums, moments = (each.sum(op.axes, keepdims=True) for each in (grad, grad * standard))
    dx = grad * weight - standard * op.per_channel(op.mean(moments * weight))
    if op.centred:
        dx -= op.per_channel(op.mean(sums * weight))
    return (dx * scale).astype(x.dtype), moments.sum(leading), sums.sum(leading)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _standardise(op: Norm, x: Array, weight: Array, bias: Array) -> tuple[Array, Array, Array]:
    return _forward(op, x, weight, bias)[0]


_standardise.defvjp(_forward, _backward)


def _run(
    op: Norm, x: Array, weight: Array | None, bias: Array | None
) -> tuple[Array, Array, Array]:
    y, mean, variance = _standardise(op, x, *op.coefficients(weight, bias))
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance)


def _refuse(op: Norm, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.shape)


IMPLEMENTATIONS = [Implementation("moments", Norm, _run, _refuse, "gpu", "reverse")]
