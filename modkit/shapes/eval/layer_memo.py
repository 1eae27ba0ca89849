"""Remembers what a layer gave, so that a training loop does not follow the model in each round."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.objects import (
    CONSTANTS,
    Box,
    Class,
    Either,
    Instance,
    Many,
    Maybe,
    Namespace,
    Partial,
)
from modkit.shapes.domain.values import Scalar, Value

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_MOST_PARTS = 20_000


def call(m: Machine, layer: Instance, given: Value, run: Callable[[], Value]) -> Value:
    """Run a layer's method, or reuse the result of an earlier call in the same state.

    The state is the layer, the arguments, and the outer variables that the earlier call read.
    """
    state = snapshot(m, [layer, given])
    if state is None:
        return run()
    key = (state, m.summarising > 0)
    if (entry := m.memo.get(key)) is not None:
        reads, seen, result = entry
        if seen == snapshot(m, [scope.get(name) for scope, name in reads]):
            m.outer_reads += reads
            return result
    mark, start, lessons = m.heap.branch(), len(m.outer_reads), m.facts.lessons
    result = run()
    if lessons == m.facts.lessons and can_repeat(m, mark, result):
        born = m.heap.capture(mark).born
        unique = {(id(scope), name): (scope, name) for scope, name in m.outer_reads[start:]}
        reads = [read for (home, _), read in unique.items() if home not in born]
        if (seen := snapshot(m, [scope.get(name) for scope, name in reads])) is not None:
            m.memo[key] = (reads, seen, result)
    return result


def can_repeat(m: Machine, mark: int, result: Value) -> bool:
    """Whether a call that began at ``mark`` changed no object, and gave one that cannot change."""
    written = m.heap.capture(mark)
    return _is_immutable(result) and all(
        slot[0] in written.born or target is m.facts.store
        for slot, (target, _) in written.slots.items()
    )


def _is_immutable(value: Value) -> bool:
    is_leaf = value is None or type(value) is Array
    return is_leaf or (type(value) is tuple and all(map(_is_immutable, value)))


def _contents(owner: Instance | Class | Namespace) -> list[Value]:
    if isinstance(owner, Instance):
        return [owner.attrs, *owner.cls.mro]
    return [] if owner.scope.module.is_library else [owner.scope]


def snapshot(m: Machine, pending: list[Value]) -> tuple[object, ...] | None:
    """Everything that can be reached from some values, flattened. None if that is too much."""
    parts: list[object] = []
    seen = set[int]()
    for value in pending:
        kind = type(value)
        if kind in (Sym, Array, Either, Maybe, tuple):
            kind = type(value := m.facts.resolve(value))
        if kind in CONSTANTS:
            parts += (kind, value)
        elif type(value) is Array:
            parts += (value, value.deliberate, value.heads, value.meaning)
        elif isinstance(value, Instance | Class | Namespace):
            parts.append(value)
            if id(value) not in seen:
                seen.add(id(value))
                pending += _contents(value)
        elif isinstance(value, dict):
            parts.append(tuple(value))
            pending += value.values()
        elif isinstance(value, tuple | list):
            parts += (kind, len(value))
            pending += value
        elif isinstance(value, Box):
            pending.append(value.array)
        elif type(value) is Partial:
            pending += (value.function, value.args, value.kwargs)
        elif type(value) is Many:
            pending += (Many, value.element, value.count)
        elif type(value) is Either:
            pending += (Either, value.options)
        elif type(value) is slice:
            pending += (slice, value.start, value.stop, value.step)
        else:
            parts.append(value.kind if type(value) is Scalar else value)
        if len(pending) > _MOST_PARTS:
            return None
    return tuple(parts)
