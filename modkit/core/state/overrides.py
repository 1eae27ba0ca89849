"""Attributes of modules that a ``with`` block overrides, for the current thread or task alone.

``mk.evaluating``, ``mk.patch`` and ``mk.capture`` are such blocks. They leave the module itself
unchanged, so other threads can go on using it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from modkit.core.state import invalidation
from modkit.core.state.ownership import is_eager


class Block:
    """One open block: the value that it gives attribute ``name`` on each of its modules."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.values: dict[int, Any] = {}

    def add(self, module: object, value: object) -> None:
        self.values[id(module)] = value


OVERRIDES: ContextVar[tuple[Block, ...]] = ContextVar("overrides", default=())
"""The open blocks, outermost first. When this tuple changes, compiled calls check again."""


@contextmanager
def overriding(name: str, values: Iterable[tuple[Any, object]]) -> Iterator[None]:
    """Override attribute ``name`` for a block. ``values`` has ``(module, value)`` pairs."""
    block, pairs = Block(name), list(values)
    modules = [module for module, _ in pairs]
    for module, value in pairs:
        block.add(module, value)
        if not is_eager():
            invalidation.note_use(module, module._owner)
    token = OVERRIDES.set((*OVERRIDES.get(), block))
    try:
        invalidation.clear_jax_caches_if_captured(modules)
        yield
    finally:
        OVERRIDES.reset(token)
        invalidation.clear_jax_caches_if_captured(modules)


def block_of(module: object, name: str) -> Block | None:
    """The innermost open block that overrides this attribute of the module."""
    for block in reversed(OVERRIDES.get()):
        if block.name == name and id(module) in block.values:
            return block
    return None


def attributes_of(module: object) -> dict[str, Any]:
    """A copy of ``vars(module)``, with the values that open blocks give it."""
    attributes = dict(vars(module))
    for block in OVERRIDES.get():
        if id(module) in block.values:
            attributes[block.name] = block.values[id(module)]
    return attributes


def pass_on(module: object, twin: object) -> None:
    """Give a new copy of a module the module's overrides.

    The copy keeps the mode for good. Patches and captures end for it when their blocks do.
    """
    for block in OVERRIDES.get():
        if id(module) not in block.values:
            continue
        if block.name in vars(module):
            vars(twin)[block.name] = block.values[id(module)]
        else:
            block.add(twin, block.values[id(module)])
            weakref.finalize(twin, block.values.pop, id(twin), None)


class Overridable:
    """A descriptor for an attribute of ``Module`` that a block can override."""

    def __init__(self, default: object) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: object, owner: type | None = None) -> Any:
        if module is None:
            return self._default
        if OVERRIDES.get() and (block := block_of(module, self._name)):
            return block.values[id(module)]
        return vars(module).get(self._name, self._default)

    def __set__(self, module: object, value: object) -> None:
        if block := block_of(module, self._name):
            block.add(module, value)  # undone when the block ends
        else:
            vars(module)[self._name] = value
