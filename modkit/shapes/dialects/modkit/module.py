"""The methods of ``mk.Module``, as the checker runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from modkit.shapes.dialects.modkit.cells import Cell
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import unknown_array
from modkit.shapes.domain.dialect import ModuleLibrary
from modkit.shapes.domain.objects import (
    OPEN,
    RUNS,
    Either,
    Function,
    Instance,
    Many,
    Maybe,
    Text,
    has_run,
    is_module,
)
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.eval import attributes, calls, sequences, type_tests
from modkit.shapes.eval.native import CLASSES, NativeClass, identity, ignore, opaque
from modkit.shapes.rules.op import read_dtype
from modkit.shapes.state import trees
from modkit.shapes.state.escape import escape, forget
from modkit.shapes.state.submodules import named_children, named_modules

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


INTERCEPTS = "<intercepts>"
"""The attribute that holds a layer's open patches and captures."""


def _all_modules(root: Value) -> list[Instance]:
    return [module for _, module in named_modules(root)] if is_module(root) else []


def train(m: Machine, self: Value, mode: Value = True) -> Value:
    """``Module.train``."""
    modules = _all_modules(self)
    if any(type(module.cls.find("train")) is Function for module in modules):
        mode = Maybe()
    for module in modules:
        m.heap.set(module.attrs, "training", mode)
    return self


def _call(m: Machine, self: Value, /, *args: Value, **kwargs: Value) -> Value:
    output = calls.call(m, attributes.get(m, self, "forward"), list(args), kwargs)
    intercepts = self.attrs.get(INTERCEPTS, ((), ())) if type(self) is Instance else ((), ())
    if type(intercepts) is not tuple or any(map(has_run, intercepts)):
        return UNKNOWN
    for function in (*intercepts[0], *intercepts[1]):
        output = m.call(function, args, output)
    return output


def _member(m: Machine, self: Value, target: Value) -> Value:
    """``get_submodule``, ``get_parameter`` and ``get_buffer``."""
    if type(target) is not str or not is_module(self):
        return UNKNOWN
    layers = {name: layer for name, layer in named_modules(self) if "*" not in name}
    owner, _, last = target.rpartition(".")
    return layers.get(target) or (
        attributes.get(m, layers[owner], last) if owner in layers else UNKNOWN
    )


def _set_submodule(
    m: Machine, self: Value, target: Value, module: Value, strict: Value = False
) -> None:
    path, _, name = target.rpartition(".") if type(target) is str else ("", "", "")
    owner = _member(m, self, path)
    if name and is_module(owner):
        attributes.put(m, owner, name, module)
    else:
        forget(m, self, module)  # It lies in a list or a dict, or its name is not known.


def _to(m: Machine, self: Value, device: Value = None, dtype: Value = None) -> Value:
    if dtype is None and (device is None or type(device) is str):
        return self
    target = read_dtype(device if dtype is None else dtype).canonical
    target = target if target.kind in ("f", "c") else dtypes.ANY_FLOAT

    def cast(value: Value) -> Value:
        if type(value) is Cell and value.array.dtype.kind == "f":
            return Cell(value.array.replace(dtype=target), value.kind)
        if type(value) is Either:
            return Either(tuple(map(cast, value.options)))
        if type(value) is list and any(type(item) is Cell for item in value):
            m.heap.edit(value)
            value[:] = map(cast, value)
        return value

    for module in _all_modules(self):
        for name, value in list(module.attrs.items()):
            m.heap.set(module.attrs, name, cast(value))
    return self


def listed(
    walk: Callable[[Instance], Iterable[tuple[str, Value]]], named: bool, m: Machine, self: Value
) -> Value:
    """``children`` and its like: what ``walk`` finds, as far as that is certain."""
    pairs = list(walk(self)) if is_module(self) else []
    exact = is_module(self) and all(_is_exact(module) for module in _all_modules(self))
    items: list[Value] = [
        (name if exact else Text(), module) if named else module for name, module in pairs
    ]
    return python.iterator(
        m, items if exact else [Many(sequences.any_item([*items, UNKNOWN]), True)]
    )


def _is_exact(module: Instance) -> bool:
    """Whether it is known which children a module has."""
    pending = list(module.attrs.values())
    for value in pending:
        if (
            isinstance(value, Unknown)
            or type(value) in RUNS
            or (type(value) is dict and OPEN in value)
        ):
            return False
        if type(value) is Either and any(type(option) is Instance for option in value.options):
            return False
        if type(value) in (tuple, list, dict) and len(pending) < sequences.LONGEST:
            pending += value.values() if type(value) is dict else cast(Sequence[Value], value)
    return True


def _cells(named: bool, kind: str, m: Machine, self: Value, recurse: Value = True) -> Value:
    cell = Cell(unknown_array(), kind)
    return python.iterator(m, [Many((Text(), cell) if named else cell, optional=True)])


def _apply(m: Machine, self: Value, function: Value) -> Value:
    exact = all(map(_is_exact, _all_modules(self)))
    for module in reversed(_all_modules(self)):
        m.branch(exact or Maybe(), partial(m.call, function, module), lambda: None)
    return self


def _downcast(m: Machine, self: Value, kind: Value) -> Value:
    return m.branch(type_tests.is_instance(m, self, kind), lambda: self, lambda: None)


def _hook(m: Machine, self: Value, hook: Value) -> Value:
    return escape(m, hook)


METHODS: dict[str, Callable[..., Value]] = {
    "__call__": _call,
    "__init__": ignore,
    "train": train,
    "eval": lambda m, self: train(m, self, False),
    "to": _to,
    "apply": _apply,
    "set_submodule": _set_submodule,
    "reset_parameters": ignore,
    **dict.fromkeys(("get_submodule", "get_parameter", "get_buffer"), _member),
    "as_": _downcast,
    "clone": lambda m, self: trees.copy(m, self),
    "register_forward_hook": _hook,
    **dict.fromkeys(("freeze", "unfreeze"), identity),
    **dict.fromkeys(("state_dict", "load_state_dict", "extra_repr"), opaque),
    "modules": partial(listed, named_modules, False),
    "named_modules": partial(listed, named_modules, True),
    "children": partial(listed, named_children, False),
    "named_children": partial(listed, named_children, True),
    "parameters": partial(_cells, False, "Parameter"),
    "named_parameters": partial(_cells, True, "Parameter"),
    "buffers": partial(_cells, False, "Buffer"),
    "named_buffers": partial(_cells, True, "Buffer"),
}


CLASSES["modkit.Module"] = NativeClass(METHODS, (), ModuleLibrary(), {"training": True})
