"""Where the trace points send their events: to a ``trace`` block, or to stderr."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from modkit.errors import ArgumentError
from modkit.tracing.events import Call, Event, Note
from modkit.tracing.log import Log


@dataclass(frozen=True)
class Recorder:
    """What to record at this point of a thread, and for whom."""

    sinks: tuple[Callable[[Event], None], ...]
    time: bool = False
    finite: bool = False
    nested: bool = False
    """Whether a recorded call is under way."""
    rehearsed: dict[Call, Any] | None = None
    """In a run that is only for looking at, and whose effects are dropped: each call's layer."""

    def add(self, event: Event) -> None:
        for sink in self.sinks:
            sink(event)

    @contextmanager
    def inside(self, call: Call) -> Iterator[None]:
        """Record the block as that call."""
        try:
            with recording(replace(self, sinks=(call.children.append,), nested=True)):
                yield
        except BaseException as error:
            call.error = type(error).__name__
            raise
        finally:
            self.add(call)


class _Printer:
    """Writes each outermost event to stderr, and keeps none. A repeated tree takes one line."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=64)

    def __call__(self, event: Event) -> None:
        tree = str(Log([event]))
        first, _, rest = tree.partition("\n")
        if rest and hash(tree) in self._recent:
            tree = f"{first}  [as before]"
        else:
            self._recent.append(hash(tree))
        sys.stderr.write(f"{tree}\n")  # in one piece, so that threads do not mix their lines


def from_environment() -> Recorder | None:
    """The recorder of the whole program that ``MODKIT_TRACE`` asks for, if any."""
    setting = os.environ.get("MODKIT_TRACE", "")
    if setting in ("", "0"):
        return None
    options = set(setting.split(","))
    if not options <= {"1", "time", "finite"}:
        raise ArgumentError(f"MODKIT_TRACE is 0, 1, time, finite or time,finite; got {setting!r}")
    return Recorder((_Printer(),), "time" in options, "finite" in options)


RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=from_environment())  # noqa: B039


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """Send the block's events to ``recorder``, or nowhere."""
    token = RECORDER.set(recorder)
    try:
        yield
    finally:
        RECORDER.reset(token)


@contextmanager
def trace(*, time: bool = False, finite: bool = False) -> Iterator[Log]:
    """Record this thread's calls of layers, their kernels, and why anything was compiled.

    ``time`` adds how long each layer takes, and ``finite`` finds the first whose output has NaN or
    an infinity. For either, compiled code is also run layer by layer, to no other effect.
    """
    log, outer = Log(), RECORDER.get() or Recorder(())
    sinks = (log.events.append, *outer.sinks)
    time, finite = time or outer.time, finite or outer.finite
    with recording(replace(outer, sinks=sinks, time=time, finite=finite)):
        yield log


def note(message: str) -> None:
    """Tell the trace, if there is one, that something is compiled."""
    if recorder := RECORDER.get():
        recorder.add(Note(message))


def rehearsing() -> bool:
    """Whether the code runs only to be looked at."""
    recorder = RECORDER.get()
    return recorder is not None and recorder.rehearsed is not None


def muted() -> AbstractContextManager[None]:
    """Record nothing in the block, unless it is part of a rehearsal that is being recorded."""
    return recording(RECORDER.get() if rehearsing() else None)
