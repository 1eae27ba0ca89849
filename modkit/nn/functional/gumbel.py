"""Differentiable samples of classes."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.core.state.cells import Operand
from modkit.core.state.host_reports import check
from modkit.core.state.random import next_key
from modkit.errors import ArgumentError
from modkit.nn.arguments import check_positive
from modkit.nn.functional.reduction import stretched
from modkit.nn.inputs import axis_of, floating, widened


def gumbel_softmax(
    logits: Operand,
    tau: Operand | float = 1.0,
    hard: bool = False,
    eps: float = 1e-10,
    dim: int = -1,
) -> Array:
    """``softmax((logits + noise) / tau)`` along ``dim``, with Gumbel noise in either mode.

    With ``hard`` the result is one-hot, and has the soft one's gradient. ``tau`` may be an array,
    to train it, or to anneal it without compiling. As in PyTorch, ``eps`` has no effect.
    """
    op = "gumbel_softmax"
    x = floating(logits, op=op)
    axis, wide = axis_of(dim, x.shape, op=op), widened(x)
    if isinstance(tau, (int, float)):
        check_positive("tau", tau, op=op)
    else:
        tau = jnp.broadcast_to(stretched("tau", tau, x.shape, op=op), x.shape)
        check(tau > 0, ArgumentError("needs tau above 0", op=op))
        tau = jnp.where(tau > 0, tau, jnp.nan)
    noisy = wide + jax.random.gumbel(next_key(), x.shape, wide.dtype)
    soft = jax.nn.softmax(noisy / tau, axis)
    if not hard:
        return soft.astype(x.dtype)
    chosen = lax.broadcasted_iota(jnp.int32, x.shape, axis) == noisy.argmax(axis, keepdims=True)
    return (chosen + (soft - lax.stop_gradient(soft))).astype(x.dtype)
