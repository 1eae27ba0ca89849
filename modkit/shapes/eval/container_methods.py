"""The methods of tuples, lists, dicts, sets and strings."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from modkit.shapes.domain import dims
from modkit.shapes.domain.objects import (
    ABSENT,
    OPEN,
    RUNS,
    Error,
    Instance,
    Iterator,
    Many,
    Maybe,
    Members,
    Partial,
    Text,
    has_run,
    is_exact_index,
)
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, comparisons, sequences, unknown_values
from modkit.shapes.eval.native import BUILTINS, Builtin, implements
from modkit.shapes.state.display import is_literal
from modkit.shapes.state.escape import escape
from modkit.shapes.state.joins import element_of, join_all

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

Entries = dict[Any, Value]


def compute(function: Callable[..., Value], *args: Value, **kwargs: Value) -> Value:
    """Call a real function on known values. If it raises, the result is unknown."""
    try:
        result = function(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError):
        return UNKNOWN
    return Text() if type(result) is str and len(result) > sequences.LONGEST else result


def attribute(value: Value, name: str) -> Value:
    """``value.name``, or ``ABSENT``."""
    kind = set if type(value) is Members else str if type(value) is Text else type(value)
    kind = tuple if issubclass(kind, tuple) else kind
    if kind is list and name in _DEQUE_METHODS:  # The checker makes a deque a plain list.
        return Partial(Builtin(_DEQUE_METHODS[name]), value)
    if not hasattr(OrderedDict if kind is dict else kind, name):
        # It may be a tokenizer's result, whose keys are attributes too.
        return value.get(name, UNKNOWN) if type(value) is dict else ABSENT
    if kind in (slice, range):
        return getattr(value, name) if name in ("start", "stop", "step") else UNKNOWN
    if kind is str:
        return Partial(Builtin(partial(_string_method, name)), value)
    return Partial(BUILTINS.get(f"builtins.{kind.__name__}.{name}", UNKNOWN), value)


def _string_method(name: str, m: Machine, text: Value, /, *args: Value, **kwargs: Value) -> Value:
    if name == "join" and args:
        args = (sequences.items_of(m, args[0]),)
    if is_literal([text, *args, *kwargs.values()]):
        result = compute(getattr(text, name), *args, **kwargs)
        return m.heap.new(result) if type(result) is list else result
    if name in ("split", "rsplit", "splitlines"):
        return m.heap.new([Many(Text())])
    if name == "encode":
        return (Many(dims.unknown_size()),)
    if name.startswith("is") or name.endswith("with"):
        return Maybe()
    return Text() if name in ("format", "join", "lower", "replace", "strip", "upper") else UNKNOWN


def new_set(m: Machine, items: Sequence[Value]) -> Members:
    """A set of these items. Unknown ones may be equal, so their number is lost."""
    known = list(dict.fromkeys(item for item in items if sequences.is_key(item)))
    unknown = [item for item in items if not sequences.is_key(item)]
    rest = [Many(sequences.any_item(unknown), optional=True)] if unknown else []
    return m.heap.new(Members([*known, *rest]))


def new_dict(m: Machine, pairs: list[Value], distinct: bool = False) -> Entries:
    """A dict of these pairs, which may include runs. With ``distinct``, no key repeats."""
    entries: Entries = {}
    for item in pairs:
        pair = item.element if type(item) is Many and _is_any_item(item) else element_of(item)
        known = isinstance(pair, tuple | list) and len(pair) == 2 and not has_run(pair)
        key, value = pair if known and isinstance(pair, tuple | list) else (UNKNOWN, UNKNOWN)
        if sequences.is_key(key) and type(item) not in RUNS:
            entries[key] = value
            continue
        for old in [OPEN] if distinct else [*entries, OPEN]:
            entries[old] = sequences.overridden(old, entries.get(old, value), value)
    if OPEN in entries and distinct:
        m.orders[id(entries)] = (entries, pairs)
    return m.heap.new(entries)


def _is_any_item(run: Many) -> bool:
    pair = run.element
    return type(pair) is tuple and len(pair) == 2 and type(pair[1]) is unknown_values.AnyItem


def pairs_of(m: Machine, entries: Entries) -> list[Value]:
    """A dict's items, with a run for those whose keys are not known."""
    if OPEN not in entries:
        return list(entries.items())
    if id(entries) in m.orders and m.frame.is_library:
        return list(m.orders[id(entries)][1])
    if len(entries) == 1 and type(entries[OPEN]) is unknown_values.AnyItem:
        return [Many((UNKNOWN, entries[OPEN]), optional=True)]
    # Known keys may have been stored between the unknown ones, so the order is lost.
    return [Many((UNKNOWN, join_all(entries.values())), optional=True)]


def entries_of(m: Machine, value: Value) -> Entries:
    """``dict(value)``, which may be the value itself."""
    if type(value) is dict:
        return value
    if type(value) is Instance and (keys := attributes.special(m, value, "keys")) is not ABSENT:
        names = sequences.items_of(m, m.call(keys))
        getter = attributes.get(m, value, "__getitem__")
        return (
            {OPEN: UNKNOWN}
            if has_run(names)
            else new_dict(m, [(n, m.call(getter, n)) for n in names])
        )
    if isinstance(value, tuple | list | Iterator):
        return new_dict(m, sequences.items_of(m, value))
    return unknown_values.entries_of(value)


@implements("builtins", "dict", starred=True)
@implements("collections", "OrderedDict", starred=True)
def _dict(m: Machine, source: Value = (), /, **named: Value) -> Entries:
    return new_dict(m, [*pairs_of(m, entries_of(m, source)), *pairs_of(m, named)])


@implements("builtins.dict", "fromkeys")
def _from_keys(m: Machine, keys: Value, value: Value = None, /) -> Entries:
    items = sequences.items_of(m, keys)
    return new_dict(m, [(UNKNOWN if type(key) in RUNS else key, value) for key in items])


@implements("builtins.dict", "items")
def _items(m: Machine, entries: Entries) -> Value:
    return tuple(pairs_of(m, entries))


def _column(position: int, m: Machine, entries: Entries) -> Value:
    def part(pair: Value) -> Value:
        return pair[position] if isinstance(pair, tuple | list) else UNKNOWN

    return tuple(
        Many(part(pair.element), pair.optional) if type(pair) is Many else part(pair)
        for pair in pairs_of(m, entries)
    )


implements("builtins.dict", "keys")(partial(_column, 0))
implements("builtins.dict", "values")(partial(_column, 1))


@implements("builtins.dict", "get")
def _get(m: Machine, entries: Entries, key: Value, default: Value = None, /) -> Value:
    found, certain = sequences.lookup(entries, key)
    if found is ABSENT:
        return default
    return found if certain else join_all((found, default))


@implements("builtins.dict", "setdefault")
def _set_default(m: Machine, entries: Entries, key: Value, default: Value = None, /) -> Value:
    value = _get(m, entries, key, default)
    sequences.store(m, entries, key, value)
    return value


@implements("builtins.dict", "pop __delitem__")
def _pop_entry(m: Machine, entries: Entries, key: Value, default: Value = UNKNOWN, /) -> Value:
    value = _get(m, entries, key, default)
    _remove_attributes(m, entries, [key])
    m.heap.edit(entries)
    if sequences.is_key(key):
        entries.pop(key, None)
    elif entries:
        rest = join_all(entries.values())
        entries.clear()
        entries[OPEN] = rest
    return value


@implements("builtins.dict", "popitem")
def _pop_any_entry(m: Machine, entries: Entries, /, *args: Value, **options: Value) -> Value:
    _remove_attributes(m, entries, [UNKNOWN])
    return escape(m, entries)


def _remove_attributes(m: Machine, container: Value, names: list[Value]) -> None:
    """If a container is the ``vars`` of an object, remove these names from the object."""
    if id(container) in m.views:
        for name in names:
            attributes.put_directly(m, m.views[id(container)][1], name, ABSENT)


@implements("builtins.dict", "update", starred=True)
def _update(m: Machine, entries: Entries, source: Value = (), /, **named: Value) -> None:
    for key, value in [*entries_of(m, source).items(), *named.items()]:
        sequences.store(m, entries, UNKNOWN if key is OPEN else key, value)


@implements("builtins.dict", "copy")
@implements("builtins.list", "copy")
def _copy(m: Machine, container: list[Value] | Entries) -> Value:
    return m.heap.new(container.copy())


@implements("builtins.dict", "clear")
@implements("builtins.list", "clear")
def _clear(m: Machine, container: list[Value] | Entries) -> None:
    _remove_attributes(m, container, list(container))
    m.heap.edit(container)
    container.clear()


def _replace(m: Machine, items: list[Value], new: list[Value]) -> None:
    m.heap.edit(items)
    items[:] = new if len(new) <= sequences.LONGEST else [sequences.summarised(m, new)]


@implements("builtins.list", "append")
def _append(m: Machine, items: list[Value], item: Value, /) -> None:
    _replace(m, items, [*items, item])


@implements("builtins.list", "extend")
def _extend(m: Machine, items: list[Value], more: Value, /) -> None:
    _replace(m, items, [*items, *sequences.items_of(m, more)])


@implements("builtins.list", "insert")
def _insert(m: Machine, items: list[Value], at: Value, item: Value, /) -> None:
    sequences.check_position(m, at)
    if type(at) is int and (at == 0 or is_exact_index(items, at)):
        _replace(m, items, [*items[:at], item, *items[at:]])
    else:
        _replace(m, items, [Many(sequences.any_item([*items, item]))])


@implements("builtins.list", "pop __delitem__")
def _pop(m: Machine, items: list[Value], at: Value = -1, /) -> Value:
    if not items and type(at) is not slice:
        raise m.failure(Error(IndexError, "pops an empty list"), m.frame.layer is not None)
    item = sequences.index(m, items, at)
    if type(at) is int and is_exact_index(items, at):
        _replace(m, items, [*items[:at], *items[at:][1:]])
    elif items:
        _replace(m, items, [Many(sequences.any_item(items), optional=True)])
    return item


@implements("builtins.list", "reverse")
def _reverse(m: Machine, items: list[Value]) -> None:
    _replace(m, items, sequences.sliced(m, items, slice(None, None, -1)))


@implements("builtins.list", "index")
@implements("builtins.tuple", "index")
def _index(m: Machine, items: list[Value], wanted: Value, /) -> Value:
    for position, item in enumerate(items):
        found = Maybe() if type(item) in RUNS else comparisons.equal(m, item, wanted)
        if found is not False:
            return position if found is True else dims.unknown_size()
    return UNKNOWN


@implements("builtins.list", "count")
@implements("builtins.tuple", "count")
def _count(m: Machine, items: Any, wanted: Value, /) -> Value:
    return items.count(wanted) if is_literal([items, wanted]) else dims.unknown_size()


@implements("builtins.set", "add")
def _add(m: Machine, items: Members, item: Value, /) -> None:
    _replace(m, items, new_set(m, [*items, item]))


@implements("builtins.list", "remove")
def _remove(m: Machine, items: list[Value], item: Value, /) -> None:
    _replace(m, items, [Many(sequences.any_item(items), optional=True)] if items else [])


@implements("builtins.list", "sort")
def reorder(m: Machine, items: list[Value], /, **options: Value) -> None:
    """Put a list's items in some unknown order."""
    escape(m, *options.values())
    like = [sequences.any_item(items)] * len(items)
    _replace(m, items, [sequences.summarised(m, items)] if has_run(items) else like)


_DEQUE_METHODS: dict[str, Callable[..., Value]] = {
    "popleft": lambda m, items: _pop(m, items, 0),
    "appendleft": lambda m, items, item: _insert(m, items, 0, item),
    **dict.fromkeys(("extendleft", "rotate"), lambda m, items, *args: escape(m, items)),
}
