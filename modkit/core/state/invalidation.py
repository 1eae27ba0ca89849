"""Keeps compiled code from going stale: modkit's own, and JAX's caches of the user's."""

import warnings
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from modkit.core.state.ownership import SCOPE, TOP, Level, is_staging, level, reaches
from modkit.errors import RecompileWarning
from modkit.tracing.recording import note


class Epoch:
    structure = 0
    """Moves when the attributes or the mode of any module that was ever surveyed change."""
    borrowed = 0
    """Moves when a JAX cache may have kept what belongs to one scope alone."""


@dataclass
class _Capture:
    node: weakref.ref[Any]
    clearings: int = 0


_ever_captured: dict[int, _Capture] = {}
captured: set[int] = set()
"""The ids of cells and modules that a user's ``jax.jit`` now holds as constants."""

_cache_key = jax.make_user_context(None)


def structure_changed(*changed: object) -> None:
    """Make holders and Trainers look at their models again, as must any ``jax.jit`` of these."""
    Epoch.structure += 1
    clear_jax_caches_if_captured(changed)


def separate_caches(depth: int) -> AbstractContextManager[None]:
    """Keep a scope from the traces of others.

    JAX caches the body of ``jax.checkpoint(layer)`` or ``lax.scan(layer, ...)`` by the layer's
    identity, with whatever tracers or weights the layer read.
    """
    context: AbstractContextManager[None] = _cache_key((depth, Epoch.borrowed))
    return context


def note_use(node: object, owner: Level) -> None:
    """Record that a transform uses a cell, a module or a holder."""
    scope = SCOPE.get()
    trace = scope and scope.trace
    if trace and owner is TOP and id(node) not in trace.known:
        trace.reached[id(node)] = node
    if trace and trace.lookups:
        trace.lookups.dense.add(id(node))
    if scope and scope.level == level() and reaches(TOP):
        return
    if (scope is None and (owner is not TOP or id(node) in captured)) or not is_staging():
        return
    if scope:
        Epoch.borrowed += 1
    if owner is TOP and not trace:
        captured.add(id(node))
        _ever_captured.setdefault(id(node), _Capture(weakref.ref(node, partial(_drop, id(node)))))


def _drop(key: int, _: object) -> None:
    captured.discard(key)
    _ever_captured.pop(key, None)


def clear_jax_caches_if_captured(changed: Iterable[object]) -> None:
    """Clear JAX's caches if one of them holds any of these as a constant."""
    hit = next((id(node) for node in changed if id(node) in captured), None)
    if hit is None:
        return
    for key in list(captured):
        _ever_captured[key].clearings += 1
    captured.clear()
    note("everything will compile again: a module changed that a jax.jit of yours closes over")
    jax.clear_caches()
    if _ever_captured[hit].clearings == 2:
        warnings.warn(
            "a function under jax.jit or lax.scan closes over a module that keeps changing, and "
            "each change clears JAX's caches. Call the module through mk.ModuleHolder, or pass "
            "it to the function as an argument.",
            RecompileWarning,
            stacklevel=4,
        )
