"""What a check finds."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Note(NamedTuple):
    """A remark on a finding, about a line that may be in another file."""

    path: str
    line: int
    text: str


class Finding(NamedTuple):
    """A message about the checked file. Lines count from 1, columns in UTF-8 bytes from 0."""

    line: int
    column: int
    code: str
    """``shape``, ``shape-assumes``, ``shape-suspect`` or ``shape-unknown``."""
    message: str
    severity: Literal["error", "note"] = "error"
    notes: tuple[Note, ...] = ()
    end_line: int = 0
    end_column: int = 0


class ShapeAt(NamedTuple):
    """The shapes that one expression of the checked module had. Positions are as in `Finding`."""

    line: int
    column: int
    end_line: int
    end_column: int
    texts: tuple[str, ...]
    """A few distinct descriptions, such as ``(batch, 3) float32``. Symbolic ones come first."""
    is_target: bool
    """Whether the expression is assigned to, and not read."""


class Report(NamedTuple):
    """The result of checking one module."""

    findings: tuple[Finding, ...]
    faults: tuple[str, ...] = ()
    """The checker's own errors, as tracebacks. Each made one function unknown."""
    shapes: tuple[ShapeAt, ...] = ()
    """The shape of each expression. Empty unless ``check_module`` is given ``shapes=True``."""
    parsed: bool = True
    """False if the file could not be read as Python. The one finding then says why."""
    files: tuple[str, ...] = ()
    """The config files that were read or looked for. The result depends on them too."""
    layer_calls: frozenset[tuple[str, int, int]] = frozenset()
    """The path, line and column of each call of a layer that was reached, in any user's file."""
    known_layer_calls: frozenset[tuple[str, int, int]] = frozenset()
    """The ``layer_calls`` whose input had a known shape at least once."""
    lost: tuple[Note, ...] = ()
    """For each model, its first layer call with an unknown input, with the cause and a fix."""
    notes: tuple[Note, ...] = ()
    """Remarks that are not mistakes, such as a config file that could not be parsed."""
    unfinished: int = 0
    """How many statements and definitions were left early. A note tells of them."""

    def with_notes(self, path: str) -> tuple[Finding, ...]:
        """The findings and the ``notes``, for a host that can mark only the file at ``path``."""
        marks = []
        for note in self.notes:
            line, text = note.line, note.text
            if note.path != path:
                line, text = 1, f"{note.path}:{line}: {text}"
            marks.append(Finding(line, 0, "shape", text, "note", end_line=line))
        return (*self.findings, *marks)


class SizesError(Exception):
    """The file of sizes that the user named cannot be read or parsed."""
