"""Cross-entropy that reads the logits once in each pass, and stores nothing else of their size."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.attributes import Attributes, broadcasting
from modkit.kernels.dispatching.operation import why_not_shapes, widened
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.cross_entropy import CrossEntropy, results

_Partial: TypeAlias = tuple[Array, Array, Array]
"""Of some logits: the largest, the sum of the exponentials of all less that, and the label's."""


def _joined(a: _Partial, b: _Partial) -> _Partial:
    ratio = jnp.exp(-jnp.where(a[0] == b[0], 0, jnp.abs(a[0] - b[0])))  # both may be -inf
    total = jnp.where(a[0] > b[0], a[1] + b[1] * ratio, a[1] * ratio + b[1])
    return jnp.maximum(a[0], b[0]), total, a[2] + b[2]


def _is_label(logits: Array, labels: Array) -> Array:
    return jnp.arange(logits.shape[-1]) == labels[..., None]


@jax.custom_vjp
def _summarise(logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    alone = logits, jnp.ones_like(logits), jnp.where(_is_label(logits, labels), logits, 0)
    nothing = tuple(np.array(each, logits.dtype) for each in (-np.inf, 0, 0))
    peak, total, picked = lax.reduce(alone, nothing, _joined, (logits.ndim - 1,))
    return results(peak, total, picked, labels, logits.shape[-1])


@broadcasting()
def _forward(logits: Array, labels: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    peak, log_total, picked = _summarise(logits, labels)
    return (peak, log_total, picked), (logits, labels, peak, log_total)


@broadcasting()
def _backward(saved: tuple[Array, ...], grads: tuple[Array, ...]) -> tuple[Array, None]:
    logits, labels, peak, log_total = saved
    shares = jnp.exp(logits - peak[..., None] - log_total[..., None]) * grads[1][..., None]
    return shares + jnp.where(_is_label(logits, labels), grads[2][..., None], 0), None


_summarise.defvjp(_forward, _backward)


def _run(op: CrossEntropy, logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    peak, log_total, picked = _summarise(widened(logits), labels)
    return lax.stop_gradient(peak), log_total, picked


def _refuse(op: CrossEntropy, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.shape)


IMPLEMENTATIONS = [Implementation("online", CrossEntropy, _run, _refuse, "gpu", "reverse")]
