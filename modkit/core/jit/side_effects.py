"""Catches traced code changing Python objects, which would happen only on that one call."""

import copy
import inspect
import pickle
import random
from collections.abc import Iterator, Mapping, MutableSequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from modkit.core.graph import bytecode
from modkit.core.graph.dependencies import Dependencies
from modkit.core.graph.watches import NAMES, WHOLE, Watch
from modkit.core.objects import ATOMS, code_origin
from modkit.core.state.arguments import Packer
from modkit.errors import StateError

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


@contextmanager
def forbid_side_effects(survey: Dependencies, arguments: object) -> Iterator[dict[Any, Any]]:
    """Refuse changes to a model, to the arguments, or to a value that the code goes on to use.

    Other changes, as to a log, are harmless. They fill the dict that this yields, for later
    surveys to ignore.
    """
    steady = [watch for watch in survey.watches if watch.holds()]
    owners = {id(watch.owner): watch.owner for watch in steady if watch.held}
    snapshots = [(owner, copy.copy(owner)) for owner in owners.values()]
    records = [*survey.modules, *(watch.owner for watch in steady if watch.key is NAMES)]
    attributes = [(node, set(vars(node))) for node in records if hasattr(node, "__dict__")]
    before = _contents(arguments), _generator_states(survey)
    harmless: dict[Any, Any] = {}
    try:
        yield harmless
    finally:
        for node, names in attributes:
            for name in vars(node).keys() - names:
                if isinstance(getattr(type(node), name, None), cached_property):
                    del vars(node)[name]  # it may hold a tracer
        moved = [watch for watch in steady if not watch.holds()]
        for owner, saved in snapshots if any(watch.held for watch in moved) else ():
            _restore(owner, saved)
    for watch in moved:
        if watch.held or _is_used_number(watch, survey):
            raise StateError(
                f"changing {watch.path!r} in compiled code would happen only while it is traced. "
                "Keep changing state in an mk.Buffer, or return the value."
            )
        harmless[id(watch.owner), watch.key] = watch.owner, _keys_before(watch, steady)
    if _contents(arguments) != before[0]:
        raise StateError(
            "compiled code changed one of its arguments in place, which the caller would not "
            "see. Return the new value."
        )
    for path, state in _generator_states(survey).items():
        if state != before[1][path]:
            raise StateError(
                f"a draw from {path!r} in compiled code would repeat on every call. Use "
                "jax.random with mk.next_key()."
            )


def _is_used_number(watch: Watch, survey: Dependencies) -> bool:
    number = type(watch.expected) in ATOMS and not isinstance(watch.expected, str | None)
    return number and watch.key in survey.consumed


def _keys_before(watch: Watch, steady: list[Watch]) -> tuple[Any, ...]:
    """The items that a dict had before it grew, which go on being watched."""
    if not isinstance(watch.owner, Mapping):
        return ()
    return tuple(w.key for w in steady if w.owner is watch.owner and w.key is not WHOLE)


def _contents(value: object) -> object:
    packer = Packer()
    return packer.pack(value), list(map(id, packer.arrays))


def _generator_states(survey: Dependencies) -> dict[str, bytes]:
    # np.random.rand and random.random are methods of the process's own generators.
    shared = [
        (path, value.__self__)
        for function in survey.functions
        if code_origin(function.__module__) != "trusted"
        for path, value in bytecode.dotted(function)
        if inspect.isroutine(value) and hasattr(value, "__self__")
    ]
    found = (*survey.opaque, *shared)
    return {path: pickle.dumps(node) for path, node in found if isinstance(node, _GENERATORS)}


def _restore(owner: Any, saved: Any) -> None:
    """Put back a container or a record of the model, so that no tracer stays in it."""
    if isinstance(owner, MutableSequence):
        MutableSequence.clear(owner)  # an array.array has no clear before Python 3.13
        owner.extend(saved)
    elif isinstance(owner, dict | set):
        owner.clear()
        owner.update(saved)
    elif hasattr(owner, "__dict__"):
        _restore(vars(owner), vars(saved))
