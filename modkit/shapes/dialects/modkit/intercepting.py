"""``mk.capture`` and ``mk.patch``, which read and replace the outputs of layers inside a model."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit.holder import unwrapped
from modkit.shapes.dialects.modkit.module import INTERCEPTS
from modkit.shapes.domain.objects import ABSENT, OPEN, Instance, Partial, is_module
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval import sequences
from modkit.shapes.eval.native import Builtin, identity, implements
from modkit.shapes.state.escape import escape
from modkit.shapes.state.submodules import named_modules

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


class _Block(Custom):
    """An open ``with`` block, during which some layers pass their outputs through a function."""

    def __init__(self, entered: Value) -> None:
        self.entered = entered
        self._before: list[tuple[Instance, Value]] = []

    def add(self, m: Machine, layer: Instance, function: Callable[..., Value], first: bool) -> None:
        """Have ``function(m, args, output)`` give the output. Patches come ``first``."""
        before = layer.attrs.get(INTERCEPTS, ABSENT)
        self._before.append((layer, before))
        kept = before if type(before) is tuple else ((), ())
        patches, captures = kept
        added = (Builtin(function),)
        m.heap.set(
            layer.attrs, INTERCEPTS, (patches + added * first, captures + added * (not first))
        )

    def attribute(self, m: Machine, name: str) -> Value:
        return Partial(Builtin(identity), self.entered) if name == "__enter__" else UNKNOWN

    def leave(self, m: Machine) -> None:
        for layer, before in reversed(self._before):
            m.heap.set(layer.attrs, INTERCEPTS, before)


def _layers(model: Value) -> list[tuple[str, Instance]]:
    return list(named_modules(module)) if is_module(module := unwrapped(model)) else []


@implements("modkit", "capture")
def _capture(m: Machine, model: Value, *patterns: Value, inputs: Value = False) -> Value:
    seen, depth = m.heap.new({OPEN: UNKNOWN}), m.open_rules

    def record(name: str, m: Machine, args: Value, output: Value) -> Value:
        # A transform inside the block adds its axis to what is captured.
        known = m.open_rules == depth and type(inputs) is bool
        sequences.store(m, seen, name, (args if inputs else output) if known else UNKNOWN)
        return output

    block = _Block(seen)
    for name, layer in _layers(model):
        if "*" not in name and any(type(p) is str and fnmatchcase(name, p) for p in patterns):
            block.add(m, layer, partial(record, name), first=False)
    return block


@implements("modkit", "patch")
def _patch(m: Machine, model: Value, functions: Value) -> Value:
    def apply(function: Value, m: Machine, args: Value, output: Value) -> Value:
        return m.call(function, output)

    if type(functions) is not dict:
        return escape(m, model, functions)
    block = _Block(None)
    for pattern, function in functions.items():
        for name, layer in _layers(model):
            if "*" in name or pattern is OPEN or type(pattern) is not str:
                block.add(m, layer, partial(apply, UNKNOWN), first=True)  # It may match.
            elif fnmatchcase(name, pattern):
                block.add(m, layer, partial(apply, function), first=True)
    return block
