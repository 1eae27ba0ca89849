"""Guards for the arguments of layers and functions. ``op`` is the name that the error gives."""

from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from modkit.core.module.base import DeviceLike, Module
from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.types.tensor_type import is_symbolic

Device: TypeAlias = DeviceLike | None
DType: TypeAlias = DTypeLike | None
IntOrInts: TypeAlias = int | Sequence[int]


def place(layer: Module, device: Device, dtype: DType, *, drawn: bool = True) -> None:
    """Apply a constructor's ``device=`` and ``dtype=`` to the state that it has made.

    Weights that it has ``drawn`` are drawn again for a complex dtype, with imaginary parts.
    """
    if dtype is not None and not jnp.issubdtype(dtype, jnp.inexact):
        raise ArgumentTypeError(
            f"needs a floating-point dtype, got {jnp.dtype(dtype)}", op=type(layer).__name__
        )
    if device is not None or dtype is not None:
        layer.to(device, dtype)
    is_complex = dtype is not None and jnp.issubdtype(dtype, jnp.complexfloating)
    if is_complex and drawn and hasattr(layer, "reset_parameters"):
        layer.reset_parameters()


def check_int(name: str, value: int, minimum: int | None = 1, *, op: str) -> None:
    """Refuse anything but an integer of at least ``minimum``."""
    if isinstance(value, bool) or not (isinstance(value, (int, np.integer)) or is_symbolic(value)):
        raise ArgumentTypeError(f"needs an integer for {name}, got {_shown(value)}", op=op)
    if minimum is not None and value < minimum:
        raise ArgumentError(f"needs {name} of at least {minimum}, got {value}", op=op)


def check_number(
    name: str, value: float, low: float | None = None, high: float | None = None, *, op: str
) -> None:
    """Refuse anything but a real number from ``low`` to ``high``, both included."""
    if isinstance(value, bool) or not isinstance(value, (int, float, np.integer, np.floating)):
        raise ArgumentTypeError(f"needs a number for {name}, got {_shown(value)}", op=op)
    if low is not None and not value >= low:
        raise ArgumentError(f"needs {name} of at least {low}, got {value}", op=op)
    if high is not None and not value <= high:
        raise ArgumentError(f"needs {name} of at most {high}, got {value}", op=op)


def check_positive(name: str, value: float, *, op: str) -> None:
    """Refuse anything but a real number above zero."""
    check_number(name, value, op=op)
    if not value > 0:
        raise ArgumentError(f"needs {name} above 0, got {value}", op=op)


def check_choice(name: str, value: object, choices: Sequence[object], *, op: str) -> None:
    """Refuse anything but one of ``choices``."""
    if isinstance(value, (Array, np.ndarray)) or value not in choices:
        raise ArgumentError(f"needs {name} to be one of {choices}, got {_shown(value)}", op=op)


def _shown(value: object) -> str:
    if isinstance(value, (Array, np.ndarray)) and value.ndim > 0:
        return f"an array of shape {value.shape}. Build a layer first, and then call it on arrays"
    return f"{value!r}"


def per_axis(
    name: str, value: IntOrInts, rank: int, minimum: int | None = 1, *, op: str
) -> tuple[int, ...]:
    """One integer for each of ``rank`` axes, from a single integer or from ``rank`` of them."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank:
        raise ArgumentError(f"needs one integer or {rank} for {name}, got {value!r}", op=op)
    for each in values:
        check_int(name, each, minimum, op=op)
    return tuple(each if is_symbolic(each) else int(each) for each in values)
