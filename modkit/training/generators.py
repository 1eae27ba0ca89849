"""Finds the random generators that a data loader may draw from, and reads and sets their state."""

import inspect
import random
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from modkit.core.graph.functions import closure, with_nested
from modkit.core.objects import code_origin, fields
from modkit.core.state.random import SOURCE

GLOBAL = "global "
"""How the name of a library's global generator starts."""

_DEPTH = 7
_METHODS = ("__iter__", "__next__", "__getitem__", "__getitems__", "__call__")
"""The methods through which a loader, a sampler, a dataset or a transform is used."""
_LONGEST_LIST = 32
"""A longer list holds examples, and not samplers or transforms."""


class Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def of(loader: object) -> dict[str, Generator]:
    """The libraries' global generators, and those that the loader holds or names, by path."""
    stream = SOURCE.get().stream
    found = {
        f"{GLOBAL}modkit": Generator(lambda: stream.state, partial(setattr, stream, "state")),
        f"{GLOBAL}python": Generator(random.getstate, random.setstate),
        f"{GLOBAL}numpy": Generator(partial(np.random.get_state, False), np.random.set_state),
    }
    if torch := sys.modules.get("torch"):
        found[f"{GLOBAL}torch"] = Generator(torch.get_rng_state, torch.set_rng_state)
    level, seen = {"loader": loader}, set()
    for _ in range(_DEPTH + 1):
        below: dict[str, object] = {}
        for path, node in level.items():
            if id(node) not in seen:
                seen.add(id(node))
                if generator := _as_generator(node):
                    found[path] = generator
                else:
                    below |= {f"{path}.{key}": part for key, part in _parts(node)}
        level = below
    return found


def _as_generator(node: Any) -> Generator | None:
    if isinstance(node, np.random.Generator):
        bits = node.bit_generator
        return Generator(lambda: bits.state, partial(setattr, bits, "state"))
    if isinstance(node, np.random.RandomState):
        return Generator(partial(node.get_state, False), node.set_state)
    if isinstance(node, random.Random) and not isinstance(node, random.SystemRandom):
        return Generator(node.getstate, node.setstate)
    if (torch := sys.modules.get("torch")) and isinstance(node, torch.Generator):
        return Generator(node.get_state, node.set_state)
    return None


def _parts(node: object) -> list[tuple[Any, Any]]:
    if isinstance(node, list | tuple):
        return list(enumerate(node)) if len(node) <= _LONGEST_LIST else []
    if isinstance(node, dict):
        named = node.items() if len(node) <= _LONGEST_LIST else ()
        return [(key, part) for key, part in named if isinstance(key, str)]
    if isinstance(node, type | ModuleType):
        return []
    if isinstance(node, partial):
        return [("func", node.func), ("args", node.args), ("keywords", node.keywords)]
    if isinstance(node, MethodType):
        return [("self", node.__self__), ("func", node.__func__)]
    if isinstance(node, FunctionType):
        return _used_by(node)
    if isinstance(node, GeneratorType):
        frame = node.gi_frame
        return [*frame.f_locals.items(), *_named(node.gi_code, frame.f_globals)] if frame else []
    methods = [(name, inspect.getattr_static(type(node), name, None)) for name in _METHODS]
    # What a DataLoader keeps under `_iterator` exists only once an epoch has begun.
    held = [pair for pair in fields(node).items() if pair[0] != "_iterator"]
    return held + [pair for pair in methods if isinstance(pair[1], FunctionType)]


def _used_by(function: FunctionType) -> list[tuple[Any, Any]]:
    """The closure, defaults and globals of a function of the user's own."""
    if code_origin(function.__module__) != "own":
        return []
    named = _named(function.__code__, function.__globals__)
    return [("defaults", function.__defaults__), *named, *closure(function).items()]


def _named(code: CodeType, namespace: dict[str, Any]) -> list[tuple[Any, Any]]:
    """The globals that the code, or a comprehension or a lambda in it, refers to."""
    names = (name for each in with_nested(code) for name in each.co_names)
    return [(name, namespace[name]) for name in names if name in namespace]
