"""The bases of operation descriptors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit.types import TensorType

Shape: TypeAlias = tuple[int, ...]
PerAxis: TypeAlias = tuple[int, ...]
Padding: TypeAlias = tuple[tuple[int, int], ...]
DType: TypeAlias = np.dtype[Any]


def working_dtype(dtype: DType) -> DType:
    """float32 for a narrower float, in which sums would stall or overflow; otherwise ``dtype``."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def widened(x: Array) -> Array:
    """``x`` in its `working_dtype`."""
    return x.astype(working_dtype(x.dtype))


def why_not_shapes(*shapes: Shape) -> str | None:
    """The reason for which no tuned kernel takes these shapes, if there is one."""
    sizes = [size for shape in shapes for size in shape]
    if any(map(jax.export.is_symbolic_dim, sizes)):
        return "needs sizes that are not symbolic"
    return "takes no empty array" if 0 in sizes else None


class Operation(ABC):
    """What to compute, on arrays of which shapes. A subclass is a frozen dataclass.

    An operand is an array, None or a tuple of them. With several results, ``out_shape`` and
    ``out_dtype`` are tuples that have an item for each.
    """

    @property
    @abstractmethod
    def out_shape(self) -> Shape | tuple[Shape, ...]:
        """The shape of the result."""

    @property
    @abstractmethod
    def out_dtype(self) -> DType | tuple[DType, ...]:
        """The dtype of the result."""

    reference: Callable[..., Any]
    """A method that computes the result from the operands in plain JAX, on any platform."""

    @property
    def out_type(self) -> TensorType | tuple[TensorType, ...]:
        """The type of the result, to which every implementation is held."""
        dtype: Any = self.out_dtype
        shape: Any = self.out_shape
        several = isinstance(dtype, tuple)
        return tuple(map(TensorType, dtype, shape)) if several else TensorType(dtype, shape)

    def __str__(self) -> str:
        settings = (f"{name}={_text(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)}) -> {self.out_type}"


class Elementwise(Operation):
    """An operation whose result has the ``shape`` and ``dtype`` of its first operand."""

    shape: Shape
    dtype: DType

    @property
    def out_shape(self) -> Shape:
        return self.shape

    @property
    def out_dtype(self) -> DType:
        return self.dtype


def _text(setting: object) -> str:
    if isinstance(setting, type):
        return setting.__name__
    return str(setting) if isinstance(setting, np.dtype) else repr(setting)


class Run(Protocol):
    """Runs an operation with the attributes of the one being differentiated."""

    def __call__(self, op: "PrimitiveOperation", /, *operands: Array) -> Array: ...


class PrimitiveOperation(Operation):
    """An operation whose derivatives are operations too.

    JAX never looks inside its implementations, so each is fast under any order and mode of
    differentiation, and needs no derivative of its own.
    """

    per_example: ClassVar[tuple[bool, ...]]
    """For each operand and then the result, whether its first axis is the batch."""
    multiplies_by_weight: ClassVar[bool] = False
    """Whether an implementation may make its second operand the right side of a product."""

    @property
    @abstractmethod
    def out_shape(self) -> Shape:
        """The shape of its one result."""

    @property
    @abstractmethod
    def out_dtype(self) -> DType:
        """The dtype of its one result."""

    reference: Callable[..., Array]

    @abstractmethod
    def with_batch(self, size: int) -> Self:
        """The same operation on another number of examples."""

    def tangent(self, run: Run, position: int, tangent: Array, *operands: Array) -> Array:
        """The result's tangent, given one operand's. By default it is linear in that operand."""
        return run(self, *operands[:position], tangent, *operands[position + 1 :])

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        """The cotangent of an operand in which it is linear, given the other operands."""
        raise TypeError(f"{type(self).__name__} is not linear in operand {position}")
