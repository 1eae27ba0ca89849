"""Iterating, unpacking and indexing sequences and dicts, parts of which may be unknown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from modkit.shapes import rules
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Variadic, show
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import (
    ABSENT,
    CONSTANTS,
    OPEN,
    PLAIN_NUMBERS,
    RUNS,
    Class,
    Either,
    Function,
    Instance,
    Iterator,
    Many,
    Members,
    OptionalEntries,
    Text,
    has_run,
    is_exact_index,
    run_positions,
)
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Unknown, Value
from modkit.shapes.eval import attributes, classes, external, loops, unknown_values
from modkit.shapes.eval.native import Builtin
from modkit.shapes.rules.indexing import slice_length
from modkit.shapes.rules.op import Op, describe, least_rank
from modkit.shapes.state.display import display
from modkit.shapes.state.escape import forget
from modkit.shapes.state.joins import element_of, is_vague, join_all
from modkit.shapes.state.unknowns import NamedUnknown
from modkit.shapes.state.watches import has_changed

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

LONGEST = 2048
"""A longer sequence is summarised, and its length is lost."""


def items_of(m: Machine, value: Value) -> list[Value]:
    """What iterating over a value gives. A run stands for any number of items."""
    match value:
        case Members() if len(value) > 1:
            return [Many(any_item(value))]
        case tuple() | list():
            return list(value)
        case range():
            if value[LONGEST:]:
                return [Many(dims.unknown_int(), count=length(m, value))]
            return list(value)
        case str():
            return list(value) if len(value) <= LONGEST else [Many(Text())]
        case Class() if classes.is_enum(value) and not value.opaque:
            return classes.members(value)
        case Text():
            return [Many(Text())]
        case Custom() if type(start := value.attribute(m, "__iter__")) is Builtin:
            return items_of(m, m.call(start))
        case bytes():
            return [Many(dims.unknown_size(), count=len(value))]
        case dict():
            return [Many(UNKNOWN, optional=True) if key is OPEN else key for key in value]
        case Iterator() if has_changed(value.watches):
            return [Many(UNKNOWN, optional=True)]
        case Iterator():
            if value.failure is not None:
                raise value.failure
            items = list(value.items)
            m.heap.edit(value.items)
            # A loop may leave early, so the rest is not known to be used up.
            value.items[:] = [Many(any_item(items), optional=True)] if items else []
            return items
        case Array():
            return _rows(m, value)
        case Either():
            return items_of(m, m.each_option(value, lambda option: tuple(items_of(m, option))))
        case Instance():
            method = attributes.special(m, value, "__iter__")
            if method is not ABSENT:
                result = m.call(method)
                return _stepped(m, value, "__next__") if result is value else items_of(m, result)
            return _stepped(m, value, "__getitem__", dims.unknown_size())
        case _ if type(value) in PLAIN_NUMBERS:
            m.fail(f"cannot iterate over the number {value}")
    return [Many(UNKNOWN)]


def _stepped(m: Machine, source: Instance, name: str, *args: Value) -> list[Value]:
    """The items of an object that is iterated by ``__next__`` or ``__getitem__``."""
    method, seen = attributes.special(m, source, name), list[Value]()
    if method is ABSENT:
        return [Many(UNKNOWN)]
    # It is called until its state settles, since each call may change the object.
    loops.for_each(m, [Many(None)], lambda _: seen.append(m.call(method, *args)))
    return [Many(any_item(seen))]


def _rows(m: Machine, array: Array) -> list[Value]:
    if not array.shape:
        m.fail("cannot iterate over an array of shape ()", array)
    count = array.shape[0]
    item = external.run(m, rules.index, array, dims.unknown_size())
    if isinstance(count, int) and count <= LONGEST:
        return [item] * count
    return [Many(item, count=None if isinstance(count, Variadic) else count)]


def summarised(m: Machine, items: Sequence[Value], element: Value = ABSENT) -> Many:
    """One run that replaces these items. ``element`` overrides its description of an item."""
    optional = all(type(item) is Many and item.optional for item in items)
    count = sum(_count(m, item) for item in items)
    return Many(any_item(items) if element is ABSENT else element, optional, count)


def any_item(items: Sequence[Value]) -> Value:
    """What is known of any one item."""
    return join_all(map(element_of, items)) if items else UNKNOWN


def length(m: Machine, value: Value) -> Dim:
    """``len(value)``."""
    count = _length(m, value)
    count = count.as_size() if isinstance(count, Unknown) else count
    return count if isinstance(count, Dim) else dims.unknown_size()


def _length(m: Machine, value: Value) -> Value:
    match value:
        case tuple() | list():
            return sum(_count(m, item) for item in value) if has_run(value) else len(value)
        case dict() if OPEN not in value:
            return len(value)
        case str() | bytes():
            return len(value)
        case range() if not value[2**31 :]:
            return len(value)
        case Array():
            if not value.shape:
                m.fail("len needs an array with an axis, got ()", value)
            return index(m, value.shape, 0)
        case Either():
            return m.each_option(value, lambda option: length(m, option))
        case Instance() if (method := attributes.special(m, value, "__len__")) is not ABSENT:
            return m.call(method)
        case Class() if classes.is_enum(value) and not value.opaque:
            return len(classes.members(value))
        case dict() | Text() | Custom():
            return unknown_values.length(m, value)
    return dims.unknown_size()


def _count(m: Machine, item: Value) -> Dim:
    if type(item) is Variadic:
        return m.facts.rank_of(item)
    if type(item) is not Many:
        return 1
    if item.count is None:
        # Only a list of things from outside has a length that depends on the data.
        is_data = not (m.frame.is_library or type(item.element) in (Instance, Either))
        item.count = m.facts.new_length("length") if is_data else dims.unknown_size()
    return m.facts.resolve(item.count)


def unpack(m: Machine, value: Value, names: list[str], star: int | None) -> list[Value]:
    """The values for the targets of an assignment, of which the one at ``star`` takes a list."""
    if type(value) is NamedUnknown and star is None:
        return [value.field(position) for position in range(len(names))]
    items = items_of(m, value)
    wanted = len(names) - (star is not None)
    fixed = sum(type(item) not in RUNS for item in items)
    if (fixed > wanted and star is None) or (fixed < wanted and fixed == len(items)):
        shown = show(value.shape) if type(value) is Array else display(tuple(items))
        about_shapes = all(type(item) in (int, Sym, Variadic) for item in items) or any(
            type(item) is Array for item in items
        )
        message = f"cannot unpack {fixed} values into {wanted} names, from {shown}"
        m.fail(message, value, reportable=about_shapes and bool(items))
    if star is None:
        return _one_for_each(m, items, names)
    after = len(names) - star - 1
    items = _exposed(m, items, star, after)
    runs = run_positions(items)
    if runs and (runs[0] < star or len(items) - 1 - runs[-1] < after):
        head = [index(m, items, position) for position in range(star)]
        tail = [index(m, items, position) for position in range(-after, 0)]
        return [*head, m.heap.new([Many(any_item(items))]), *tail]
    end = len(items) - after
    return [*items[:star], m.heap.new(items[star:end]), *items[end:]]


def _one_for_each(m: Machine, items: list[Value], names: list[str]) -> list[Value]:
    runs = run_positions(items)
    if not runs:
        return items
    if len(runs) > 1:
        return [any_item(items) for _ in names]
    at, count = runs[0], len(names) - len(items) + 1
    middle: Sequence[Value] = [element_of(items[at]) for _ in range(count)]
    if m.facts.is_open(items[at]):
        middle = m.facts.new_sizes(["?"] * count if m.frame.is_library else names[at : at + count])
        m.facts.learn(items[at], middle)
    return [*items[:at], *middle, *items[at + 1 :]]


def _exposed(m: Machine, items: Sequence[Value], front: int, back: int) -> list[Value]:
    """Split a shape's unknown axes, so that ``front`` first and ``back`` last sizes are symbols."""
    runs = run_positions(items)
    if len(runs) != 1 or type(items[runs[0]]) is not Variadic:
        return list(items)
    at, axes = runs[0], items[runs[0]]
    head, tail = items[:at], items[at + 1 :]
    before, after = max(front - len(head), 0), max(back - len(tail), 0)
    if not (before or after) or (before and len(tail) > back) or (after and len(head) > front):
        return list(items)
    if max(before, after) > 8:
        return list(items)
    return [*head, *m.expose_axes(cast(Variadic, axes), before, after), *tail]


def index(m: Machine, items: Sequence[Value], key: Value) -> Value:
    """``items[key]``, for a tuple or a list."""
    if type(key) is slice:
        part = _slice(m, items, key)
        return m.heap.new(part) if isinstance(items, list) else tuple(part)
    if not isinstance(key, int):
        check_position(m, key)
        is_position = type(key) is Sym or (type(key) is Array and key.rank == 0)
        # An unknown key may be a slice, unless it is a variable that a loop sets.
        is_position |= type(key) is NamedUnknown and key.varies
        return any_item(items) if is_position else UNKNOWN
    if not has_run(items):
        if -len(items) <= key < len(items):
            return items[key]
        is_shape = type(items) is tuple and all(type(item) in (int, Sym) for item in items)
        in_layer = m.frame.layer is not None and bool(items)
        m.fail(f"{display(items)} has no item {key}", reportable=is_shape or in_layer)
    items = _exposed(m, items, max(key + 1, 0), max(-key, 0))
    ordered, distance = (items, key) if key >= 0 else (items[::-1], ~key)
    if not has_run(ordered[: distance + 1]):
        return ordered[distance]
    return any_item(ordered[run_positions(ordered)[0] :])


def sliced(m: Machine, items: list[Value], key: slice) -> list[Value]:
    """``items[key]``, for a list."""
    return m.heap.new(_slice(m, items, key))


def check_position(m: Machine, key: Value) -> None:
    """Fail if this cannot be a position in a tuple or a list."""
    if type(key) in (str, float, tuple, list) or (type(key) is Array and least_rank(key.shape)):
        m.fail(f"a position in a list or a tuple must be an integer, got {describe(key)}", key)


def _slice(m: Machine, items: Sequence[Value], key: slice) -> list[Value]:
    bounds = (key.start, key.stop, key.step)
    if not all(bound is None or isinstance(bound, int) for bound in bounds) or key.step == 0:
        return _some_of(m, items, key)
    if not has_run(items):
        return list(items[key])
    if key.step == -1 and key.start is None and key.stop is None:
        return [Variadic() if type(item) is Variadic else item for item in items[::-1]]
    if key.step not in (None, 1):
        return _some_of(m, items, key)
    ends = [bound for bound in bounds[:2] if bound]
    front, back = max([0, *ends]), -min([0, *ends])
    items = _exposed(m, items, front, back)
    if has_run(items[:front]) or has_run(items[len(items) - back :]):
        return _some_of(m, items, key)
    return list(items[key])


def _some_of(m: Machine, items: Sequence[Value], key: slice) -> list[Value]:
    if any(type(item) is Variadic for item in items):
        return [Many(dims.unknown_int())]
    bounds = [b.as_size() if isinstance(b, Unknown) else b for b in (key.start, key.stop, key.step)]
    count = None
    if all(isinstance(bound, Dim | None) for bound in bounds) and bounds[2] != 0:
        count = slice_length(Op(m, "slice"), slice(*bounds), length(m, items))
    # A loop over a part of the data is meant to run, and one over some of the layers may not.
    element = any_item(items)
    optional = type(element) in (Instance, Either) or (count is not None and not has_run(items))
    count = None if count is None or is_vague(count) else count
    return [Many(element, optional and type(element) not in (int, Sym), count)] if items else []


def is_key(value: Value) -> bool:
    """Whether a value is known well enough to be looked up in a dict."""
    if type(value) is tuple:
        return all(map(is_key, value))
    return type(value) in CONSTANTS or type(value) in (Class, Function, External, DType)


def lookup(entries: dict[Value, Value], key: Value) -> tuple[Value, bool]:
    """What a dict may hold under a key, or ``ABSENT``; and whether that is certain."""
    if not is_key(key):
        return (join_all(entries.values()), False) if entries else (ABSENT, True)
    if key in entries:
        return entries[key], True
    if type(rest := entries.get(OPEN)) is OptionalEntries:
        return rest.entries.get(key, ABSENT), key not in rest.entries
    if type(rest) is unknown_values.AnyItem:
        return unknown_values.under(entries[OPEN], key), False
    return (element_of(Many(entries[OPEN])), False) if OPEN in entries else (ABSENT, True)


def overridden(key: Value, old: Value, new: Value) -> Value:
    """A dict's entry, after ``new`` was stored under an unknown key that may be this one."""
    if type(new) is unknown_values.AnyItem and key is not OPEN:
        return unknown_values.under(new, key)
    if type(new) is OptionalEntries and key is not OPEN:
        return join_all((old, new.entries.get(key, old)))
    return join_all((old, new))


def store(m: Machine, container: Value, key: Value, value: Value) -> None:
    """``container[key] = value``."""
    match container:
        case dict():
            m.heap.edit(container)
            if id(container) in m.views:
                attributes.put_directly(m, m.views[id(container)][1], key, value)
            if is_key(key):
                container[key] = value
                return
            for old in container:
                container[old] = overridden(old, container[old], value)
            container.setdefault(OPEN, value)
        case list():
            m.heap.edit(container)
            _store_item(m, container, key, value)
        case Either():
            m.each_option(container, lambda option: store(m, option, key, value))
        case Instance() if (
            method := attributes.special(m, container, "__setitem__")
        ) is not ABSENT:
            m.call(method, key, value)
        case Array():
            if container.library.like_numpy:
                external.run(m, rules.assign, container, key, value)
        case Custom() if container is not UNKNOWN:
            container.store(m, key, value)
        case _:
            forget(m, container, value)


def _store_item(m: Machine, items: list[Value], key: Value, value: Value) -> None:
    if type(key) is slice:
        new = items_of(m, value)
        known = all(bound is None or type(bound) is int for bound in (key.start, key.stop))
        if known and key.step is None and not has_run(items):
            items[key] = new
        else:
            items[:] = [Many(any_item([*items, *new]))]
    elif isinstance(key, int) and -len(items) <= key < len(items) and is_exact_index(items, key):
        items[key] = value
    else:
        for position, item in enumerate(items):
            joined = join_all((element_of(item), value))
            items[position] = Many(joined) if type(item) in RUNS else joined
