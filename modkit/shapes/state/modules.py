"""Finds the modules that the checked file imports, and decides whose source is followed."""

from __future__ import annotations

import ast
import os
import sys
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from modkit.shapes.domain.dialect import dialect_of, has_dialect
from modkit.shapes.domain.libraries import NUMPY, UNSURE, ArrayLibrary
from modkit.shapes.domain.objects import Class, Namespace
from modkit.shapes.domain.sources import UNREADABLE, SourceProvider

# An installed package is followed only if it is built on modkit. Reading others gains nothing.
_WORTH_READING = b"modkit"
_INSTALLED = frozenset({"site-packages", "dist-packages"})


class Modules:
    """The modules of one check."""

    def __init__(self, subject: Namespace, provider: SourceProvider) -> None:
        self.subject, self.provider = subject, provider
        self.found: dict[str, Namespace | None] = {subject.name: subject}
        self.broken: dict[str, tuple[str, Exception]] = {}
        """The user's modules that cannot be parsed, with their paths and errors."""
        self.native_classes: dict[str, Class] = {}

    def read(self, name: str) -> Namespace | None:
        """The module of this name, if its source is to be followed."""
        if name not in self.found:
            dialect = dialect_of(name)
            is_library = f"{name}.".startswith(dialect.source)
            path = None
            try:
                find = (dialect.locate or self.provider.find) if is_library else self._user_path
                path = find(name)
                source = self.provider.parse(path) if path else None
            except UNREADABLE as error:
                if path and not _is_installed(name, path):
                    self.broken[name] = (path, error)
                source = None
            self.found[name] = Namespace(name, source, is_library) if source else None
        return self.found[name]

    def _user_path(self, name: str) -> str | None:
        top, dialect = name.partition(".")[0], dialect_of(name)
        # The array libraries are known by their rules alone, even when one of them is checked.
        if top in sys.stdlib_module_names or dialect.array_types or dialect.locate:
            return None
        if dialect.is_never_read and top == self.subject.name.partition(".")[0]:
            return None
        path = self.provider.find(name)
        if path is None or top == self.subject.name.partition(".")[0]:
            return path
        if not _is_installed(name, path):
            return path  # A user's own datasets.py hides the package of that name.
        return path if not has_dialect(top) and _WORTH_READING in self.provider.read(path) else None

    @cached_property
    def imported(self) -> list[Namespace]:
        """The user's modules that the checked module imports, however indirectly."""
        found = [self.subject]
        for module in found:
            fresh = (self.read(name) for name in sorted(_imported_names(module)))
            found += [each for each in fresh if each and not each.is_library and each not in found]
        return found[1:]

    def uses_arrays(self) -> bool:
        """Whether the checked module imports a package that has a dialect, however indirectly."""
        pending, seen = [self.subject], {self.subject}
        while pending:
            module = pending.pop()
            names = sorted(_imported_names(module))
            if any(map(has_dialect, names)):
                return True
            fresh = {found for name in names if (found := self.read(name))} - seen
            pending += fresh
            seen |= fresh
        return False


def _is_installed(name: str, path: str) -> bool:
    """Whether pip put a module there: in an environment, or with ``--target`` in any folder."""
    file = Path(os.path.abspath(path))
    if not _INSTALLED.isdisjoint(file.parts):
        return True
    depth = name.count(".") + (file.stem == "__init__")
    return depth < len(file.parents) and name.partition(".")[0] in _recorded(file.parents[depth])


@cache
def _recorded(folder: Path) -> frozenset[str]:
    """The top-level names that an installer has recorded in a folder."""
    lines: list[str] = []
    for record in folder.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            lines += record.read_text("utf-8", "replace").splitlines()
    return frozenset(line.partition("/")[0].partition(".")[0] for line in lines)


def likely_arrays(module: Namespace) -> ArrayLibrary:
    """The library of an unannotated array in a module, judging by what the module imports."""
    if module.arrays is None:
        libraries = {dialect_of(name).arrays for name in _imported_names(module)} - {None, NUMPY}
        module.arrays = (libraries.pop() if len(libraries) == 1 else None) or UNSURE
    return module.arrays


def has_contracts(module: Namespace) -> bool:
    """Whether a module imports a library whose users' annotations are contracts."""
    return any(dialect_of(name).has_contracts for name in _imported_names(module))


def _imported_names(module: Namespace) -> set[str]:
    return {name for node in module.source.imports for name in modules_in(module, node)}


def modules_in(module: Namespace, node: ast.Import | ast.ImportFrom) -> list[str]:
    """The modules that an import statement may load."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    home = absolute(module, node)
    return [home, *(f"{home}.{alias.name}" for alias in node.names if alias.name != "*")]


def absolute(module: Namespace, node: ast.ImportFrom) -> str:
    """The full name of the module that a ``from`` statement imports from."""
    parts = module.name.split(".")
    package = parts[: max(len(parts) + module.source.is_package - node.level, 0)]
    return ".".join([*(package if node.level else ()), *filter(None, [node.module])])
