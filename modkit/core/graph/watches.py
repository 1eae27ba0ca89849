"""Watches, which tell cheaply whether a part of a mutable object has changed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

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
    stored = getattr(node, "__dict__", {})
    if name in stored:
        return partial(stored.get, name, ABSENT)
    return partial(getattr, node, name, ABSENT)
