"""The files that an editor has open, each with the result of its last text that was Python."""

import ast
import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from modkit.shapes import Finding, ShapeAt
from modkit.shapes.domain.sources import UNREADABLE
from modkit.shapes.hosts import settings
from modkit.shapes.hosts.project import Checked, Project

Span = TypeVar("Span", Finding, ShapeAt)


@dataclass
class Document:
    """An open file. While it does not parse, its last result is kept for the unedited lines."""

    lines: list[bytes] = field(default_factory=list)
    code: str = ""
    """The last text that parsed, or else the first text."""
    checked: Checked | None = None
    inputs: dict[str, object] = field(default_factory=dict)
    """The version of each file that the result came from."""

    def findings(self) -> list[Finding]:
        if self.checked is None:
            return []
        return list(self._moved(self.checked.report.with_notes(self.checked.path)))

    def shapes(self) -> list[ShapeAt]:
        return list(self._moved(self.checked.report.shapes)) if self.checked else []

    def _moved(self, spans: tuple[Span, ...]) -> Iterator[Span]:
        if self.checked is None or self.checked.lines == self.lines:
            yield from spans
            return
        matcher = difflib.SequenceMatcher(None, self.checked.lines, self.lines)
        for old, new, count in matcher.get_matching_blocks():
            for span in spans:
                if old < span.line and span.end_line <= old + count:
                    shift = new - old
                    yield span._replace(line=span.line + shift, end_line=span.end_line + shift)


class Documents(dict[str, Document]):
    """The open files by their absolute paths."""

    root = ""
    """The editor's project folder."""

    def edit(self, path: str, text: str) -> None:
        """Note a file's present text."""
        document = self.setdefault(path, Document(code=text))
        document.lines = text.encode(errors="replace").splitlines()
        if _parses(text) or not _parses(document.code):
            document.code = text

    def refresh(self, path: str) -> bool:
        """Check a file again if anything that it read has changed, and say whether it had.

        Raises ValueError if the project's settings or its sizes cannot be read.
        """
        document, sizes = self[path], settings.sizes_for(self.root)
        read = {path, *document.inputs, *([sizes] if sizes else [])}
        if document.inputs == {each: self._version(each) for each in read}:
            return False
        unsaved = {each: other.code for each, other in self.items()}
        project = Project([Path(self.root)], sizes, shapes=True, unsaved=unsaved)
        checked = document.checked = project.check(Path(path))
        read = {*checked.modules, *checked.report.files, *([sizes] if sizes else [])}
        document.inputs = {each: self._version(each) for each in read}
        return True

    def _version(self, path: str) -> object:
        if document := self.get(os.path.abspath(path)):
            return document.code
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def _parses(text: str) -> bool:
    try:
        ast.parse(text.encode(errors="replace"))
    except UNREADABLE:
        return False
    return True
