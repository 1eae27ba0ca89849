"""What a check has read from outside the program: options, config files and ``--sizes``."""

from __future__ import annotations

from typing import Any

from modkit.shapes.domain import dims
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import ABSENT
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import Value


class Settings:
    """The options and config values that one run has read, and the notes about them.

    With ``decides_switches``, flags and choices take their defaults. Otherwise they are unknown.
    """

    def __init__(self, sizes: dict[str, Any], sizes_path: str, decides_switches: bool) -> None:
        self.sizes, self.sizes_path, self.decides_switches = sizes, sizes_path, decides_switches
        self.files: dict[str, None] = {}
        self.unfinished: set[tuple[str, int]] = set()
        """The path and line of each statement or definition that was left early."""
        self.problems: dict[str, Note] = {}
        """Why a config file, a library or a statement could not be followed, by name or place."""
        self.if_absent: dict[str, Note] = {}
        """By path, the problem to report if a file is read as a config and is not there."""
        self.sources: dict[str, Note] = {}
        """Where values were taken from, as notes for the findings."""
        self.has_switches = False
        """Whether a default may have turned off some of the program."""
        self.is_neighbour = False
        """Whether this is another script, which is followed only for the files that it writes."""
        self.has_none = False
        """Whether an option was left as None, although its user may always give it."""
        self.defaults: dict[Sym, Dim] = {}
        """For the symbol of a dataclass's field whose value is not known, the field's default."""
        self.roots: dict[str, Value] = {}
        """Values that must be the same each time they are read, by their source."""

    def used(self, source: str, path: str, line: int, text: str) -> None:
        """Record that values were taken from somewhere."""
        self.sources.setdefault(source, Note(path, line, text))

    def note_default(self, value: Value, default: Value) -> None:
        """Record the default of a field that is given a symbol."""
        if type(value) is Sym and dims.is_symbol(value) and type(default) is int and default > 1:
            self.defaults.setdefault(value, default)

    def refutes(self, a: Dim, b: Dim) -> bool:
        """Whether two sizes, which relate several fields, differ when those take their defaults."""
        found = dims.symbols(a - b)
        is_known = len(found) > 1 and found <= self.defaults.keys()
        return is_known and dims.substitute(a - b, self.defaults) != 0

    def given(self, key: str) -> Value:
        """The value in ``--sizes`` for a dotted key or for an ending of it, or ``ABSENT``."""
        while self.sizes and key:
            if key in self.sizes:
                self.used("sizes", self.sizes_path, 1, "sizes are taken from this file")
                return self.sizes[key]
            key = key.partition(".")[2]
        return ABSENT
