"""Watches, which tell cheaply whether a part of a mutable object has changed."""

import operator
import threading
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from modkit.core.objects import ATOMS

WHOLE = object()
"""The key of a watch on a container's length, keys or whole contents."""
NAMES = object()
"""The key of a watch on which attributes an object has."""
ABSENT = object()


class Watch(NamedTuple):
    """While ``read() is expected``, this part of its owner has not changed."""

    read: Callable[[], object]
    expected: object
    owner: object
    key: object
    path: str
    held: bool
    """Whether the owner is a model's or an argument, which compiled code must not change."""

    def holds(self) -> bool:
        try:
            return self.read() is self.expected
        except (LookupError, ValueError):  # a list has shrunk, or holds an array now
            return False


def attribute_reader(node: object, name: str) -> Callable[[], object]:
    """Reads an attribute, without running the object's own code if it has the attribute stored."""
    kind = type(node)
    is_hidden = hasattr(kind, name) or isinstance(kind.__getattribute__, FunctionType)
    if name in getattr(node, "__dict__", ()) and (is_hidden or isinstance(node, type)):
        return stored_reader(node, name)
    return partial(getattr, node, name, ABSENT)


def stored_reader(node: object, name: str) -> Callable[[], object]:
    """Reads an item of the object's ``__dict__``, which may itself be replaced."""
    if isinstance(node, type):
        return partial(vars(node).get, name, ABSENT)
    return lambda: node.__dict__.get(name, ABSENT)


def item_reader(node: Any, key: object) -> Callable[[], object]:
    if isinstance(node, dict):
        return partial(dict.get, node, key, ABSENT)
    read = partial(operator.getitem, node, key)
    return computed_reader(read) if isinstance(node, Mapping) else read


def length_reader(container: Any) -> Callable[[], object]:
    length = len(container)
    # Python has one object for each small integer, so no bytecode need compare those.
    return partial(len, container) if length <= 256 else lambda: len(container) == length


def names_reader(node: object) -> Callable[[], object]:
    """Notices a new attribute, which may hide another or answer a lookup that missed."""
    if isinstance(node, threading.local):
        return computed_reader(lambda: tuple(vars(node)))
    if isinstance(node, type | ModuleType):  # whose dict is never replaced
        return length_reader(vars(node))
    count = len(getattr(node, "__dict__", ()))
    return lambda: len(getattr(node, "__dict__", ())) == count


def computed_reader(compute: Callable[[], object]) -> Callable[[], object]:
    """A reader for a value that a library computes, and so may make anew each time.

    It gives the first value for as long as the new ones equal it, and ``ABSENT`` for an error.
    """

    def attempt() -> object:
        try:
            return compute()
        except Exception:
            return ABSENT

    first = attempt()
    return lambda: first if (now := attempt()) is first or _equal(now, first) else now


def _equal(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, tuple | list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return one is other or ((type(one) in ATOMS or type(one) is MethodType) and one == other)
