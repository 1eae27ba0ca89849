"""Records which Python functions run while a program is traced."""

from __future__ import annotations

import gc
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

import jax

from modkit.core.graph.functions import holds_only_library_code
from modkit.core.objects import code_origin, is_standard

_READ_VARIABLE: CodeType = type(os.environ).__getitem__.__code__
_LIST_VARIABLES: CodeType = type(os.environ).__iter__.__code__
_IMPORT = importlib.import_module.__code__
_EVENTS_FILE = jax.monitoring.record_event.__code__.co_filename
_LOOKUP_FILES = {_READ_VARIABLE.co_filename, _IMPORT.co_filename}

_unrecorded_files: set[str] = set()
"""The files of JAX, NumPy, modkit and the standard library that have been met so far."""


class Recording:
    """What ran in a ``recording()`` block, outside of JAX, NumPy, modkit and the standard library.

    Its lists are complete once the block has ended.
    """

    def __init__(self) -> None:
        self.codes: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        """Each code object that ran, with its globals."""
        self.functions: list[FunctionType] = []
        self.variables: dict[str | None, None] = {}
        """The environment variables that were read. None stands for the list of their names."""
        self.imports: dict[str, None] = {}
        """The modules that were asked for by ``importlib.import_module``."""
        self._frames: list[FrameType] = []

    def _enter(self, frame: FrameType) -> bool:
        """Note a call. Return False if no call of this code need ever be noted."""
        code = frame.f_code
        if code is _READ_VARIABLE or code is _LIST_VARIABLES:
            if _is_called_by_user(frame):
                self.variables[frame.f_locals.get("key") if code is _READ_VARIABLE else None] = None
            return True
        if code is _IMPORT:
            if _is_called_by_user(frame):
                with suppress(ImportError):  # the call itself is about to raise it
                    name, package = frame.f_locals["name"], frame.f_locals["package"]
                    self.imports[importlib.util.resolve_name(name, package)] = None
            return True
        origin = code_origin(frame.f_globals.get("__name__"))
        if origin == "trusted":
            # Generated code, such as a dataclass's, shares the name of its file with the user's.
            if not code.co_filename.startswith("<") or "frozen importlib" in code.co_filename:
                _unrecorded_files.add(code.co_filename)
                _unrecorded_files.difference_update(_LOOKUP_FILES)
            return False
        known = id(code) in self.codes
        if (known and (origin != "own" or not code.co_freevars)) or _is_incidental(frame):
            return True
        self.codes[id(code)] = code, frame.f_globals
        self._frames.append(frame)
        return True

    def _finish(self) -> None:
        # A frame has no attribute for its function, but refers to it once the call has ended.
        found = (
            next((f for f in gc.get_referents(frame) if _is_function_of(f, frame)), None)
            for frame in self._frames
        )
        self.functions = [function for function in dict.fromkeys(found) if function]
        self._frames.clear()


def _is_function_of(node: object, frame: FrameType) -> bool:
    return isinstance(node, FunctionType) and node.__code__ is frame.f_code


def _is_called_by_user(frame: FrameType | None) -> bool:
    while frame and is_standard(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    if frame is None or code_origin(frame.f_globals.get("__name__")) == "trusted":
        return False
    return not _is_incidental(frame)


def _is_incidental(frame: FrameType | None) -> bool:
    """Whether the frame belongs to an import, which runs once, or to a listener to JAX's events."""
    while frame is not None and frame.f_code is not _START.__code__:
        if frame.f_code.co_name == "_find_and_load" or frame.f_code.co_filename == _EVENTS_FILE:
            return True
        frame = frame.f_back
    return False


class _Active(threading.local):
    recordings: tuple[Recording, ...] = ()
    hook: Any = None
    """The profile function that feeds them, if it serves no other tool and so can be paused."""


_active = _Active()


def _note(frame: FrameType) -> bool:
    return all([each._enter(frame) for each in _active.recordings])  # noqa: C419


def record(run: Callable[[], Any], into: Recording) -> Any:
    """Call ``run()``, and note what this thread runs meanwhile."""
    outer = _active.recordings
    _active.recordings = (*outer, into)
    try:
        with without_collections(), _monitored() if _tool() is not None else _profiled():
            return run()
    finally:
        _active.recordings = outer
        into._finish()


_START = record


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the cyclic garbage collector.

    Its callbacks and finalizers would be recorded as if the traced code had called them. And a
    trace makes many objects that stay alive, so collections only slow it down.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _tool() -> int | None:
    """A tool id of ``sys.monitoring``, if it exists and has one that no known tool would want."""
    monitoring: Any = getattr(sys, "monitoring", None)
    for tool in (4, 3) if monitoring else ():
        if monitoring.get_tool(tool) is None:
            monitoring.use_tool_id(tool, "modkit")
            monitoring.register_callback(tool, monitoring.events.PY_START, _on_start)
            return tool
    return None


def _on_start(code: CodeType, offset: int) -> object:
    if code.co_filename in _unrecorded_files or not _note(sys._getframe(1)):
        return sys.monitoring.DISABLE  # type: ignore[attr-defined,unused-ignore]
    return None


_monitoring_lock = threading.Lock()
_monitored_blocks = 0


@contextmanager
def _monitored() -> Iterator[None]:
    monitoring: Any = sys.monitoring  # type: ignore[attr-defined,unused-ignore]

    def count(change: int) -> None:
        global _monitored_blocks
        with _monitoring_lock:
            _monitored_blocks += change
            monitoring.set_events(_tool(), monitoring.events.PY_START if _monitored_blocks else 0)

    count(1)
    try:
        yield
    finally:
        count(-1)


@contextmanager
def _profiled() -> Iterator[None]:
    """Use the profiler's hook, and pass its events on to any profiler that is there.

    cProfile's hook cannot be called from Python, so beside it this takes the debugger's hook.
    """
    get: Any
    put: Any
    beside_c = sys.getprofile() is not None and not callable(sys.getprofile())
    get, put = (sys.gettrace, sys.settrace) if beside_c else (sys.getprofile, sys.setprofile)
    previous, skipped = get(), _unrecorded_files

    def alone(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code.co_filename not in skipped:
            _note(frame)

    def chained(frame: FrameType, event: str, argument: object) -> Any:
        alone(frame, event, argument)
        result = previous(frame, event, argument)
        if get() is previous:  # coverage's tracer puts itself back when it is called
            put(chained)
        return result

    hook = chained if previous else alone
    outer, _active.hook = _active.hook, None if previous or beside_c else hook
    put(hook)
    try:
        yield
    finally:
        _active.hook = outer
        if get() is hook:  # or else the traced code has started a tool of its own
            put(previous)


@contextmanager
def unrecorded_if_built_in(*callees: object) -> Iterator[None]:
    """Pause the recording for a block that runs only these objects' code, if none is the user's.

    Before Python 3.12 a recording doubles the time of all Python code.
    """
    if not _active.hook or sys.getprofile() is not _active.hook:
        yield
        return
    try:
        sys.setprofile(None)
        if not holds_only_library_code(callees):
            resume()
        yield
    finally:
        resume()


def resume() -> None:
    """End a pause early, since the user's code is about to run after all."""
    if _active.hook and sys.getprofile() is None:
        sys.setprofile(_active.hook)


def is_library_file(name: str) -> bool:
    """Whether a recording has found this file to be JAX's, NumPy's, modkit's or Python's own."""
    return name in _unrecorded_files
