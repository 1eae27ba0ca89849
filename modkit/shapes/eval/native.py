"""The tables of outside functions and classes that the interpreter implements itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from modkit.shapes.domain.dialect import ModuleLibrary
from modkit.shapes.domain.objects import Descriptor
from modkit.shapes.domain.values import UNKNOWN, Native, Value

_F = TypeVar("_F", bound=Callable[..., Value])


class Builtin(Native):
    """A native function that gets the machine, and the program's values unconverted.

    Unless ``starred`` is set, a call with ``*args`` or ``**kwargs`` of unknown length is not
    followed.
    """

    __slots__ = ("starred",)

    def __init__(self, function: Callable[..., Value], starred: bool = False) -> None:
        super().__init__(function)
        self.starred = starred


class NativeClass(NamedTuple):
    """A library's class whose source is not read. Users' classes can derive from it."""

    methods: Mapping[str, Callable[..., Value]]
    """Each takes the machine, the instance, and the call's arguments."""
    bases: tuple[str, ...] = ()
    """Dotted names of native classes, or of classes in a library's source."""
    protocol: ModuleLibrary | None = None
    attributes: Mapping[str, Value] = {}


BUILTINS: dict[str, Builtin] = {}
CLASSES: dict[str, NativeClass] = {}
"""``BUILTINS`` and ``CLASSES`` are keyed by canonical dotted names, and filled by dialects."""


def implements(home: str, names: str, starred: bool = False) -> Callable[[_F], _F]:
    """Enter a function in the table: ``@implements("builtins", "min max")``."""

    def enter(function: _F) -> _F:
        BUILTINS.update({f"{home}.{name}": Builtin(function, starred) for name in names.split()})
        return function

    return enter


def method(function: Callable[..., Value]) -> Descriptor:
    """A function as a method of an interpreted class."""
    return Descriptor("method", Builtin(function, starred=True))


def identity(m: object, value: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Gives back its first argument."""
    return value


def ignore(m: object, /, *args: Value, **kwargs: Value) -> None:
    """Has no effect that matters to shapes."""


def opaque(m: object, /, *args: Value, **kwargs: Value) -> Value:
    """Changes nothing, and gives something that is not known."""
    return UNKNOWN
