"""Finds modules, and computes the globals of imported ones as they are needed."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from modkit.shapes.domain import sources
from modkit.shapes.domain.objects import ABSENT, Class, Function, Namespace
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, external, statements
from modkit.shapes.state import trees
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.machine import Frame

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

ARRAY_PACKAGES = frozenset({"einops", "jax", "jaxtyping", "modkit", "numpy"})
_READ = ("modkit.nn.", "modkit.kernels.")
"""The parts of modkit whose source is the rule. The checker knows the rest by name."""
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Modules:
    """The modules of one check."""

    def __init__(self, subject: Namespace, find_source: Callable[[str], str | None]) -> None:
        self.subject, self.find_source = subject, find_source
        self.found: dict[str, Namespace | None] = {subject.name: subject}
        self.core_classes: dict[str, Class] = {}

    def read(self, name: str) -> Namespace | None:
        """The module of this name, if its source is to be followed."""
        if name not in self.found:
            is_library = f"{name}.".startswith(_READ)
            path = _own_path(name) if is_library else self._path(name)
            source = sources.load(path) if path else None
            self.found[name] = Namespace(name, source, is_library) if source else None
        return self.found[name]

    def _path(self, name: str) -> str | None:
        top = name.partition(".")[0]
        if top in ARRAY_PACKAGES or top in sys.stdlib_module_names:
            return None
        path = self.find_source(name)
        if path is None or top == self.subject.name.partition(".")[0]:
            return path
        is_installed = "site-packages" in path.split(os.sep)
        return None if is_installed and not sources.mentions(path, b"modkit") else path

    def uses_arrays(self) -> bool:
        """Whether the checked module imports an array library, however indirectly."""
        pending, seen = [self.subject], {self.subject}
        while pending:
            module = pending.pop()
            names = sorted(_imported_names(module))
            if any(name.partition(".")[0] in ARRAY_PACKAGES for name in names):
                return True
            fresh = {found for name in names if (found := self.read(name))} - seen
            pending += fresh
            seen |= fresh
        return False


def _own_path(name: str) -> str | None:
    stem = os.path.join(_PACKAGE, *name.split(".")[1:])
    candidates = (f"{stem}.py", f"{stem}/__init__.pyi", f"{stem}/__init__.py")
    return next(filter(os.path.isfile, candidates), None)


def _imported_names(module: Namespace) -> set[str]:
    names = set()
    for node in module.source.imports:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        else:
            home = _absolute(module, node)
            names |= {home, *(f"{home}.{alias.name}" for alias in node.names if alias.name != "*")}
    return names


def _absolute(module: Namespace, node: ast.ImportFrom) -> str:
    parts = module.name.split(".")
    package = parts[: max(len(parts) + module.source.is_package - node.level, 0)]
    return ".".join([*(package if node.level else ()), *filter(None, [node.module])])


def module_value(m: Machine, name: str) -> Value:
    """What importing a module gives."""
    return m.modules.read(name) or External(external.canonical(name))


def imported(
    m: Machine, module: Namespace, node: ast.Import | ast.ImportFrom, alias: ast.alias
) -> Value:
    """What one name of an import statement is bound to."""
    if isinstance(node, ast.Import):
        return module_value(m, alias.name if alias.asname else alias.name.partition(".")[0])
    home = _absolute(module, node)
    if home == module.name or not home:
        return m.modules.read(f"{home}.{alias.name}".lstrip(".")) or UNKNOWN
    return attributes.get(m, module_value(m, home), alias.name)


def member(m: Machine, module: Namespace, name: str) -> Value:
    """``module.name``: a global, a submodule, or ``ABSENT``."""
    if module.is_library and (known := external.replacement(f"{module.name}.{name}")) is not None:
        return known
    value = _global(m, module, name)
    if value is ABSENT and module.source.is_package:
        return m.modules.read(f"{module.name}.{name}") or ABSENT
    return value


def global_or_builtin(m: Machine, module: Namespace, name: str) -> Value:
    """A variable that no scope has yet."""
    if name == "__name__":
        return "__main__" if module is m.subject else module.name
    value = _global(m, module, name)
    if value is not ABSENT:
        return value
    return External(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN


def _global(m: Machine, module: Namespace, name: str) -> Value:
    if name in module.scope:
        return module.scope[name]
    if name in module.loading:
        return UNKNOWN
    bindings = module.source.bindings
    if name not in bindings and "*" not in bindings:
        return ABSENT
    module.loading.add(name)
    try:
        if name not in bindings:
            return _from_stars(m, module, name)
        only_imported = all(isinstance(s, ast.Import | ast.ImportFrom) for s in bindings[name])
        if module is m.subject and not only_imported:
            return UNKNOWN
        _load(m, module, name)
        return module.scope[name]
    finally:
        module.loading.discard(name)


def _from_stars(m: Machine, module: Namespace, name: str) -> Value:
    for node in reversed(module.source.bindings["*"]):
        home = m.modules.read(_absolute(module, node)) if isinstance(node, ast.ImportFrom) else None
        value = UNKNOWN if home is None else _global(m, home, name)
        if value is not ABSENT:
            return value
    return ABSENT


def _load(m: Machine, module: Namespace, name: str) -> None:
    """Run the one statement that binds a global. That is outside any path, so is never undone."""
    candidates, scope = module.source.bindings[name], module.scope
    statement = candidates[-1]
    saved = (m.heap.trail, m.stack, m.frame)
    m.heap.trail, m.stack = [], m.stack[:1]
    m.push(Frame(scope, 0))
    try:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            aliases = [a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name]
            scope[name] = imported(m, module, statement, aliases[-1])
        elif len(candidates) == 1 or isinstance(statement, ast.FunctionDef | ast.ClassDef):
            statements.run_block(m, [statement])
        scope.setdefault(name, UNKNOWN)
        if not module.is_library and type(scope[name]) not in (Function, External, Namespace):
            trees.forget(m, *trees.written_by(m, module.source.writes.only(name), scope))
    except Failure:
        scope[name] = UNKNOWN
    finally:
        m.heap.trail, m.stack, m.frame = saved
        m.heap.branch()
