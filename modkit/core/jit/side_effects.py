"""Catches traced code that changes Python objects, or reads a value that keeps changing.

Compiled code runs Python only while it is traced, so either would happen only on that one call.
"""

import copy
import pickle
from collections.abc import Iterator, Mapping, MutableSequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from jax.extend.core import JaxprEqn

from modkit.core.graph.dependencies import Dependencies
from modkit.core.graph.recording import is_library_file
from modkit.core.graph.walk import Ignored
from modkit.core.graph.watches import ABSENT, NAMES, WHOLE, Watch
from modkit.core.objects import ATOMS
from modkit.core.state.arguments import Packer
from modkit.errors import StateError


@contextmanager
def forbid_side_effects(dependencies: Dependencies) -> Iterator[list[Watch]]:
    """Undo and refuse changes to a model, and refuse draws from a generator that is not JAX's.

    The list that this yields is filled with the watches on whatever else the block changed.
    """
    steady = [watch for watch in dependencies.watches if watch.holds()]
    owners = {id(watch.owner): watch.owner for watch in steady if watch.held}
    snapshots = [(owner, copy.copy(owner)) for owner in owners.values()]
    records = [*dependencies.modules, *(watch.owner for watch in steady if watch.key is NAMES)]
    attributes = [(node, set(vars(node))) for node in records if hasattr(node, "__dict__")]
    states = _generator_states(dependencies)
    moved: list[Watch] = []
    try:
        yield moved
    finally:
        for node, names in attributes:
            for name in vars(node).keys() - names:
                if isinstance(getattr(type(node), name, None), cached_property):
                    del vars(node)[name]  # it may hold a tracer
        moved += [watch for watch in steady if not watch.holds()]
        for owner, saved in snapshots if any(watch.held for watch in moved) else ():
            _restore(owner, saved)
    for watch in moved:
        if watch.held:
            raise _changed(watch)
    for path, state in _generator_states(dependencies).items():
        if state != states[path]:
            raise StateError(
                f"a draw from {path!r} in compiled code would repeat on every call. Use "
                "jax.random with mk.next_key()."
            )


@contextmanager
def forbid_changes_to(arguments: object) -> Iterator[None]:
    """Refuse a change to the containers or records among a call's arguments."""
    before = _contents(arguments)
    yield
    if _contents(arguments) != before:
        raise StateError(
            "compiled code changed one of its arguments in place, which the caller would not "
            "see. Return the new value."
        )


def may_differ(dependencies: Dependencies) -> bool:
    """Whether a second trace of this code could give another program.

    It cannot if the code calls only pure libraries, and changes nothing that it also reads.
    """
    if dependencies.generators or not dependencies.repeatable:
        return True
    found = dependencies.code_reads()
    assigned = {name for each in found for name in each.assigned}
    edited = {name for each in found for name in each.edited}
    through_alias = any(each.edits_aliases for each in found)
    watches = [watch for watch in dependencies.watches if not watch.held]
    owners = {id(watch.owner) for watch in watches}
    return any(
        watch.key in assigned
        or (watch.key in edited and id(watch.expected) in owners)
        or (through_alias and watch.key is WHOLE)
        for watch in watches
    )


def harmless_changes(moved: list[Watch], dependencies: Dependencies) -> Ignored:
    """The parts that every trace changes, to be ignored. Refuse a number that is also used."""
    consumed = {name for each in dependencies.code_reads() for name in each.consumed}
    for watch in moved:
        is_number = type(watch.expected) in ATOMS and not isinstance(watch.expected, str | None)
        if is_number and watch.key in consumed:
            raise _changed(watch)
    return {(id(w.owner), w.key): (w.owner, _keys_before(w, dependencies.watches)) for w in moved}


def replaces_value(watch: Watch, ignored: Ignored) -> bool:
    """Whether a change that this watch has seen is more than an addition, as to a memo."""
    is_addition = watch.key in (WHOLE, NAMES) or watch.expected is ABSENT
    return not is_addition and (id(watch.owner), watch.key) not in ignored


def frozen_value(equation: JaxprEqn | None) -> StateError:
    """The error for two traces that differ, first at this equation."""
    traceback: Any = equation and equation.source_info.traceback
    frames = (
        f for f in (traceback.frames if traceback else ()) if not is_library_file(f.file_name)
    )
    frame = next(frames, None)
    where = f"at {frame.file_name}:{frame.line_num}" if frame else "in what it returns"
    return StateError(
        f"a value {where} differs each time that the code is traced, as a clock or a random "
        "generator of Python, NumPy or PyTorch does. Compiled, it would stay at its first value. "
        "Pass it as an array argument, keep it in an mk.Buffer, or draw with mk.next_key()."
    )


def _changed(watch: Watch) -> StateError:
    return StateError(
        f"changing {watch.path!r} in compiled code would happen only while it is traced. "
        "Keep changing state in an mk.Buffer, or return the value."
    )


def _keys_before(watch: Watch, watches: list[Watch]) -> tuple[Any, ...]:
    """The items that a dict had before it grew, which go on being watched."""
    if not isinstance(watch.owner, Mapping):
        return ()
    return tuple(w.key for w in watches if w.owner is watch.owner and w.key is not WHOLE)


def _contents(value: object) -> object:
    packer = Packer()
    return packer.pack(value), list(map(id, packer.arrays))


def _generator_states(dependencies: Dependencies) -> dict[str, bytes]:
    return {path: _state_of(generator) for path, generator in dependencies.generators.items()}


def _state_of(generator: Any) -> bytes:
    if hasattr(generator, "initial_seed"):  # PyTorch's, whose pickle holds an address
        return bytes(generator.get_state().numpy())
    try:
        return pickle.dumps(generator)
    except NotImplementedError:  # random.SystemRandom has no state
        return b""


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
