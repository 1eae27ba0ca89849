"""Containers that are classes: subclasses of ``dict``, ``defaultdict`` and a bounded ``deque``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.domain import dims
from modkit.shapes.domain.objects import ABSENT, Class, Error, Instance, Many
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, classes, comparisons, external, operators, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, implements, method

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_ITEMS = "<items>"
_FORWARDED = "__delitem__ clear copy get items keys pop setdefault update values"


def _items(self: Instance) -> Value:
    return self.attrs.get(_ITEMS, UNKNOWN)


def _forward(name: str, m: Machine, self: Instance, /, *args: Value, **named: Value) -> Value:
    return m.call(attributes.get(m, _items(self), name), *args, **named)


def _start(m: Machine, self: Instance, /, *args: Value, **named: Value) -> None:
    m.heap.set(self.attrs, _ITEMS, m.call(External("builtins.dict"), *args, **named))


def _attribute(m: Machine, self: Instance, name: str) -> Value:
    if self.attrs.get("__dict__") is self:
        return _forward("get", m, self, name, UNKNOWN)
    raise m.failure(Error(AttributeError), reportable=False)


_METHODS: dict[str, Callable[..., Value]] = {
    "__init__": _start,
    "__getattr__": _attribute,
    "__getitem__": lambda m, self, key: operators.subscript(m, _items(self), key),
    "__setitem__": lambda m, self, key, value: sequences.store(m, _items(self), key, value),
    "__contains__": lambda m, self, key: comparisons.contains(m, _items(self), key),
    "__len__": lambda m, self: sequences.length(m, _items(self)),
    "__iter__": partial(_forward, "keys"),
    **{name: partial(_forward, name) for name in _FORWARDED.split()},
}


def _bind_aliases(m: Machine, cls: Class) -> None:
    """``__getattr__ = dict.__getitem__`` makes a method."""
    for name, value in list(cls.scope.items()):
        if (
            type(value) is External
            and (own := value.name.removeprefix("builtins.dict.")) in _METHODS
        ):
            m.heap.set(cls.scope, name, method(_METHODS[own]))


CLASSES[classes.MAPPING] = NativeClass(
    _METHODS, attributes={classes.ON_SUBCLASS: Builtin(_bind_aliases)}
)


def _start_defaults(m: Machine, self: Instance, factory: Value = None, *args: Value) -> None:
    _start(m, self, *args)
    m.heap.set(self.attrs, "default_factory", factory)


def _item_or_default(m: Machine, self: Instance, key: Value) -> Value:
    entries = _items(self)
    if type(entries) is not dict:
        return UNKNOWN
    found, is_certain = sequences.lookup(entries, key)
    if is_certain and found is not ABSENT:
        return found
    # Under a key that is not known, one object stands for many, and a write to it is lost.
    is_new = is_certain and sequences.is_key(key)
    value = m.call(attributes.get(m, self, "default_factory")) if is_new else UNKNOWN
    sequences.store(m, entries, key, value)
    return value


CLASSES["collections.defaultdict"] = NativeClass(
    {"__init__": _start_defaults, "__getitem__": _item_or_default}, (classes.MAPPING,)
)


@implements("collections", "deque")
def _deque(m: Machine, source: Value = (), maxlen: Value = None) -> Value:
    """A list, whose length is never known if old items may drop out."""
    items = m.heap.new(sequences.items_of(m, source))
    if maxlen is None:
        return items
    queue = classes.blank(m, external.native_class(m, "collections.BoundedDeque"))
    queue.attrs[_ITEMS] = items
    return queue


def _queued(m: Machine, self: Instance) -> tuple[Value, ...]:
    items = sequences.items_of(m, _items(self))
    return (Many(sequences.any_item(items)),) if items else ()


CLASSES["collections.BoundedDeque"] = NativeClass(
    {
        "__iter__": _queued,
        "__len__": lambda m, self: dims.unknown_size(),
        "__getitem__": lambda m, self, index: sequences.any_item(_queued(m, self)),
        **dict.fromkeys(("append", "appendleft"), partial(_forward, "append")),
        **dict.fromkeys(("extend", "extendleft"), partial(_forward, "extend")),
    }
)
