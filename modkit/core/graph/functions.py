"""The values that a function, a method or a partial carries with it."""

import gc
import weakref
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from modkit.core.objects import ATOMS, ModuleBase, code_origin

_MOST_OBJECTS = 4096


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


def holds_only_library_code(root: object) -> bool:
    """Whether all the code that ``root`` refers to is JAX's, Optax's, modkit's or Python's own.

    It follows references as the garbage collector does, and says False if there are too many.
    """
    pending = [root]
    seen: dict[int, object] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        node: Any = pending.pop()
        if type(node) in ATOMS or isinstance(node, jax.Array | np.dtype) or id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, FunctionType):
            home = home_of(node)
            pending += [*closure(node).values(), *defaults(node)]
        elif isinstance(node, type | ModuleType):
            home = node.__module__ if isinstance(node, type) else node.__name__
        elif isinstance(node, weakref.ref):
            home = type(node).__module__
            pending.append(node())
        else:
            home = type(node).__module__
            pending += gc.get_referents(node)
            if isinstance(node, ModuleBase):
                pending.append(getattr(type(node), "forward", None))  # it may have been patched
        if code_origin(home) != "trusted" and not str(home).startswith("optax."):
            return False
    return not pending
