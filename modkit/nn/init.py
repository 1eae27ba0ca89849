"""Initial values, drawn on the host from modkit's random stream, so that nothing is compiled.

A function without a trailing underscore returns a float32 NumPy array, for ``Parameter(...)``.
One with it is PyTorch's: it overwrites a parameter or a buffer, and returns it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from modkit.core.state.abstract import ABSTRACT, undrawn
from modkit.core.state.cells import Cell
from modkit.core.state.random import host_generator
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError
from modkit.nn.arguments import check_choice, check_int, check_number

Values: TypeAlias = NDArray[np.float32]
FanMode: TypeAlias = Literal["fan_in", "fan_out"]
# A layer's bias may be None by its type. `zeros_(layer.bias)` is refused only if it really is.
C = TypeVar("C", bound=Cell | None)

_GAINS = {
    **dict.fromkeys(("linear", "sigmoid", "conv1d", "conv2d", "conv3d"), 1.0),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def constant(shape: Sequence[int], value: float) -> Values:
    """``value`` everywhere."""
    return np.full(shape, value, dtype=np.float32)


def zeros(shape: Sequence[int]) -> Values:
    """Zero everywhere."""
    return np.zeros(shape, np.float32)


def ones(shape: Sequence[int]) -> Values:
    """One everywhere."""
    return constant(shape, 1.0)


def uniform(shape: Sequence[int], a: float = 0.0, b: float = 1.0) -> Values:
    """Uniform from ``a`` to ``b``."""
    check_number("b", b, a, op="uniform")
    if ABSTRACT.get():
        return undrawn(shape)
    values = host_generator().random(tuple(shape), dtype=np.float32)
    values *= b - a
    values += a
    return values


def normal(shape: Sequence[int], mean: float = 0.0, std: float = 1.0) -> Values:
    """Normal, with this mean and standard deviation."""
    check_number("std", std, 0, op="normal")
    if ABSTRACT.get():
        return undrawn(shape)
    # The Box-Muller transform vectorises, and so is over twice as fast as NumPy's own sampler.
    count = math.prod(shape)
    pairs = host_generator().random((2, (count + 1) // 2), dtype=np.float32)
    radius, angle = pairs[0], pairs[1]
    np.log(np.subtract(1, radius, out=radius), out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    radius *= std
    angle *= 2 * math.pi
    cosine = np.cos(angle)
    np.multiply(np.sin(angle, out=angle), radius, out=angle)
    radius *= cosine
    pairs += mean
    return pairs.reshape(-1)[:count].reshape(shape)


def fan_in_uniform(shape: Sequence[int], fan_in: int) -> Values:
    """Uniform within ``±1 / sqrt(fan_in)``: the default for most weights and biases."""
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0.0
    return uniform(shape, -bound, bound)


def xavier_uniform(shape: Sequence[int], gain: float = 1.0) -> Values:
    """Uniform, with variance ``2 * gain**2 / (fan_in + fan_out)``."""
    bound = math.sqrt(3) * _xavier_std(shape, gain)
    return uniform(shape, -bound, bound)


def xavier_normal(shape: Sequence[int], gain: float = 1.0) -> Values:
    """Normal, with variance ``2 * gain**2 / (fan_in + fan_out)``."""
    return normal(shape, 0.0, _xavier_std(shape, gain))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through ``nonlinearity``.

    ``param`` is the negative slope of ``"leaky_relu"``.
    """
    check_choice("nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"), op="calculate_gain")
    if nonlinearity != "leaky_relu":
        return _GAINS[nonlinearity]
    slope = 0.01 if param is None else param
    check_number("param", slope, op="calculate_gain")
    return math.sqrt(2 / (1 + slope**2))


def constant_(tensor: C, val: float) -> C:
    """Fill with ``val``."""
    return _write(tensor, np.broadcast_to(val, _shape_of(tensor)))


def zeros_(tensor: C) -> C:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: C) -> C:
    """Fill with ones."""
    return constant_(tensor, 1)


def uniform_(tensor: C, a: float = 0.0, b: float = 1.0) -> C:
    """Fill uniformly from ``a`` to ``b``."""
    return _draw(tensor, lambda shape: uniform(shape, a, b))


def normal_(tensor: C, mean: float = 0.0, std: float = 1.0) -> C:
    """Fill from a normal distribution. The parts of a complex number share its variance."""
    spread = std / math.sqrt(2) if _is_complex(tensor) else std
    return _draw(tensor, lambda shape: normal(shape, mean, spread))


def fan_in_uniform_(tensor: C, fan_in: int) -> C:
    """Fill as :func:`fan_in_uniform` does."""
    return _draw(tensor, lambda shape: fan_in_uniform(shape, fan_in))


def trunc_normal_(
    tensor: C, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> C:
    """Fill from the part of a normal distribution that lies between the values ``a`` and ``b``."""
    if not (std > 0 and a < b):
        raise ArgumentError(f"needs std > 0 and a < b, got {std=}, {a=}, {b=}", op="trunc_normal_")
    shape = _shape_of(tensor)
    if _stays_abstract(tensor):
        return tensor
    standard = _truncated(math.prod(shape), (a - mean) / std, (b - mean) / std)
    return _write(tensor, np.clip(mean + std * standard, a, b).reshape(shape))


def xavier_uniform_(tensor: C, gain: float = 1.0) -> C:
    """Fill as :func:`xavier_uniform` does."""
    return _draw(tensor, lambda shape: xavier_uniform(shape, gain))


def xavier_normal_(tensor: C, gain: float = 1.0) -> C:
    """Fill as :func:`xavier_normal` does."""
    return normal_(tensor, 0.0, _xavier_std(_shape_of(tensor), gain))


def kaiming_uniform_(
    tensor: C, a: float = 0, mode: FanMode = "fan_in", nonlinearity: str = "leaky_relu"
) -> C:
    """Fill uniformly, with variance ``calculate_gain(nonlinearity, a)**2 / fan``."""
    bound = math.sqrt(3) * _kaiming_std(_shape_of(tensor), a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: C, a: float = 0, mode: FanMode = "fan_in", nonlinearity: str = "leaky_relu"
) -> C:
    """Fill normally, with variance ``calculate_gain(nonlinearity, a)**2 / fan``."""
    return normal_(tensor, 0.0, _kaiming_std(_shape_of(tensor), a, mode, nonlinearity))


def eye_(tensor: C) -> C:
    """Fill a matrix with the identity."""
    rows, columns = _shape_of(tensor, ranks=(2,))
    if _stays_abstract(tensor):
        return tensor
    return _write(tensor, np.eye(rows, columns))


def dirac_(tensor: C, groups: int = 1) -> C:
    """Fill a convolution's weight so that it passes on as many of its input channels as it can."""
    shape = _shape_of(tensor, ranks=(3, 4, 5))
    check_int("groups", groups, op="dirac_")
    if shape[0] % groups:
        raise ArgumentError(f"cannot split {shape[0]} channels into {groups} groups", op="dirac_")
    impulse = zeros(shape[2:])
    impulse[tuple(size // 2 for size in shape[2:])] = 1
    channels = np.tile(np.eye(shape[0] // groups, shape[1]), (groups, 1))
    return _write(tensor, np.multiply.outer(channels, impulse))


def orthogonal_(tensor: C, gain: float = 1.0) -> C:
    """Fill with orthonormal rows or columns, times ``gain``. Later axes count as columns."""
    shape = _shape_of(tensor)
    columns, rows = _fans(shape)[0], shape[0]
    if _stays_abstract(tensor):
        return tensor
    q, r = np.linalg.qr(normal((max(rows, columns), min(rows, columns))))
    # QR alone favours some signs; this makes every orthogonal matrix equally likely.
    q *= np.where(np.diag(r) < 0, -gain, gain)
    return _write(tensor, (q.T if rows < columns else q).reshape(shape))


def sparse_(tensor: C, sparsity: float, std: float = 0.01) -> C:
    """Fill a matrix normally, but for the fraction ``sparsity`` of each column, which is zero."""
    shape = _shape_of(tensor, ranks=(2,))
    check_number("sparsity", sparsity, 0, 1, op="sparse_")
    if _stays_abstract(tensor):
        return tensor
    values = normal(shape, 0.0, std)
    values[: math.ceil(sparsity * shape[0])] = 0
    return _write(tensor, host_generator().permuted(values, axis=0))


def _cell(tensor: Cell | None) -> Cell:
    if not isinstance(tensor, Cell):
        raise ArgumentTypeError(
            f"an in-place initialiser takes a Parameter or a Buffer, such as layer.weight, "
            f"not {type(tensor).__name__}"
        )
    return tensor


def _stays_abstract(tensor: Cell | None) -> bool:
    return ABSTRACT.get() and _cell(tensor).is_abstract


def _shape_of(tensor: Cell | None, ranks: tuple[int, ...] | None = None) -> tuple[int, ...]:
    shape = _cell(tensor).shape
    if ranks is not None and len(shape) not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ShapeError(f"this initialiser takes {wanted} axes, got shape {shape}")
    return shape


def _is_complex(tensor: Cell | None) -> bool:
    return jnp.issubdtype(_cell(tensor).dtype, jnp.complexfloating)


def _draw(tensor: C, sample: Callable[[Sequence[int]], Values]) -> C:
    """Fill with a sample of its shape, or with one for each part of a complex number."""
    shape = _shape_of(tensor)
    if _is_complex(tensor) and not _stays_abstract(tensor):
        return _write(tensor, sample(shape) + 1j * sample(shape))
    return _write(tensor, sample(shape))


def _write(tensor: C, values: NDArray[Any]) -> C:
    cell = _cell(tensor)
    if values.dtype.kind == "f" and not jnp.issubdtype(cell.dtype, jnp.inexact):
        raise ShapeError(f"this initialiser gives floats, which {cell!r} cannot hold")
    if not _stays_abstract(tensor):
        cell.value = values.astype(cell.dtype, copy=False)
    return tensor


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) < 2:
        raise ShapeError(f"this initialiser takes at least 2 axes, got shape {tuple(shape)}")
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


def _xavier_std(shape: Sequence[int], gain: float) -> float:
    fan_in, fan_out = _fans(shape)
    return gain * math.sqrt(2 / max(fan_in + fan_out, 1))


def _kaiming_std(shape: Sequence[int], a: float, mode: FanMode, nonlinearity: str) -> float:
    check_choice("mode", mode, ("fan_in", "fan_out"), op="a Kaiming initialiser")
    fan_in, fan_out = _fans(shape)
    fan = fan_in if mode == "fan_in" else fan_out
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def _truncated(count: int, low: float, high: float) -> NDArray[np.float64]:
    """Standard normal draws between ``low`` and ``high``, by rejection."""
    generator = host_generator()
    peak = min(max(0.0, low), high)
    # Further than this from its peak the density is under exp(-18) of it.
    reach = math.hypot(peak, 6.0)
    values = np.empty(count)
    done = 0
    while done < count:
        if low < -1 and high > 1:
            drawn = generator.standard_normal(count - done)
            kept = drawn[(low <= drawn) & (drawn <= high)]
        else:
            # Normal proposals would almost never land in a narrow interval or a far tail.
            drawn = generator.uniform(max(low, -reach), min(high, reach), count - done)
            kept = drawn[generator.random(drawn.size) < np.exp((peak**2 - drawn**2) / 2)]
        values[done : done + kept.size] = kept
        done += kept.size
    return values
