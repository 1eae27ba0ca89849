"""Finds a project's files, and checks one with its imports found as Python would find them."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from modkit.shapes import Finding, Report, check_module
from modkit.shapes.domain.sources import module_paths
from modkit.shapes.hosts import notebooks

_IGNORE = re.compile(rb"#\s*type:\s*ignore(?:\[([^\]]*)\])?")


class Place(NamedTuple):
    """A line as its author sees it. In a notebook it is counted within its cell."""

    path: str
    line: int
    cell: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{f'cell_{self.cell}:' if self.cell else ''}{self.line}"


@dataclass
class Checked:
    """One file's report, without the findings that a ``# type: ignore`` silences."""

    path: str
    report: Report
    lines: list[bytes]
    """The code that was checked. The report's columns count these bytes."""
    modules: set[str]
    """The source files that the checker read, and the project's paths where it found none."""
    cells: Sequence[tuple[int, int]] = ()

    def place(self, line: int, path: str | None = None) -> Place:
        """Where a line of the report stands. ``path`` is by default this file's."""
        if path not in (None, self.path):
            # Imports are found by absolute paths, and the files to check are named from here.
            is_short = not os.path.isabs(self.path) and Path(str(path)).is_relative_to(Path.cwd())
            return Place(os.path.relpath(str(path)) if is_short else str(path), line)
        if not self.cells:
            return Place(self.path, line)
        cell, line = self.cells[min(line, len(self.cells)) - 1]
        return Place(self.path, line, cell)

    def column(self, line: int, column: int) -> int:
        """A column of the report, in characters."""
        return len(b"".join(self.lines[line - 1 : line])[:column].decode(errors="replace"))


@dataclass
class Project:
    """How files are checked. The arguments but ``folders`` are those of ``check_module``."""

    folders: Sequence[Path] = ()
    """Searched for imports after the file's own folder, and before ``sys.path``."""
    sizes: str | None = None
    unknown: bool = False
    shapes: bool = False
    unsaved: Mapping[str, str] = field(default_factory=dict)

    def check(self, file: Path) -> Checked:
        """Check a Python file or a notebook. Raises OSError or ValueError if it is unreadable."""
        path, unsaved, cells = str(file), dict(self.unsaved), list[tuple[int, int]]()
        if file.suffix == ".ipynb":
            unsaved[path], cells = notebooks.read(file.read_bytes())
        text = unsaved[path].encode(errors="replace") if path in unsaved else file.read_bytes()
        name, root = _module_name(file)
        roots, modules = [root, *self.folders, *map(Path, sys.path)], set[str]()

        def find_source(module: str) -> str | None:
            existing = filter(os.path.isfile, module_paths(roots, module))
            found = path if module == name else next(existing, None)
            watched = [found] if found else module_paths([root, *self.folders], module)
            modules.update(map(os.path.abspath, watched))
            return found

        report = check_module(
            name,
            find_source,
            unknown=self.unknown,
            shapes=self.shapes,
            sizes=self.sizes,
            unsaved=unsaved,
        )
        lines = text.removeprefix(b"\xef\xbb\xbf").splitlines()
        if report.parsed:
            kept = (finding for finding in report.findings if not _is_ignored(finding, lines))
            report = report._replace(findings=tuple(kept))
        return Checked(path, report, lines, modules, cells)


def files_in(path: Path) -> Iterator[Path]:
    """A file, or a folder's Python files and notebooks, but none hidden or in an environment."""
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if _is_source_folder(Path(folder, name)))
        code = (name for name in names if name.endswith((".py", ".ipynb")) and name[0] != ".")
        yield from (Path(folder, name) for name in sorted(code))


def _is_source_folder(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (is_environment or folder.name[0] == "." or folder.name == "node_modules")


def _module_name(file: Path) -> tuple[str, Path]:
    """A file's dotted name, and the folder in which its outermost package lies."""
    folder = Path(os.path.abspath(file)).parent
    if file.suffix == ".ipynb":
        return "__main__", folder
    parts = [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").is_file():
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), folder


def _is_ignored(finding: Finding, lines: list[bytes]) -> bool:
    match = _IGNORE.search(lines[finding.line - 1])
    if match is None or match[1] is None:
        return match is not None
    return finding.code.encode() in re.split(rb"[,\s]+", match[1])
