"""Keeps compiled code from going stale: modkit's own, and JAX's caches of the user's."""

import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from types import FrameType, FunctionType
from typing import Any, TypeAlias

import jax
from jax.api_util import debug_info
from jax.extend import linear_util

from modkit.core.state.ownership import SCOPE, TOP, Level, is_staging, level, reaches
from modkit.errors import RecompileWarning
from modkit.tracing.recording import note


class Epoch:
    """Counters of changes, by which cached work tells that it is out of date."""

    structure = 0
    """Goes up when an attribute or the mode changes on any module that a walk has seen."""
    borrowed = 0
    """Goes up when a JAX cache may have kept what belongs to one scope alone."""


@dataclass
class _Capture:
    node: weakref.ref[Any]
    clearings: int = 0


_ever_captured: dict[int, _Capture] = {}
_Traced: TypeAlias = tuple["weakref.ref[FunctionType] | None", ...]
captured: dict[int, set[_Traced]] = {}
"""The ids of cells and modules that JAX's caches hold as constants, and in whose traces."""

_cache_key = jax.make_user_context(None)

_kept: list[object] = []


def _settings_token(*_: object) -> object:
    return _kept.pop() if _kept else object()


jax_settings: Callable[[], object] = partial(
    linear_util.cache(_settings_token),
    linear_util.wrap_init(_settings_token, debug_info=debug_info("", _settings_token, (), {})),
)
"""An object that stands for all the settings on which JAX keys its traces, such as precision.

JAX shows them only through the key of this cache. ``jax.clear_caches()`` gives new objects.
"""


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
    if scope is None and (owner is not TOP or _Tracing.functions() in captured.get(id(node), ())):
        return
    if not is_staging():
        return
    if scope:
        Epoch.borrowed += 1
    if owner is TOP and not trace:
        captured.setdefault(id(node), set()).add(_Tracing.functions())
        _ever_captured.setdefault(id(node), _Capture(weakref.ref(node, partial(_drop, id(node)))))


class _Tracing:
    """Finds the functions that JAX is tracing. Its caches keep a trace while its function lives."""

    _latest: tuple[Level, _Traced] = (None, ())

    @classmethod
    def functions(cls) -> _Traced:
        """Weak references to those functions, with None for one that cannot be found."""
        at, found = cls._latest
        if at != level():
            found = tuple(cls._on_the_stack())
            cls._latest = level(), found
        return found or (None,)

    @staticmethod
    def _on_the_stack() -> Iterator[weakref.ref[FunctionType] | None]:
        frames = [frame for frame, _ in traceback.walk_stack(None)]
        runs = [list(run) for _, run in groupby(frames, key=_is_jaxs)]
        for inner, callers in pairwise(runs):
            if _is_jaxs(callers[0]):  # which hold the function that they called in a variable
                values = (value for frame in callers for value in frame.f_locals.values())
                code = inner[-1].f_code
                function = next(
                    (v for v in values if type(v) is FunctionType and v.__code__ is code), None
                )
                yield function and weakref.ref(function)


def _is_jaxs(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jax.")


def _drop(key: int, _: object) -> None:
    captured.pop(key, None)
    _ever_captured.pop(key, None)


def _is_still_captured(key: int) -> bool:
    functions = (function for traced in captured[key] for function in traced)
    if any(function is None or function() is not None for function in functions):
        return True
    del captured[key]
    return False


def clear_jax_caches() -> None:
    """``jax.clear_caches()``, after which holders and Trainers need not trace again."""
    settings = jax_settings()
    jax.clear_caches()
    _kept.append(settings)
    jax_settings()


def clear_jax_caches_if_captured(changed: Iterable[object]) -> None:
    """Clear JAX's caches if a live function's trace holds any of these as a constant."""
    keys = (id(node) for node in changed if id(node) in captured)
    hit = next(filter(_is_still_captured, keys), None)
    if hit is None:
        return
    for key in list(captured):
        _ever_captured[key].clearings += 1
    captured.clear()
    note("everything will compile again: a module changed that a jax.jit of yours closes over")
    clear_jax_caches()
    if _ever_captured[hit].clearings == 2:
        warnings.warn(
            "a function under jax.jit or lax.scan closes over a module that keeps changing, and "
            "each change clears JAX's caches. Call the module through mk.ModuleHolder, or pass "
            "it to the function as an argument.",
            RecompileWarning,
            stacklevel=4,
        )
