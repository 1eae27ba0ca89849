"""Notices a change to what an iterator reads.

Python works out an iterator's items as they are asked for, and the checker all at once. Once their
source has changed, the items that are left are unknown.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from modkit.shapes.domain import objects
from modkit.shapes.domain.objects import Store, Watch, has_run
from modkit.shapes.domain.values import UNKNOWN, Scalar, Value

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_MOST_CONTAINERS = 64


def of_sources(*sources: Value) -> tuple[Watch, ...]:
    """The watches for going through these values in step, from their first items."""
    watches: list[Watch] = []
    for source in sources:
        if type(source) is objects.Iterator:
            watches += source.watches
        elif type(source) is list:
            watches.append(_ahead(source))
    return tuple(watches)


def _ahead(items: list[Value]) -> Watch:
    before, is_exact = items.copy(), not has_run(items)
    return lambda given: items[given * is_exact :] != before[given * is_exact :]


def of_contents(values: Iterable[Value]) -> tuple[Watch, ...]:
    """The watches for code that may read any part of these values' lists and dicts."""
    found = [value for value in values if type(value) in (list, dict, objects.Iterator)]
    copies: list[tuple[Value, Value]] = []
    inner: list[Watch] = []
    for value in found:
        if isinstance(value, objects.Iterator):
            inner += value.watches
        elif isinstance(value, list | dict) and len(copies) < _MOST_CONTAINERS:
            copies.append((value, value.copy()))
            parts = value.values() if isinstance(value, dict) else value
            found += (part for part in parts if type(part) in (list, dict))
    return (lambda _: any(now != then for now, then in copies) or any(w(0) for w in inner),)


@contextmanager
def recording(m: Machine, ignored: Collection[str]) -> Iterator[list[Watch]]:
    """Fill a list with watches on the outer variables and attributes that the code inside reads."""
    watches: list[Watch] = []
    if m.frame.is_library:
        yield watches
        return
    outer, start = m.attribute_reads, len(m.outer_reads)
    reads: list[tuple[Store, str]] = []
    m.attribute_reads = reads
    try:
        yield watches
    finally:
        m.attribute_reads = outer
        if outer is not None:
            outer += reads
        variables = [read for read in m.outer_reads[start:] if read[1] not in ignored]
        unique = {(id(store), name): store for store, name in (*reads, *variables)}
        seen = [(store, name, store.get(name)) for (_, name), store in unique.items()]
        watches.append(lambda _: any(_differs(store.get(name), old) for store, name, old in seen))
        watches += of_contents(value for _, _, value in seen)


def _differs(now: Value, then: Value) -> bool:
    if now is then or isinstance(then, Scalar | type(UNKNOWN)):
        return False  # Nothing was concluded from a value that was not known.
    return now != then


def watched(iterator: objects.Iterator, watches: Iterable[Watch]) -> objects.Iterator:
    """Give an iterator its watches, and return it."""
    iterator.watches = tuple(watches)
    return iterator


def has_changed(watches: Iterable[Watch], given: int = 0) -> bool:
    """Whether the items after the first ``given`` may no longer be those that were worked out."""
    return any(watch(given) for watch in watches)
