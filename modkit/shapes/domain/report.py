"""What a check finds."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Note(NamedTuple):
    """A remark on a finding, about a line that may be in another file."""

    path: str
    line: int
    text: str


class Finding(NamedTuple):
    """One message about the checked module. Lines count from 1 and columns from 0."""

    line: int
    column: int
    code: str
    """``shape``, ``shape-assumes``, ``shape-suspect`` or ``shape-unknown``."""
    message: str
    severity: Literal["error", "note"] = "error"
    notes: tuple[Note, ...] = ()


class Report(NamedTuple):
    """The result of checking one module."""

    findings: tuple[Finding, ...]
    faults: tuple[str, ...] = ()
    """The checker's own errors, as tracebacks. Each made one function unknown."""
