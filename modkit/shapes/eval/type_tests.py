"""The types of values: ``isinstance``, ``type`` and the classes of exceptions."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from modkit.shapes.domain import dtypes, libraries
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.libraries import ArrayLibrary
from modkit.shapes.domain.objects import (
    CONSTANTS,
    Box,
    Class,
    Either,
    Function,
    Generic,
    Instance,
    Iterator,
    Maybe,
    Members,
    Partial,
    Row,
    Truth,
)
from modkit.shapes.domain.values import UNKNOWN, External, Scalar, Value
from modkit.shapes.eval import classes, comparisons

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


_SEQUENCE = {"Sequence", "Iterable", "Sized"}
_TYPES: dict[type, set[str]] = {
    bool: {"bool", "int", "Integral", "Real", "Number"},
    int: {"int", "Integral", "Real", "Number"},
    float: {"float", "Real", "Number"},
    str: {"str", *_SEQUENCE},
    type(None): set(),
    tuple: {"tuple", *_SEQUENCE},
    list: {"list", *_SEQUENCE},
    range: {"range", *_SEQUENCE},
    dict: {"dict", "Mapping", "MutableMapping", "Iterable", "Sized"},
    Members: {"set", "Iterable", "Sized"},
    slice: {"slice"},
    Iterator: {"Iterator", "Iterable"},
    Function: {"Callable"},
    Partial: {"Callable"},
    Class: {"type", "Callable"},
}
"""The last names of the outside types that each kind of value is an instance of."""
_ARRAY_TYPES = {"integer", "floating", "number", "generic"}
_DECIDED = set().union(*_TYPES.values(), _ARRAY_TYPES)
_PROTOCOLS = {"Callable", "Iterable", "Iterator", "Sized"}
_PYTHON_HOMES = ("builtins.", "collections.abc.", "numbers.", "typing.")


def _python_type(value: Value) -> type:
    if isinstance(value, Scalar):
        return value.kind
    return int if type(value) is Sym else tuple if type(value) is Row else type(value)


def is_instance(m: Machine, value: Value, target: Value) -> Truth:
    """``isinstance(value, target)``."""
    if type(value) is Either:
        return comparisons.for_options(value, lambda option: is_instance(m, option, target))
    if type(target) is Generic and target.origin is None:
        target = target.args
    if type(target) is tuple:
        return comparisons.any_of(is_instance(m, value, option) for option in target)
    if target is None:
        return comparisons.identical(value, None)
    if _python_type(value) not in _TYPES and not isinstance(value, Instance | Array | Box):
        return Maybe()
    if type(target) is Class:
        if target.opaque or not target.outside.isdisjoint({"typing.Protocol", "enum.IntEnum"}):
            return Maybe()
        return isinstance(value, Instance | Row) and target in value.cls.mro
    if type(target) is not External:
        return Maybe()
    dialect, name = dialect_of(target.name), target.name.rpartition(".")[2]
    if target.name in dialect.array_types:
        return type(value) is Array and _is_of_library(value, dialect.array_types[target.name])
    if target.name in dialect.box_types:
        return isinstance(value, Box) and value.is_a(name)
    if target.name == "collections.OrderedDict":  # The checker makes it a plain dict.
        return type(value) in (dict, Instance) and Maybe()
    is_known = target.name.startswith(_PYTHON_HOMES) or (
        name in _ARRAY_TYPES and dialect.array_types
    )
    return _is_of_outside_type(value, name) if is_known else Maybe()


def _is_of_library(array: Array, library: ArrayLibrary) -> Truth:
    owns = libraries.is_instance(array, library)
    return Maybe() if owns is None else owns


def _is_of_outside_type(value: Value, name: str) -> Truth:
    if name not in _DECIDED:
        return name == "object" or Maybe()
    if type(value) is Instance:
        is_dict = name in _TYPES[dict] and classes.MAPPING in value.cls.outside
        return is_dict or (name in _PROTOCOLS and Maybe())
    if isinstance(value, Box):
        return False
    if type(value) is Array:
        return _array_is(value, name)
    if type(value) is Scalar and value.kind is float and name in _TYPES[int] - _TYPES[float]:
        return Maybe()  # Where a float is declared, an integer may be passed.
    return name in _TYPES[_python_type(value)] or (
        type(value) is Partial and name == "type" and Maybe()
    )


def _array_is(array: Array, name: str) -> Truth:
    if name in ("Iterable", "Sized"):
        return True
    unsure = array.library.has_scalars or array.dtype is dtypes.ANY
    may_be_scalar = unsure and array.rank in (0, None)
    return (
        Maybe() if may_be_scalar and name in _ARRAY_TYPES | _TYPES[int] | _TYPES[float] else False
    )


def is_subclass(child: Value, target: Value) -> Truth:
    """``issubclass(child, target)``."""
    if type(target) is tuple:
        return comparisons.any_of(is_subclass(child, option) for option in target)
    if type(child) is Class and type(target) is Class and not (child.opaque or target.opaque):
        return target in child.mro or ("typing.Protocol" in target.outside and Maybe())
    return Maybe()


def type_of(value: Value) -> Value:
    """``type(value)``."""
    if isinstance(value, Instance | Row):
        return value.cls
    kind = _python_type(value)
    exact = type(value) in CONSTANTS or type(value) in (Sym, tuple, list, dict)
    return External(f"builtins.{kind.__name__}") if exact else UNKNOWN


def exception_class(value: Value) -> type[BaseException] | None:
    """The nearest exception class of Python's or a library's that a class value stands for."""
    if type(value) is Class:
        found = (exception_class(External(name)) for name in sorted(value.outside))
        return next(filter(None, found), None)
    if type(value) is not External:
        return None
    home, _, name = value.name.partition(".")
    kind = getattr(builtins if home == "builtins" else dialect_of(home).errors, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, BaseException) else None
