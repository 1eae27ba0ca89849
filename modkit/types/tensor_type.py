"""``TensorType``, and the type of any value."""

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, overload

import jax
import numpy as np

from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.types.elements import ElementLike, ElementType, Type, element_type, get_type
from modkit.types.registry import type_info
from modkit.types.tensors import DenseTensor, DistTensor, StringTensor, Tensor
from modkit.types.type_ids import TypeId

Axis: TypeAlias = int | str


@dataclass(frozen=True, init=False, repr=False)
class TensorType(Type):
    """A tensor's element type, shape and kind. It reads ``float32[batch, 3]``.

    An axis is a size, a name, or an expression in names such as ``"2*n + 1"``. A ``shape`` of None
    is unknown. The kind is dense unless the elements are strings.
    """

    element: ElementType
    shape: tuple[Axis, ...] | None
    kind: type[Tensor]
    type_id = TypeId.TENSOR

    def __init__(
        self,
        element: ElementLike,
        shape: Iterable[Axis] | None = None,
        kind: type[Tensor] = DenseTensor,
    ) -> None:
        element = element_type(element)
        if element.dtype is None and element.type_id is not TypeId.UNKNOWN:
            raise ArgumentTypeError(f"an element is a number type or a dtype, got {element}")
        if isinstance(shape, str) or not isinstance(shape, Iterable | None):
            raise ArgumentTypeError(f"a shape is a tuple of sizes and names, got {shape!r}")
        if not (isinstance(kind, type) and issubclass(kind, Tensor)):
            raise ArgumentTypeError(f"expected a kind of tensor, such as DenseTensor, got {kind!r}")
        if kind in (DenseTensor, DistTensor):  # where an array lies is no part of its type
            kind = StringTensor if element.type_id is TypeId.STRING else DenseTensor
        axes = None if shape is None else tuple(map(_axis, shape))
        vars(self).update(element=element, shape=axes, kind=kind)

    @classmethod
    def of(cls, tensor: Any) -> Self:
        """The type of anything that has a ``shape`` and a ``dtype``."""
        kind = type_info(tensor).kind
        if kind is None or not issubclass(kind, Tensor):
            kind = DenseTensor
        return cls(TypeId.STRING if kind is StringTensor else tensor.dtype, tensor.shape, kind)

    @property
    def nbytes(self) -> int | None:
        """The bytes that it takes when dense, or None if a size is not known."""
        sizes = [axis for axis in self.shape or () if isinstance(axis, int)]
        if self.shape is None or len(sizes) < len(self.shape) or not self.element.size:
            return None
        return math.prod(sizes) * self.element.size

    def __str__(self) -> str:
        axes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        kind = "" if self.kind is DenseTensor else f"{self.kind.__name__} "
        return f"{kind}{self.element}[{axes}]"


def is_symbolic(size: object) -> bool:
    """Whether a traced array's size is a named axis, or derived from one."""
    return bool(jax.export.is_symbolic_dim(size))  # type: ignore[arg-type]


def _axis(axis: Any) -> Axis:
    if isinstance(axis, str) or is_symbolic(axis):
        name = str(axis).strip()
        if not name:
            raise ArgumentError("the name of an axis must not be empty")
        return int(name) if name.isdecimal() else name
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise ArgumentTypeError(f"an axis is a size or a name such as 'batch', got {axis!r}")
    if axis < 0:
        raise ArgumentError(f"an axis has no negative size, got {axis}. Name it, as 'batch'.")
    return operator.index(axis)


@dataclass(frozen=True, repr=False)
class ContainerType(Type):
    """The type of a tuple, a list or a dict."""

    type_id: TypeId
    items: tuple[Type, ...]
    keys: tuple[object, ...] = ()

    def __str__(self) -> str:
        if self.type_id is TypeId.DICT:
            pairs = zip(self.keys, self.items, strict=True)
            return "{" + ", ".join(f"{key!r}: {item}" for key, item in pairs) + "}"
        return str(self.items if self.type_id is TypeId.TUPLE else list(self.items))


@overload
def type_of(value: jax.Array | np.ndarray[Any, Any] | jax.ShapeDtypeStruct, /) -> TensorType: ...
@overload
def type_of(value: object, /) -> Type: ...
def type_of(value: object, /) -> Type:
    """The type of a tensor of any kind, a parameter, a number, a string, or a container of them."""
    if value is None:
        return get_type(TypeId.NONE)
    if isinstance(value, np.generic):
        return element_type(value.dtype)
    for scalar in (bool, int, float, complex, str, bytes):
        if isinstance(value, scalar):
            return element_type(scalar)
    if isinstance(value, tuple | list):
        type_id = TypeId.TUPLE if isinstance(value, tuple) else TypeId.LIST
        return ContainerType(type_id, tuple(map(type_of, value)))
    if isinstance(value, Mapping):
        return ContainerType(TypeId.DICT, tuple(map(type_of, value.values())), tuple(value))
    if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
        try:
            return TensorType.of(value)
        except ArgumentTypeError:  # another library's tensor, with dtypes of its own
            pass
    return get_type(TypeId.UNKNOWN)
