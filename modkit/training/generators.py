"""Finds the random generators that a data loader may draw from, and reads and sets their state."""

import random
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

GLOBAL = "global "
"""How the name of a library's global generator starts."""

_DEPTH = 5
_LONGEST_LIST = 32
"""A longer list holds examples, and not samplers or transforms."""


class Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def of(loader: object) -> dict[str, Generator]:
    """The global generators of Python, NumPy and PyTorch, and those in the loader, by path."""
    found = {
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
    # What a DataLoader keeps under `_iterator` exists only once an epoch has begun.
    return [pair for pair in getattr(node, "__dict__", {}).items() if pair[0] != "_iterator"]
