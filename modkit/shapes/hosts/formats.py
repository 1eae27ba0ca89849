"""What ``modkit check`` prints: text, JSON, GitHub's annotations, or the source with shapes."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from modkit.shapes import Finding, Note, ShapeAt
from modkit.shapes.hosts.project import Checked, Place


@dataclass
class Run:
    """The results of one run of the command."""

    files: list[Checked] = field(default_factory=list)
    unreadable: list[tuple[Place, str]] = field(default_factory=list)
    """The files that were not checked, each with the reason."""

    @property
    def findings(self) -> list[tuple[Checked, Finding]]:
        """The findings of all files."""
        return [(file, finding) for file in self.files for finding in file.report.findings]

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for _, finding in self.findings)

    @property
    def unfinished(self) -> int:
        return sum(file.report.unfinished for file in self.files)

    def layer_calls(self) -> tuple[int, int]:
        """At how many calls of layers the input's shape was known, and how many there are.

        A call counts once, and as known if any file's check reached it with a shape.
        """
        known, calls = set[object](), set[object]()
        for file in self.files:
            known.update((os.path.abspath(p), *at) for p, *at in file.report.known_layer_calls)
            calls.update((os.path.abspath(p), *at) for p, *at in file.report.layer_calls)
        return len(known), len(calls | known)

    def notes(self) -> list[tuple[Place, str]]:
        """Where shapes were lost or a check ended early, and which files could not be read."""
        notes: dict[object, tuple[Place, str]] = {}
        known, calls = self.layer_calls()
        for file in self.files:
            stopped = any(f.code == "shape" and f.severity == "error" for f in file.report.findings)
            lost = self._own_losses(file) if known < calls and not stopped else ()
            for path, line, text in (*file.report.notes, *lost):
                key = os.path.abspath(path), line, text
                notes.setdefault(key, (file.place(line, path), text))
        return list(notes.values())

    def _own_losses(self, file: Checked) -> list[Note]:
        """A file's notes of lost shapes, but for its lines that another file calls.

        Checked alone, a file of models has no input. The file that calls them knows the real cause.
        """
        others = (other for other in self.files if other is not file)
        called = {(os.path.abspath(p), line) for o in others for p, line, _ in o.report.layer_calls}
        return [
            note
            for note in file.report.lost
            if note.path != file.path or (os.path.abspath(note.path), note.line) not in called
        ]

    def verdict(self) -> str:
        """The count of errors, and how much of the code that count speaks for."""
        text = f"{_count(self.errors or 'No', 'shape error')} in {_count(len(self.files), 'file')}"
        if self.unreadable:
            text += f", and {_count(len(self.unreadable), 'file')} not checked"
        if self.unfinished:
            text += f", with {_count(self.unfinished, 'place')} not followed to the end"
        known, calls = self.layer_calls()
        if not calls:
            return f"{text}; no call of a layer was found"
        share = f"{known} of {_count(calls, 'layer call')} ({100 * known // calls}%)"
        return f"{text}; the input's shape was known at {share}"


def _count(number: int | str, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def as_text(run: Run) -> Iterator[str]:
    """The findings and the verdict, in mypy's format."""
    for file, finding in run.findings:
        code = f"  [{finding.code}]" if finding.severity == "error" else ""
        yield f"{file.place(finding.line)}: {finding.severity}: {finding.message}{code}"
        yield from _note_lines(file, finding)
    yield from (f"{place}: note: {text}" for place, text in run.notes())
    yield run.verdict()


def _note_lines(file: Checked, finding: Finding) -> Iterator[str]:
    return (f"{file.place(note.line, note.path)}: note: {note.text}" for note in finding.notes)


def as_json(run: Run) -> Iterator[str]:
    """One object. Lines and columns count from 1, and a range ends before its last column."""

    def note(place: Place, text: str) -> dict[str, Any]:
        return place._asdict() | {"message": text}

    findings = [
        note(file.place(finding.line), finding.message)
        | _range(file, finding)
        | {"severity": finding.severity, "code": finding.code}
        | {"notes": [note(file.place(line, path), text) for path, line, text in finding.notes]}
        for file, finding in run.findings
    ]
    known, calls = run.layer_calls()
    result = {
        "findings": findings,
        "notes": [note(*each) for each in run.notes()],
        "unreadable": [note(*each) for each in run.unreadable],
        "files": len(run.files),
        "errors": run.errors,
        "unfinished": run.unfinished,
        "layer_calls": calls,
        "known_layer_calls": known,
    }
    yield json.dumps(result, indent=1)


def _range(file: Checked, finding: Finding) -> dict[str, int]:
    return {
        "column": file.column(finding.line, finding.column) + 1,
        "end_line": file.place(finding.end_line).line,
        "end_column": file.column(finding.end_line, finding.end_column) + 1,
    }


def for_github(run: Run) -> Iterator[str]:
    """Workflow commands, which GitHub Actions shows beside the lines of a pull request."""
    for file, finding in run.findings:
        kind = "error" if finding.severity == "error" else "notice"
        text = "\n".join([finding.message, *_note_lines(file, finding)])
        column, end_line, end_column = _range(file, finding).values()
        place = file.place(finding.line)
        span = {"col": column, "endColumn": end_column} if end_line == place.line else {}
        yield _annotation(kind, place, text, finding.code, endLine=end_line, **span)
    yield from (_annotation("error", *each, "not checked") for each in run.unreadable)
    yield from (_annotation("notice", *each, "not followed") for each in run.notes())
    yield run.verdict()


def _annotation(kind: str, place: Place, text: str, title: str, **span: int) -> str:
    if place.cell:  # GitHub counts a notebook's lines in its JSON
        text, span = f"cell {place.cell}, line {place.line}: {text}", {}
    else:
        span = {"line": place.line, **span}
    fields = {"file": place.path, **span, "title": title}
    properties = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in fields.items())
    return f"::{kind} {properties}::{_escaped(text)}"


def _escaped(value: object, more: str = "") -> str:
    return str(value).translate({ord(mark): f"%{ord(mark):02X}" for mark in f"%\r\n{more}"})


def annotated(run: Run) -> Iterator[str]:
    """Each file's source, with the shapes that its lines assign as comments. Then the text."""
    for file in run.files:
        hints: dict[int, list[str]] = {}
        for at in sorted(at for at in file.report.shapes if at.is_target):
            target = file.lines[at.line - 1][at.column : at.end_column].decode(errors="replace")
            hints.setdefault(at.end_line, []).append(f"{target}: {hint_text(at)}")
        if len(run.files) > 1:
            yield f"# {file.path}"
        for number, line in enumerate(file.lines, 1):
            comment = f"  # {'; '.join(hints[number])}" if number in hints else ""
            yield line.decode(errors="replace") + comment
    yield from as_text(run)


def hint_text(at: ShapeAt) -> str:
    """An expression's shapes in one line."""
    return " | ".join(at.texts)


FORMATS: dict[str, Callable[[Run], Iterator[str]]] = {
    "text": as_text,
    "json": as_json,
    "github": for_github,
}
