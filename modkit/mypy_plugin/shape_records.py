"""Remembers what the shape checker found in each file, and which sources it read to find it.

mypy checks a file again only when an interface that it uses has changed, but shapes depend on
function bodies too. A record tells when to look again, and whether that made any difference.
"""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from .digests import file_digest


class Message(NamedTuple):
    """A finding of the shape checker, as plain data: reading it back imports no checker."""

    line: int
    column: int
    code: str
    text: str
    severity: str
    notes: list[tuple[str, int, str]]


class Record(NamedTuple):
    """One run of the shape checker over one module."""

    version: str
    unknown: bool
    """Whether lost shapes were to be reported."""
    paths: dict[str, str | None]
    """Where each module that the checker asked for was found."""
    digests: dict[str, str | None]
    """The digest of the file at each of those paths, and of each config file that it looked for."""
    messages: list[Message]

    @classmethod
    def parse(cls, text: str) -> "Record":
        """Read back a record that was written as JSON."""
        version, unknown, paths, digests, rows = json.loads(text)
        messages = [Message._make([*row, [*map(tuple, notes)]]) for *row, notes in rows]
        return cls(version, unknown, paths, digests, messages)

    def sources_unchanged(self) -> bool:
        """Whether every file that was read is as it was."""
        return all(file_digest(path) == digest for path, digest in self.digests.items())


class Records:
    """The newest record of each module; in files too, when there is a folder for them."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._known: dict[str, Record] = {}

    def get(self, module: str) -> Record | None:
        """The module's record, if there is a readable one."""
        if module not in self._known and self._folder:
            with suppress(OSError, ValueError, TypeError), open(self._path(module)) as file:
                self._known[module] = Record.parse(file.read())
        return self._known.get(module)

    def put(self, module: str, record: Record) -> None:
        """Keep a record. As with mypy's own cache, one that cannot be written is only slower."""
        self._known[module] = record
        if self._folder:
            with suppress(OSError):
                os.makedirs(self._folder, exist_ok=True)
                with open(self._path(module), "w") as file:
                    json.dump(record, file)

    def drop(self, module: str) -> None:
        """Forget a module that is no longer checked."""
        self._known.pop(module, None)
        if self._folder:
            with suppress(OSError):
                os.remove(self._path(module))

    def _path(self, module: str) -> str:
        return f"{self._folder}{os.sep}{module}.json"
