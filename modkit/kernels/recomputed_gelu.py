"""GELU whose backward pass reads only the input.

Differentiated by JAX, it would write several arrays in the forward pass, each in a loop of its
own. Computing the slope afresh is cheaper than reading them back, on every engine.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.operation import working_dtype
from modkit.kernels.dispatching.registry import Implementation
from modkit.kernels.ops.gelu import Gelu

_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_FLAT = 20.0
"""Beyond this the slope is 0 or 1."""


def _distribution(tanh: bool, x: Array) -> Array:
    odd = jnp.tanh(x * (_LINEAR + _CUBIC * x * x)) if tanh else lax.erf(x * math.sqrt(0.5))
    return 0.5 + 0.5 * odd


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gelu(tanh: bool, x: Array) -> Array:
    return x * _distribution(tanh, x)


@_gelu.defjvp
def _tangent(tanh: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Clipping keeps the powers finite, and keeps XLA from sharing terms with the forward pass.
    x = jnp.clip(primals[0], -_FLAT, _FLAT)
    share = _distribution(tanh, x)
    if tanh:
        density = 2 * share * (1 - share) * (_LINEAR + 3 * _CUBIC * x * x)
    else:
        density = jnp.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return _gelu(tanh, *primals), tangents[0] * (share + x * density)


def _run(op: Gelu, x: Array) -> Array:
    return _gelu(op.tanh, x.astype(working_dtype(op.dtype))).astype(op.dtype)


IMPLEMENTATIONS = [Implementation("recomputing", Gelu, _run)]
