"""The abstract values that are neither sizes nor arrays.

A Python value that is known stands for itself: ``None``, numbers, strings, ``...``, slices, ranges,
and tuples, lists and dicts of abstract values. An integer that is not known is a symbolic size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias

Value: TypeAlias = Any


class Unknown:
    """A value that the checker knows nothing about. Every operation on it is silent."""

    def __repr__(self) -> str:
        return "unknown"


UNKNOWN: Final = Unknown()


class Scalar:
    """A Python ``float``, ``bool`` or ``str`` whose value is not known."""

    __slots__ = ("kind",)

    def __init__(self, kind: type) -> None:
        self.kind = kind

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


class Custom:
    """A value that a dialect defines, and that never changes. It overrides what it supports.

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
