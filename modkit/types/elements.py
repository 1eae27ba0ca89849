"""``Type``, and the one shared instance for each id and for each dtype."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from modkit.errors import ArgumentTypeError
from modkit.types.type_ids import TypeId


class Type:
    """The type of a value. ``str`` gives it as errors, summaries and traces show it."""

    type_id: TypeId

    @property
    def number_type(self) -> TypeId:
        """``type_id`` for a number, and ``UNKNOWN`` for anything else, a tensor included."""
        return TypeId.UNKNOWN

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class ElementType(Type):
    """A type with no parts, such as that of a tensor's elements."""

    type_id: TypeId
    dtype: np.dtype[Any] | None
    """None where values of the type make no array."""

    @property
    def number_type(self) -> TypeId:
        return self.type_id if self.type_id in _NUMBERS else TypeId.UNKNOWN

    @property
    def size(self) -> int:
        """The bytes that one value takes in an array, or 0 if that is not fixed."""
        return 0 if self.dtype is None or self.type_id is TypeId.STRING else self.dtype.itemsize

    def __str__(self) -> str:
        by_id = self.dtype is None or self.type_id is TypeId.STRING
        return self.type_id.value if by_id else str(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is the shared instance again."""
        return element_type, (self.type_id if self.dtype is None else self.dtype,)


ElementLike: TypeAlias = Type | TypeId | DTypeLike

_NUMBERS = {id_: jnp.dtype(id_.value) for id_ in TypeId if hasattr(jnp, id_.value)}
_DTYPES = _NUMBERS | {TypeId.STRING: np.dtypes.StringDType()}
_SHARED = {id_: ElementType(id_, _DTYPES.get(id_)) for id_ in TypeId}
_BY_NAME = {dtype.name: _SHARED[id_] for id_, dtype in _NUMBERS.items()}


def get_type(type_id: TypeId) -> ElementType:
    """The one shared instance of the type with this id."""
    if not isinstance(type_id, TypeId):
        raise ArgumentTypeError(f"expected a TypeId, such as TypeId.FLOAT32, got {type_id!r}")
    return _SHARED[type_id]


def get_size(type_id: TypeId) -> int:
    """The bytes of one number of this type, and 0 for a type that is no number."""
    return get_type(type_id).size


def element_type(element: ElementLike) -> ElementType:
    """The shared type for a dtype or an id. Python's ``float`` and ``int`` mean what JAX does."""
    given: Any = element
    if isinstance(given, ElementType):
        return given
    if isinstance(given, TypeId):
        return get_type(given)
    if any(given is kind for kind in (int, float, complex)):
        return _of_dtype(jax.dtypes.canonicalize_dtype(given))
    if given is not None and not isinstance(given, Type | jax.Array):
        try:
            return _of_dtype(given if is_key_dtype(given) else np.dtype(given))
        except (TypeError, ValueError):
            pass
    raise ArgumentTypeError(f"an element is a number type or a dtype, got {given!r}")


def is_element(value: object) -> bool:
    """Whether a value is meant as an element's type: a string is only if it names a number's."""
    named = isinstance(value, str) and value in _BY_NAME
    return named or isinstance(value, ElementType | TypeId | type | np.dtype)


def is_key_dtype(dtype: Any) -> bool:
    """Whether this is the dtype of JAX's random keys."""
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)


@cache
def _of_dtype(dtype: np.dtype[Any]) -> ElementType:
    if is_key_dtype(dtype):
        return ElementType(TypeId.KEY, dtype)
    if dtype.kind in "SUT":
        return _SHARED[TypeId.STRING]
    return _BY_NAME.get(dtype.name) or ElementType(TypeId.UNKNOWN, dtype)
