"""``mk.ModuleHolder`` and ``mk.AnyModule``, which stand in for the module inside them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit.cells import call_compiled
from modkit.shapes.domain.dialect import ModuleLibrary
from modkit.shapes.domain.objects import ABSENT, Error, Instance, Maybe, Partial, is_module
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, calls, type_tests
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, opaque
from modkit.shapes.state import trees

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


_WRAPPERS = frozenset({"modkit.ModuleHolder", "modkit.AnyModule"})


def unwrapped(value: Value) -> Value:
    """The module inside a holder or an ``AnyModule``; anything else as it is."""
    wraps = type(value) is Instance and not _WRAPPERS.isdisjoint(value.cls.outside)
    return value.attrs.get("_module", UNKNOWN) if wraps and type(value) is Instance else value


def _hold(m: Machine, self: Instance, /, *args: Value, **kwargs: Value) -> None:
    held, given = self.cls.held, unwrapped(args[0]) if len(args) == 1 and not kwargs else ABSENT
    wraps = held is None or (given is not ABSENT and type_tests.is_instance(m, given, held))
    module = m.branch(wraps, lambda: given, lambda: calls.call(m, held, list(args), kwargs))
    m.heap.set(self.attrs, "_module", UNKNOWN if module is ABSENT else module)


def _reset(m: Machine, self: Instance, module: Value = UNKNOWN) -> None:
    m.heap.set(self.attrs, "_module", unwrapped(module))


def _holder_attribute(m: Machine, self: Instance, name: str) -> Value:
    module = unwrapped(self)
    found = attributes.find(m, module, name)
    if found is ABSENT:
        raise m.failure(Error(AttributeError), reportable=False)
    if type(found) is not Partial:
        return found

    def forwarded(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        result = calls.call(m, found, list(args), kwargs)
        return self if result is module else result

    return Builtin(forwarded, starred=True)


def _holder_special(
    name: str, m: Machine, self: Instance, /, *args: Value, **kwargs: Value
) -> Value:
    return calls.call(m, attributes.get(m, unwrapped(self), name), list(args), kwargs)


_HOLDER: dict[str, Callable[..., Value]] = {
    "__init__": _hold,
    "__getattr__": _holder_attribute,
    "__setattr__": lambda m, self, name, value: attributes.put(m, unwrapped(self), name, value),
    "__bool__": lambda m, self: is_module(unwrapped(self)) or Maybe(),
    "get": lambda m, self: unwrapped(self),
    "is_empty": opaque,
    "reset": _reset,
    "clone": lambda m, self: trees.copy(m, self),
    "compiled": lambda m, self, function, **options: Partial(
        Builtin(call_compiled, starred=True), function, unwrapped(self)
    ),
    "__call__": lambda m, self, /, *args, **kwargs: call_compiled(
        m, unwrapped(self), *args, **kwargs
    ),
    **{
        name: partial(_holder_special, name)
        for name in ("__contains__", "__getitem__", "__iter__", "__len__", "__setitem__")
    },
}


_ANY_MODULE: dict[str, Callable[..., Value]] = {
    "__init__": _reset,
    "forward": partial(_holder_special, "__call__"),
    "get": lambda m, self, *kind: unwrapped(self),
}


_UNNAMED = {"_unnamed": ("_module",)}
CLASSES["modkit.ModuleHolder"] = NativeClass(
    _HOLDER, (), ModuleLibrary(mode_flag=None, is_wrapper=True), _UNNAMED
)
CLASSES["modkit.AnyModule"] = NativeClass(_ANY_MODULE, ("modkit.Module",), None, _UNNAMED)
