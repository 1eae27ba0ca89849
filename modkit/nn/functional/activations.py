"""Activations. ``inplace`` has no effect.

At a kink the derivative is PyTorch's, which is why some are spelled out although ``jax.nn`` has
them. Each comparison is turned so that NaN passes through.
"""

import warnings
from collections.abc import Callable
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand, as_array
from modkit.core.state.random import next_key
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import DType, check_choice, check_number
from modkit.nn.inputs import axis_of, floating, held_by, inexact, widened

Approximation: TypeAlias = Literal["none", "tanh"]

# Outside of a jit, its custom derivative costs more Python time than a small layer's arithmetic.
_relu = jax.jit(jax.nn.relu, inline=True)


def relu(input: Operand, inplace: bool = False) -> Array:
    """``max(x, 0)``."""
    y: Array = _relu(as_array(input))
    return y


def threshold(input: Operand, threshold: float, value: float, inplace: bool = False) -> Array:
    """``x`` where it is above ``threshold``, and ``value`` elsewhere."""
    x = as_array(input)
    limit = held_by(x, "threshold", threshold, op="threshold")
    return jnp.where(x <= limit, held_by(x, "value", value, op="threshold"), x).astype(x.dtype)


def hardtanh(
    input: Operand, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Array:
    """``x`` clipped to the range from ``min_val`` to ``max_val``."""
    check_number("max_val", max_val, min_val, op="hardtanh")
    x = as_array(input)
    low = held_by(x, "min_val", min_val, op="hardtanh")
    high = held_by(x, "max_val", max_val, op="hardtanh")
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x)).astype(x.dtype)


def relu6(input: Operand, inplace: bool = False) -> Array:
    """``min(max(x, 0), 6)``."""
    return hardtanh(input, 0, 6)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Array:
    """``x`` where it is positive, and ``negative_slope * x`` elsewhere."""
    return _leak(floating(input, op="leaky_relu"), negative_slope)


def prelu(input: Operand, weight: Operand) -> Array:
    """Leaky ReLU with the slopes in ``weight``: a single one, or one for each channel (axis 1)."""
    x, weight = floating(input, op="prelu"), as_array(weight)
    if weight.ndim > 1:
        raise ShapeError(f"takes a weight of at most 1 axis, got {weight.shape}", op="prelu")
    if weight.size == 1:
        return _leak(x, weight.reshape(()))
    channels = x.shape[1] if x.ndim > 1 else 1
    if channels != weight.size:
        raise ShapeError(f"takes {weight.size} channels, got {channels} in {x.shape}", op="prelu")
    return _leak(x, weight.reshape((1, channels) + (1,) * (x.ndim - 2)))


def rrelu(
    input: Operand,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Array:
    """Leaky ReLU with slopes uniform from ``lower`` to ``upper``; their mean if not training."""
    check_number("upper", upper, lower, op="rrelu")
    x = floating(input, op="rrelu")
    if not training:
        return _leak(x, (lower + upper) / 2)
    return _leak(x, jax.random.uniform(next_key(), x.shape, jnp.float32, lower, upper))


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Array:
    """``x`` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""
    x = floating(input, op="elu")
    return jax.nn.elu(widened(x), alpha).astype(x.dtype)


def celu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Array:
    """``x`` where it is positive, and ``alpha * (exp(x / alpha) - 1)`` elsewhere."""
    check_divisor("alpha", alpha, op="celu")
    x = floating(input, op="celu")
    negative_part = jnp.where(x > 0, 0, widened(x))
    return jnp.where(x > 0, x, alpha * jnp.expm1(negative_part / alpha)).astype(x.dtype)


def selu(input: Operand, inplace: bool = False) -> Array:
    """``1.0507 * elu(x, alpha=1.6733)``, which keeps mean 0 and variance 1."""
    x = floating(input, op="selu")
    return jax.nn.selu(widened(x)).astype(x.dtype)


def gelu(input: Operand, approximate: Approximation = "none") -> Array:
    """``x`` times the normal distribution function of ``x``. Unlike JAX's, exact by default."""
    check_choice("approximate", approximate, ("none", "tanh"), op="gelu")
    x = floating(input, op="gelu")
    y: Array = kernels.dispatch(kernels.Gelu(x.shape, x.dtype, approximate == "tanh"), x)
    return y


def sigmoid(input: Operand) -> Array:
    """``1 / (1 + exp(-x))``."""
    x = _inexact(input)
    return jax.nn.sigmoid(widened(x)).astype(x.dtype)


def logsigmoid(input: Operand) -> Array:
    """``log(sigmoid(x))``, without underflow."""
    x = floating(input, op="logsigmoid")
    return jax.nn.log_sigmoid(widened(x)).astype(x.dtype)


def hardsigmoid(input: Operand, inplace: bool = False) -> Array:
    """``x / 6 + 1 / 2``, clipped to the range from 0 to 1."""
    x = floating(input, op="hardsigmoid")
    return (relu6(widened(x) + 3) / 6).astype(x.dtype)


def tanh(input: Operand) -> Array:
    """The hyperbolic tangent."""
    return jnp.tanh(as_array(input))


def silu(input: Operand, inplace: bool = False) -> Array:
    """``x * sigmoid(x)``."""
    x = inexact(input, op="silu")
    return jax.nn.silu(widened(x)).astype(x.dtype)


def hardswish(input: Operand, inplace: bool = False) -> Array:
    """``x * hardsigmoid(x)``."""
    x = floating(input, op="hardswish")
    return (x * hardsigmoid(widened(x))).astype(x.dtype)


def mish(input: Operand, inplace: bool = False) -> Array:
    """``x * tanh(softplus(x))``."""
    x = floating(input, op="mish")
    return jax.nn.mish(widened(x)).astype(x.dtype)


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """``log(1 + exp(beta * x)) / beta``, and just ``x`` where ``beta * x`` passes ``threshold``."""
    check_divisor("beta", beta, op="softplus")
    x = floating(input, op="softplus")
    scaled = beta * widened(x)
    return jnp.where(scaled > threshold, x, jax.nn.softplus(scaled) / beta).astype(x.dtype)


def softsign(input: Operand) -> Array:
    """``x / (1 + |x|)``."""
    x = _inexact(input)
    return jax.nn.soft_sign(widened(x)).astype(x.dtype)


def hardshrink(input: Operand, lambd: float = 0.5) -> Array:
    """Zero where ``|x| <= lambd``, and ``x`` elsewhere."""
    x = floating(input, op="hardshrink")
    return jnp.where(jnp.abs(x) <= lambd, 0, x)


def softshrink(input: Operand, lambd: float = 0.5) -> Array:
    """``x`` moved towards zero by ``lambd``, and not past it."""
    check_number("lambd", lambd, 0, op="softshrink")
    x = floating(input, op="softshrink")
    return jnp.where(jnp.abs(x) <= lambd, 0, x - lambd * jnp.sign(x)).astype(x.dtype)


def tanhshrink(input: Operand) -> Array:
    """``x - tanh(x)``."""
    x = _inexact(input)
    return (x - jnp.tanh(widened(x))).astype(x.dtype)


def glu(input: Operand, dim: int = -1) -> Array:
    """``a * sigmoid(b)``, where ``a`` and ``b`` are the halves of ``x`` along ``dim``."""
    x = floating(input, op="glu")
    axis = axis_of(dim, x.shape, op="glu")
    if x.shape[axis] % 2 != 0:
        raise ShapeError(f"halves axis {dim}, which has an odd size in {x.shape}", op="glu")
    return jax.nn.glu(widened(x), axis).astype(x.dtype)


def softmax(input: Operand, dim: int | None = None, *, dtype: DType = None) -> Array:
    """``exp(x)``, scaled to sum to 1 along ``dim``. ``dtype`` casts the input first."""
    x, axis = _scores(input, dim, dtype, op="softmax")
    return _along(jax.nn.softmax, x, axis)


def softmin(input: Operand, dim: int | None = None, *, dtype: DType = None) -> Array:
    """``softmax(-x)``."""
    x, axis = _scores(input, dim, dtype, op="softmin")
    return softmax(-x, axis)


def log_softmax(input: Operand, dim: int | None = None, *, dtype: DType = None) -> Array:
    """``log(softmax(x))``, without underflow."""
    x, axis = _scores(input, dim, dtype, op="log_softmax")
    return _along(jax.nn.log_softmax, x, axis)


def check_divisor(name: str, value: float, *, op: str) -> None:
    """Refuse anything but a number other than zero."""
    check_number(name, value, op=op)
    if value == 0:
        raise ArgumentError(f"divides by {name}, which is 0", op=op)


def _along(function: Callable[[Array, int], Array], x: Array, axis: int) -> Array:
    if axis == 1 and x.ndim >= 4:  # The kernels around it keep an image's channels last.
        return jnp.moveaxis(function(widened(jnp.moveaxis(x, 1, -1)), -1), -1, 1).astype(x.dtype)
    return function(widened(x), axis).astype(x.dtype)


def _leak(x: Array, slope: Array | float) -> Array:
    return jnp.where(x > 0, x, slope * widened(x)).astype(x.dtype)


def _inexact(x: Operand) -> Array:
    x = as_array(x)
    return x if jnp.issubdtype(x.dtype, jnp.floating) else widened(x)


def _scores(x: Operand, dim: int | None, dtype: DType, *, op: str) -> tuple[Array, int]:
    x = floating(x if dtype is None else as_array(x).astype(dtype), op=op)
    if dim is None:
        dim = 0 if x.ndim in (1, 3) else 1
        warnings.warn(f"{op} was given no dim, and takes axis {dim} of {x.shape}", stacklevel=3)
    return x, axis_of(dim, x.shape, op=op)
