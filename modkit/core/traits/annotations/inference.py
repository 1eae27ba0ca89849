"""Infers type variables from the types of arguments, by mypy's rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from types import NoneType
from typing import Any, Generic, ParamSpec, TypeVar, TypeVarTuple, Union

from modkit.core.traits.annotations import hints
from modkit.core.traits.annotations.hints import Hint, alternatives, split
from modkit.core.traits.annotations.subtyping import (
    CALLABLE,
    arguments_as,
    is_subtype,
    tuple_pairs,
    widest,
)


def solve(variables: Iterable[Any], pairs: Iterable[tuple[Hint, Hint]]) -> dict[Any, Hint] | None:
    """Infer variables from ``(given, wanted)`` pairs; None if one breaks its bound."""
    lower: dict[Any, list[Hint]] = defaultdict(list)
    upper: dict[Any, list[Hint]] = defaultdict(list)
    variables = [*dict.fromkeys(variables)]
    for given, wanted in pairs:
        for variable, found, from_below in _bounds(given, wanted, True):
            (lower if from_below else upper)[variable].append(found)
    solution: dict[Any, Hint] = {}
    for variable in variables:
        found = lower[variable] or upper[variable][:1]
        if not found:
            solution |= hints.bind([variable], ())
        elif isinstance(variable, TypeVar):
            if (chosen := _choose(variable, found)) is None:
                return None
            solution[variable] = chosen
        else:
            solution[variable] = found[0]
    return solution


def _choose(variable: TypeVar, found: list[Hint]) -> Hint | None:
    joined = reduce(_join, found)
    if joined is Any or not variable.__constraints__:
        return joined if is_subtype(joined, hints.limit(variable)) else None
    fitting = [option for option in variable.__constraints__ if is_subtype(joined, option)]
    narrowest = (option for option in fitting if all(is_subtype(option, o) for o in fitting))
    return next(narrowest, fitting[0] if fitting else None)


def _bounds(given: Hint, wanted: Hint, from_below: bool) -> Iterator[tuple[Any, Hint, bool]]:
    """Each variable of ``wanted``, a type that it must admit or fit in, and which of the two."""
    if isinstance(wanted, TypeVar | ParamSpec):
        yield wanted, given, from_below
        return
    if given is Any:
        plain = (v for v in hints.variables_in(wanted) if isinstance(v, TypeVar))
        yield from ((variable, Any, from_below) for variable in plain)
        return
    if next(hints.variables_in(wanted), None) is None:
        return
    base, wanted_args = split(wanted)
    if base is Union:
        yield from _bounds_in_union(given, wanted_args, from_below)
    elif isinstance(base, type):
        for member in alternatives(given):
            args = arguments_as(widest(member), base)
            if args or (args is not None and base is tuple):
                yield from _bounds_in_arguments(base, args, wanted_args, from_below)


def _bounds_in_union(
    given: Hint, options: Sequence[Hint], from_below: bool
) -> Iterator[tuple[Any, Hint, bool]]:
    bare = [option for option in options if isinstance(option, TypeVar)]
    fixed = [option for option in options if not [*hints.variables_in(option)]]
    nested = [option for option in options if option not in bare + fixed]
    left = []
    for member in alternatives(given):
        if any(is_subtype(member, option) for option in fixed):
            continue
        # `list[T]` says more of a list than a bare `T` does.
        found = [bound for option in nested for bound in _bounds(member, option, from_below)]
        yield from found
        if not found:
            left.append(member)
    if left and bare:
        yield bare[0], hints.union(left), from_below


def _bounds_in_arguments(
    base: type, args: Sequence[Hint], wanted: Sequence[Hint], from_below: bool
) -> Iterator[tuple[Any, Hint, bool]]:
    pairs: Iterable[tuple[Hint, Hint]] = zip(args, wanted, strict=False)
    if base is CALLABLE:
        if isinstance(wanted[0], ParamSpec):
            yield wanted[0], args[0], from_below
        elif isinstance(args[0], list) and isinstance(wanted[0], list):
            for parameter, wanted_parameter in zip(args[0], wanted[0], strict=False):
                yield from _bounds(parameter, wanted_parameter, not from_below)
        pairs = [(args[1], wanted[1])]
    elif (start := _variadic_position(wanted)) is not None:
        stop = len(args) - (len(wanted) - start - 1)
        yield hints.unpacked(wanted[start]), tuple(args[start:stop]), from_below
        fixed = [*wanted[:start], *wanted[start + 1 :]]
        pairs = zip([*args[:start], *args[stop:]], fixed, strict=False)
    elif base is tuple:
        pairs = tuple_pairs(args, wanted) or []
    for arg, wanted_arg in pairs:
        yield from _bounds(arg, wanted_arg, from_below)


def _variadic_position(args: Sequence[Hint]) -> int | None:
    starred = (i for i, arg in enumerate(args) if isinstance(hints.unpacked(arg), TypeVarTuple))
    return next(starred, None)


def _join(first: Hint, second: Hint) -> Hint:
    """The narrowest type that mypy finds for a value of either."""
    if Any in (first, second):
        return Any
    if is_subtype(second, first):
        return first
    if is_subtype(first, second):
        return second
    if NoneType in (first, second) or Union in (split(first)[0], split(second)[0]):
        return hints.union([first, second])
    first, second = widest(first), widest(second)
    cls, other = split(first)[0], split(second)[0]
    if not (isinstance(cls, type) and isinstance(other, type)):
        return object
    if first == second:
        return first
    shared = (base for base in cls.__mro__ if base in other.__mro__ and base is not Generic)
    return next((base for base in shared if not arguments_as(first, base)), object)
