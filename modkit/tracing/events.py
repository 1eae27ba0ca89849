"""What a trace records. An event holds text and descriptors, and never an array or a module."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter

from modkit.errors import Place


@dataclass(eq=False, kw_only=True)
class Event:
    """One line of a trace, which ``str`` gives."""

    start: float = field(default_factory=perf_counter, repr=False)
    thread: int = field(default_factory=threading.get_native_id, repr=False)
    children: list[Event] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Call(Event):
    """One call of a layer, or of compiled code."""

    path: str
    """The layer's name in the model, such as ``blocks.0.fc``; empty for the model itself."""
    kind: str
    """The name of its class."""
    callee: str
    """The layer with its options, as text."""
    arguments: str
    result: str = ""
    error: str | None = None
    """The name of the exception that it raised, if any."""
    seconds: float | None = None
    """How long it took, with all that it called. Known under ``trace(time=True)``."""
    nonfinite: bool = False
    """Whether ``trace(finite=True)`` found NaN or an infinity in its result."""
    nonfinite_arguments: bool = False
    """Whether such a result came from arguments that had one too."""

    @property
    def name(self) -> str:
        """The layer as errors name it: ``blocks.0.fc (Linear)``."""
        return str(Place(self.path, self.kind, built_in=False))

    def __str__(self) -> str:
        line = f"{self.path}: " if self.path else ""
        line += f"{self.callee}({self.arguments}) "
        line += f"raised {self.error}" if self.error else f"-> {self.result}"
        if self.seconds is not None:
            line += f"  [{self.seconds * 1e3:.3f} ms]"
        return f"{line}  [not finite]" if self.nonfinite else line


@dataclass(eq=False)
class Kernel(Event):
    """The implementation that was chosen for an operation."""

    operation: object
    """The descriptor."""
    implementation: str
    engine: str
    request: object = field(repr=False)
    """The settings under which it was chosen."""

    def __str__(self) -> str:
        return f"kernel {type(self.operation).__name__}: {self.implementation} on {self.engine}"


@dataclass(eq=False)
class Note(Event):
    """That something was compiled, and why."""

    message: str

    def __str__(self) -> str:
        return self.message


def walk(events: Iterable[Event]) -> Iterator[Event]:
    """The events and all under them, each before its children."""
    for event in events:
        yield event
        yield from walk(event.children)


def first_nonfinite(events: Iterable[Event]) -> Call | None:
    """The first call to return something that is not finite."""
    for event in events:
        if inner := first_nonfinite(event.children):
            return inner
        if isinstance(event, Call) and event.nonfinite:
            return event
    return None
