"""Attributes: what the caller needs from a kernel, apart from the operation itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from modkit.errors import ArgumentError
from modkit.kernels.dispatching.operation import DType
from modkit.trace_level import level

Derivatives: TypeAlias = Literal["none", "reverse", "any"]
"""How code will be differentiated. Each kind includes those before it."""

DERIVATIVES: tuple[Derivatives, ...] = get_args(Derivatives)

_ROUNDING = ("bfloat16", "float16")


@dataclass(frozen=True)
class Attributes:
    """What an implementation must offer."""

    precision: str | None = None
    """Of products: ``"bfloat16"`` or ``"float16"`` to round float32 operands to that dtype, or
    any other value of ``jax.default_matmul_precision``."""
    derivatives: Derivatives = "any"
    memory_limit: int | None = None
    """The most scratch memory that one kernel may ask for, in bytes."""
    training: bool = False
    """Whether a `PrimitiveOperation` is part of a training step. `dispatch` sets it."""

    def __post_init__(self) -> None:
        check_derivatives(self.derivatives)
        if self.memory_limit is not None and self.memory_limit < 0:
            raise ArgumentError(f"memory_limit must not be negative, got {self.memory_limit}")

    @property
    def jax_precision(self) -> str | None:
        """The precision, as ``jax.default_matmul_precision`` takes it."""
        return "default" if self.precision in _ROUNDING else self.precision

    def operand_dtype(self, dtype: DType) -> DType:
        """The dtype in which a product multiplies operands of ``dtype``."""
        rounds = dtype == np.float32 and self.precision in _ROUNDING
        return jnp.dtype(self.precision) if rounds else dtype


def check_derivatives(kind: Derivatives) -> None:
    if kind not in DERIVATIVES:
        raise ArgumentError(f"derivatives must be one of {DERIVATIVES}, got {kind!r}")


# Part of every jit's cache key, so no compiled code outlives the attributes it was made for.
_requested = jax.make_user_context(Attributes())
# Needs no place in that key: a jit traces at a level of its own, where the declaration is void.
_declared: ContextVar[tuple[object, Derivatives]] = ContextVar("declared", default=(None, "any"))


@contextmanager
def attributes(
    *,
    precision: str | None = None,
    derivatives: Derivatives | None = None,
    memory_limit: int | None = None,
) -> Iterator[None]:
    """Sets attributes for every kernel in the block. Those left out keep their values."""
    outer: Attributes = _requested.value
    inner = Attributes(
        outer.precision if precision is None else precision,
        outer.derivatives if derivatives is None else derivatives,
        outer.memory_limit if memory_limit is None else memory_limit,
    )
    try:
        with jax.default_matmul_precision(inner.jax_precision):
            pass
    except ValueError as error:
        raise ArgumentError(f"precision {precision!r} is unknown to JAX: {error}") from None
    with _requested(inner):
        yield


@contextmanager
def autocast(dtype: DTypeLike | None = jnp.bfloat16) -> Iterator[None]:
    """Mixed precision: runs the products of the layers in the block in ``dtype``.

    Linear layers, convolutions, attention and recurrent layers round their float32 operands to
    ``dtype`` and sum in float32, in the backward pass too. Weights and results stay float32. It is
    ``kernels.attributes(precision=...)`` with the dtype's name.

    Args:
        dtype: bfloat16 or float16; float32, for full precision in a part of a model; or None,
            which changes nothing.
    """
    with attributes(precision=None if dtype is None else precision_of(dtype)):
        yield


def precision_of(dtype: DTypeLike) -> str:
    """The ``precision`` attribute that `autocast` sets for ``dtype``."""
    try:
        name = jnp.dtype(dtype).name
    except (TypeError, ValueError):
        name = repr(dtype)
    if name not in (*_ROUNDING, "float32"):
        raise ArgumentError(f"the precision must be bfloat16, float16 or float32, got {name}")
    return name


@contextmanager
def implementing(attrs: Attributes) -> Iterator[None]:
    """Gives an implementation its caller's attributes, whose ``with`` blocks may have ended."""
    with (
        _requested(Attributes(attrs.precision, memory_limit=attrs.memory_limit)),
        jax.default_matmul_precision(attrs.jax_precision),
        jax.numpy_rank_promotion("allow"),
        differentiated(attrs.derivatives),
    ):
        yield


@contextmanager
def broadcasting() -> Iterator[None]:
    """Allows rank promotion. It decorates derivative rules, which JAX traces after their kernel."""
    with jax.numpy_rank_promotion("allow"):
        yield


@contextmanager
def differentiated(kind: Derivatives) -> Iterator[None]:
    """Declares how the code traced at the current level will be differentiated.

    The declaration does not reach into a transform inside the block, which may differentiate in
    any way.
    """
    check_derivatives(kind)
    token = _declared.set((level(), kind))
    try:
        yield
    finally:
        _declared.reset(token)


def derivatives() -> Derivatives:
    """How the code being traced will be differentiated: ``"any"`` unless more is known."""
    declared_at, kind = _declared.get()
    if kind != "any" and declared_at == level():
        return kind
    requested: Attributes = _requested.value
    return requested.derivatives


def current_attributes() -> Attributes:
    """The attributes that a kernel called here would get."""
    requested: Attributes = _requested.value
    precision = requested.precision or jax.default_matmul_precision.value
    return Attributes(precision, derivatives(), requested.memory_limit)
