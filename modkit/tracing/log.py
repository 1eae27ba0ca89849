"""A trace's events, as a tree of text and in Chrome's trace format."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modkit.tracing.events import Call, Event, Kernel, Note, first_nonfinite, walk
from modkit.tracing.texts import printable

if TYPE_CHECKING:
    from rich.text import Text


class Log:
    """What happened in a ``with mk.trace()`` block. ``str`` gives it as a tree."""

    def __init__(self, events: Sequence[Event] = ()) -> None:
        self.events = list(events)
        """The outermost events, in order. Each has its ``children``."""

    @property
    def calls(self) -> list[Call]:
        """Every call at any depth, in the order in which they began."""
        return [event for event in walk(self.events) if isinstance(event, Call)]

    @property
    def kernels(self) -> list[Kernel]:
        """Every choice of a kernel."""
        return [event for event in walk(self.events) if isinstance(event, Kernel)]

    @property
    def compilations(self) -> list[str]:
        """What was compiled, and why."""
        return [event.message for event in walk(self.events) if isinstance(event, Note)]

    @property
    def first_nonfinite(self) -> Call | None:
        """Under ``trace(finite=True)``, the first call to return NaN or an infinity."""
        return first_nonfinite(self.events)

    def __str__(self) -> str:
        lines = [line for event in self.events for line in _tree(event, "", "")]
        if culprit := self.first_nonfinite:
            origin = "not finite either" if culprit.nonfinite_arguments else "finite"
            lines.append(
                f"The first output that is not finite comes from {culprit.name}, whose "
                f"arguments are {origin}."
            )
        return "\n".join(map(printable, lines))

    __repr__ = __str__

    def __rich__(self) -> "Text":
        from rich.text import Text  # every model imports this module, and few of them need Rich

        return Text(str(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome's trace format, which Perfetto and ``chrome://tracing`` open.

        A call that was not timed is drawn a microsecond wide, or as wide as its children.
        """
        origin = min((event.start for event in self.events), default=0.0)
        slices: list[dict[str, Any]] = []
        free: dict[int, int] = {}
        for event in self.events:
            earliest = max(free.get(event.thread, 0), _microseconds(event.start - origin))
            free[event.thread] = _lay_out(event, earliest, origin, event.thread, slices)
        Path(path).expanduser().write_text(json.dumps({"traceEvents": slices}), encoding="ascii")


def _tree(event: Event, first: str, rest: str) -> Iterator[str]:
    yield f"{first}{event}"
    for child in event.children:
        branch, below = ("└─ ", "   ") if child is event.children[-1] else ("├─ ", "│  ")
        yield from _tree(child, rest + branch, rest + below)


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _lay_out(
    event: Event, start: int, origin: float, thread: int, slices: list[dict[str, Any]]
) -> int:
    """Add the slices of an event, which begins at ``start`` or later. Return where it ends."""
    name, details, width = str(event), {}, 1
    if isinstance(event, Call):
        name = event.name
        details = {"layer": event.callee, "arguments": event.arguments, "result": event.result}
        details |= {"raised": event.error} if event.error else {}
        details |= {"finite": "no"} if event.nonfinite else {}
        if event.seconds is not None:
            start = max(start, _microseconds(event.start - origin))
            width = max(width, _microseconds(event.seconds))
    record = {
        "name": printable(name),
        "cat": type(event).__name__.lower(),
        "ph": "X",
        "ts": start,
        "pid": os.getpid(),
        "tid": thread,
        "args": {key: printable(value) for key, value in details.items()},
    }
    slices.append(record)
    end = start
    for child in event.children:
        end = _lay_out(child, end, origin, thread, slices)
    end = max(end, start + width)
    record["dur"] = end - start
    return end
