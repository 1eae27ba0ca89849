"""Forgets whatever could be changed by code that the checker does not follow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modkit.shapes.domain.objects import (
    OPEN,
    Class,
    Descriptor,
    Either,
    Function,
    Instance,
    Iterator,
    Many,
    Partial,
    Scope,
)
from modkit.shapes.domain.sources import Writes, writes_of
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.state.unknowns import NamedUnknown

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def escape(m: Machine, *values: Value) -> Value:
    """Stand in for a call that is not followed: `forget` its arguments, and return unknown."""
    forget(m, *values)
    return UNKNOWN


def forget(m: Machine, *roots: Value) -> None:
    """Make unknown every mutable thing that can be reached from these values."""
    pending, seen = list(roots), set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        match value:
            case tuple():
                pending += value
            case list():
                pending += value
                m.heap.edit(value)
                value[:] = [Many(UNKNOWN, optional=True)]
            case dict():
                pending += value.values()
                m.heap.edit(value)
                value.clear()
                value[OPEN] = UNKNOWN
            case Instance():
                pending += value.attrs.values()
                for name in [] if value.cls.frozen else [*value.attrs, OPEN]:
                    m.heap.set(value.attrs, name, UNKNOWN)
            case Class() if not value.scope.module.is_library:
                for name, item in list(value.scope.items()):
                    if type(item) not in (Function, Descriptor) and value.fields is None:
                        pending.append(item)
                        m.heap.set(value.scope, name, UNKNOWN)
            case NamedUnknown():
                value.forget()
            case Iterator():
                pending.append(value.items)
            case Many():
                pending.append(value.element)
            case Either():
                pending += value.options
            case Partial():
                pending += _reached_by_partial(value)
            case Function() if not value.module.is_library:
                pending += written_by(m, writes_of(value.node), value.scope)


def _reached_by_partial(value: Partial) -> list[Value]:
    """What a bound method or a partial exposes: its arguments, only if the function edits any."""
    function = value.function
    if type(function) is Function and not writes_of(function.node).changed:
        return [function]
    return [function, *value.args, *value.kwargs.values()]


def written_by(m: Machine, writes: Writes, scope: Scope) -> list[Value]:
    """Forget the variables that some code may rebind, and give the objects that it may edit."""
    edited = []
    for name in sorted(writes.rebound | writes.changed):
        home: Scope | None = scope
        while home is not None and name not in home:
            home = home.parent
        if home is not None and name in writes.changed:
            edited.append(home[name])
        if home is not None and name in writes.rebound:
            m.heap.set(home, name, UNKNOWN)
    return edited
