"""Whether one type may stand for another, by mypy's rules."""

import inspect
from collections import abc
from collections.abc import Sequence
from itertools import zip_longest
from types import GenericAlias
from typing import (
    Any,
    Literal,
    Never,
    NewType,
    NoReturn,
    TypeVar,
    Union,
)

from typing_extensions import get_protocol_members, get_type_hints, is_protocol, is_typeddict

from modkit.core.traits.annotations import hints
from modkit.core.traits.annotations.hints import Hint, alternatives, split

PROMOTIONS: dict[Hint, tuple[type, ...]] = {float: (int,), complex: (int, float)}
"""The classes that are accepted for another, though they do not derive from it."""

CALLABLE: Hint = abc.Callable

# The standard library's classes say nothing at run time of their variance.
_MUTABLE = (abc.MutableSequence, abc.MutableSet, abc.MutableMapping)
_ITEMS: dict[type, Hint] = {str: str, bytes: int, bytearray: int, range: int}


def is_subtype(given: Hint, wanted: Hint) -> bool:
    """Whether a value of type ``given`` is accepted where ``wanted`` is declared."""
    if given is Any or wanted in (Any, object) or given in (Never, NoReturn) or given == wanted:
        return True
    if len(members := alternatives(given)) > 1:
        return all(is_subtype(member, wanted) for member in members)
    if any(is_subtype(given, option) for option in _options(wanted)):
        return True
    if (wider := _widened(given)) is not None:
        return is_subtype(wider, wanted)
    kind, (base, wanted_args) = split(given)[0], split(wanted)
    if not (isinstance(kind, type) and isinstance(base, type)):
        return False
    if is_typeddict(base):
        return is_typeddict(kind) and _has_fields(kind, base)
    if issubclass(kind, PROMOTIONS.get(base, ())):
        return True
    args = arguments_as(given, base)
    if args is None:
        return is_protocol(base) and has_methods(kind, base)
    if base is tuple:
        pairs = tuple_pairs(args, wanted_args)
        return pairs is not None and all(is_subtype(*pair) for pair in pairs)
    if base is CALLABLE:
        return not (args and wanted_args) or _is_subcallable(args, wanted_args)
    return all(
        _fits(variance, arg, wanted_arg)
        for variance, arg, wanted_arg in zip(_variances(base), args, wanted_args, strict=False)
    )


def is_same(first: Hint, second: Hint) -> bool:
    """Whether two spellings are of one type. ``Any`` is the same only as itself."""
    (kind, args), (other, other_args) = split(first), split(second)
    if kind is Union and other is Union:
        return len(args) == len(other_args) and all(
            any(is_same(arg, other_arg) for other_arg in other_args) for arg in args
        )
    if kind is Literal or isinstance(first, list):
        return bool(first == second)
    if kind != other or (kind is tuple and len(args) != len(other_args)):
        return False
    return all(is_same(*pair) for pair in zip_longest(args, other_args, fillvalue=Any))


def has_methods(cls: type, protocol: type) -> bool:
    """Whether a class has a protocol's methods. Attributes set on instances cannot be seen."""
    members = get_protocol_members(protocol)
    return all(hasattr(cls, name) for name in members if callable(getattr(protocol, name, None)))


def arguments_as(hint: Hint, base: type) -> tuple[Hint, ...] | None:
    """The type arguments that ``hint`` has as an instance of ``base``; None if it is not one."""
    cls, args = split(hint)
    if cls is base:
        return args
    if not isinstance(cls, type):
        return None
    if is_typeddict(cls):
        return arguments_as(abc.Mapping[str, object], base)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and not hasattr(base, "_fields"):
        declared, bindings = fields(cls), hints.bind(hints.parameters(cls), args)
        items = tuple(hints.substitute(declared.get(name, Any), bindings) for name in cls._fields)
        return arguments_as(GenericAlias(tuple, items), base)
    if not (base in cls.__mro__ if is_protocol(base) else issubclass(cls, base)):
        return None
    if is_standard(cls):
        return _standard_arguments(cls, args)
    bindings = hints.bind(hints.parameters(cls), args)
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        if (found := arguments_as(hints.substitute(parent, bindings), base)) is not None:
            return found
    return ()


def fields(cls: type) -> dict[str, Hint]:
    """The declared fields of a named tuple or a typed dictionary."""
    try:
        return {name: hints.plain(hint) for name, hint in get_type_hints(cls).items()}
    except NameError:
        return dict.fromkeys(inspect.get_annotations(cls), Any)


def _options(wanted: Hint) -> list[Hint]:
    options = alternatives(wanted)
    return options if options != [wanted] else []


def _widened(hint: Hint) -> Hint | None:
    """The next wider type of a variable, a literal or a ``NewType``."""
    kind, args = split(hint)
    if isinstance(kind, TypeVar):
        return hints.limit(kind)
    if isinstance(kind, NewType):
        return kind.__supertype__
    return type(args[0]) if kind is Literal else None


def widest(hint: Hint) -> Hint:
    """The class behind a variable, a literal or a ``NewType``; any other type as it is."""
    wider = _widened(hint)
    return hint if wider is None else widest(wider)


def is_standard(cls: type) -> bool:
    """Whether this is one of Python's own classes, whose type arguments have a known meaning."""
    return cls.__module__ in ("builtins", "collections", "collections.abc")


def _standard_arguments(cls: type, args: tuple[Hint, ...]) -> tuple[Hint, ...]:
    """A standard class passes its leading arguments on to each of its bases."""
    if cls in _ITEMS:
        return (_ITEMS[cls],)
    if cls is tuple:
        items = [arg for arg in args if arg is not ...]
        return (hints.union(items) if items else Never,)
    return (..., *args) if cls is type and args else args


def _variances(cls: type) -> list[str]:
    if variables := hints.parameters(cls):
        return [_declared_variance(variable) for variable in variables]
    if issubclass(cls, _MUTABLE):
        return ["none", "none"]
    return ["none", "co"] if cls is abc.Mapping else ["co", "co"]


def _declared_variance(variable: Any) -> str:
    if not isinstance(variable, TypeVar):
        return "any"
    if variable.__covariant__ or getattr(variable, "__infer_variance__", False):
        return "co"
    return "contra" if variable.__contravariant__ else "none"


def _fits(variance: str, given: Hint, wanted: Hint) -> bool:
    down = variance in ("contra", "any") or is_subtype(given, wanted)
    return down and (variance in ("co", "any") or is_subtype(wanted, given))


def tuple_pairs(given: Sequence[Hint], wanted: Sequence[Hint]) -> list[tuple[Hint, Hint]] | None:
    """Each item of a tuple with the type wanted of it; None if the lengths do not fit."""
    if any(hints.unpacked(item) is not None for item in (*given, *wanted)):
        return []
    if ... in wanted:
        return [(item, wanted[0]) for item in given if item is not ...]
    if ... in given:
        return [(Any, item) for item in wanted] if given[0] is Any else None
    return [*zip(given, wanted, strict=True)] if len(given) == len(wanted) else None


def _is_subcallable(given: Sequence[Hint], wanted: Sequence[Hint]) -> bool:
    if not is_subtype(given[1], wanted[1]):
        return False
    if not (isinstance(given[0], list) and isinstance(wanted[0], list)):
        return True
    return len(given[0]) == len(wanted[0]) and all(map(is_subtype, wanted[0], given[0]))


def _has_fields(given: type, wanted: type) -> bool:
    present = fields(given)
    return all(
        name in present and _fits("none", present[name], hint)
        for name, hint in fields(wanted).items()
    )
