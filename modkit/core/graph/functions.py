"""The values that a function, a method or a partial carries with it."""

from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def closure(function: FunctionType) -> dict[str, Any]:
    """The variables that a function closes over and that have a value."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def defaults(function: FunctionType) -> tuple[Any, ...]:
    return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()


def bound_parts(node: object) -> tuple[object, ...]:
    """What a method, a partial or a property calls, and with what."""
    if isinstance(node, MethodType):
        return node.__func__, node.__self__
    if isinstance(node, partial):
        return node.func, node.args, *node.keywords.items()
    if isinstance(node, staticmethod | classmethod):
        return (node.__func__,)
    return (node.fget,) if isinstance(node, property) else ()


def home_of(function: FunctionType) -> str | None:
    """The module in which the function was written. ``functools.wraps`` changes ``__module__``."""
    return function.__globals__.get("__name__")
