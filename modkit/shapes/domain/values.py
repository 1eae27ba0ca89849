"""The abstract values that are neither sizes nor arrays.

A Python value that is known stands for itself: ``None``, numbers, strings, ``...``, slices, ranges,
and tuples, lists and dicts of abstract values. An integer that is not known is a symbolic size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.dims import Dim

Value: TypeAlias = object
"""Any value of the checked program. Code must test which kind it has before it uses one."""


class Custom:
    """A value that a dialect defines, such as a path. It overrides what it supports.

    Each method is given the machine first. For an object that can change, see ``native_class``.
    """

    def attribute(self, m: Any, name: str) -> Value:
        """``value.name``."""
        return UNKNOWN

    def set_attribute(self, m: Any, name: str, value: Value) -> None:
        """``value.name = ...``."""

    def subscript(self, m: Any, key: Value) -> Value:
        """``value[key]``."""
        return UNKNOWN

    def store(self, m: Any, key: Value, value: Value) -> None:
        """``value[key] = ...``."""

    def leave(self, m: Any) -> None:
        """The end of a ``with`` block that the value manages."""

    def as_operand(self, m: Any) -> Value:
        """The value to pass to a shape rule in place of this one."""
        return self

    def as_function(self, m: Any) -> Value:
        """What runs when the value is called."""
        return UNKNOWN


class Unknown(Custom):
    """A value that the checker knows nothing about. Every operation on it is silent."""

    def __repr__(self) -> str:
        return "unknown"

    def as_size(self) -> Dim:
        """The value, where it is used as an integer."""
        return dims.unknown_int()

    def as_array(self) -> Array:
        """The value, where it is used as an array."""
        return unknown_array()


UNKNOWN: Final = Unknown()


class Scalar:
    """A Python ``float``, ``bool`` or ``str`` whose value is not known."""

    __slots__ = ("kind", "may_be_int")

    def __init__(self, kind: type, may_be_int: bool = False) -> None:
        self.kind = kind
        self.may_be_int = may_be_int
        """Whether it is a float only by annotation, which an integer satisfies too."""

    def __repr__(self) -> str:
        return f"some {self.kind.__name__}"


class External:
    """A name whose source is not read, such as ``jax.numpy.sum`` or ``builtins.float``."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, External) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class Native:
    """A function that the checker implements: ``function(context, *args, **kwargs)``."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[..., Value]) -> None:
        self.function = function
