"""Source files: parsed once, and searched for what their code may change."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_MUTATORS = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse"}
    | {"add_module", "discard", "reset", "setdefault", "sort", "update", "eval", "train", "to"}
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_PRIVATE_ATTRIBUTE = re.compile(rb"\.__\w+\b(?<!__)")
_NAME_FIELDS = {ast.Attribute: "attr", ast.Name: "id", ast.arg: "arg"}


class Writes(NamedTuple):
    """What a piece of code may change outside its own variables."""

    rebound: set[str]
    """Names declared ``global`` or ``nonlocal``."""
    changed: set[str]
    """Names through which an object is edited in place."""
    attributes: set[str]
    """Attributes that are assigned, or whose list or dict is edited."""

    def only(self, name: str) -> Writes:
        """The writes that go through one variable."""
        return Writes(self.rebound & {name}, self.changed & {name}, self.attributes)


class Source:
    """A parsed file. Raises SyntaxError or ValueError for one that is not Python."""

    def __init__(self, path: str, text: bytes) -> None:
        self.path, self.text = path, text
        self.tree = ast.parse(text, path)
        if _PRIVATE_ATTRIBUTE.search(text):
            _mangle(self.tree, "")
        self.is_package = os.path.basename(path).startswith("__init__.")
        self.may_yield = b"yield" in text

    @cached_property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        """Every import statement, at any depth."""
        found, pending = [], list[ast.AST](self.tree.body)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Import | ast.ImportFrom):
                found.append(node)
            for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                pending += getattr(node, part, ())
        return found

    @cached_property
    def writes(self) -> Writes:
        """What any code in the file may change."""
        return _all_writes(self.tree.body)

    @cached_property
    def function_writes(self) -> Writes:
        """What the file's functions and methods may change."""
        return _all_writes([node for node in own_nodes(self.tree) if isinstance(node, _SCOPES)])

    @cached_property
    def set_later(self) -> set[str]:
        """The attributes that code other than a constructor may change."""
        parts: list[ast.AST] = []
        for statement in self.tree.body:
            parts += (
                _after_construction(statement)
                if isinstance(statement, ast.ClassDef)
                else [statement]
            )
        return set().union(*(writes_of(part).attributes for part in parts))

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """For each global name, the statements that bind it. ``*`` has the star imports."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in _unconditional(self.tree.body):
            for name in bound_names(statement):
                found.setdefault(name, []).append(statement)
        return found

    def editors_of(self, name: str) -> set[str]:
        """A global's name, and the names of the file's functions that may change its object."""
        return {name} | {
            statement.name
            for statement in self.tree.body
            if isinstance(statement, ast.FunctionDef) and name in writes_of(statement).changed
        }

    def decorated_with(self, names: set[str]) -> Iterator[str]:
        """The top-level definitions with a decorator that mentions one of these names."""
        for statement in self.tree.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                parts = (part for each in statement.decorator_list for part in ast.walk(each))
                if any(getattr(part, "id", getattr(part, "attr", "")) in names for part in parts):
                    yield statement.name

    def statements_for(self, name: str) -> list[ast.stmt]:
        """The top-level statements that bind a global, or that may change its object.

        Those call a method of it, write into it, or use a function of this file that does.
        """
        editors = self.editors_of(name)
        return [
            statement
            for statement in _unconditional(self.tree.body)
            if statement in self.bindings[name] or _may_edit(statement, name, editors)
        ]


class SourceProvider:
    """Finds modules and reads files. ``unsaved`` has an editor's text, by path."""

    def __init__(self, find: Callable[[str], str | None], unsaved: Mapping[str, str]) -> None:
        self.find = find
        self._unsaved = {os.path.abspath(path): text for path, text in unsaved.items()}

    def read(self, path: str, limit: int = -1) -> bytes:
        """The contents of a file, or its first ``limit`` bytes. Raises OSError."""
        if self._unsaved and (text := self._unsaved.get(os.path.abspath(path))) is not None:
            return text.encode(errors="replace")
        with open(path, "rb") as file:
            return file.read(limit)

    def parse(self, path: str) -> Source:
        """A file's syntax tree. Raises one of ``UNREADABLE``."""
        return _parse(path, self.read(path))


UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)
"""What reading a source can raise. Python's parser raises the last two for deep nesting."""

_parse = lru_cache(maxsize=512)(Source)


def module_paths(roots: Sequence[str | os.PathLike[str]], name: str) -> list[str]:
    """The paths at which Python would look for a module under these folders, in order."""
    stems = [os.path.join(root, *name.split(".")) for root in roots]
    return [path for stem in stems for path in (f"{stem}{os.sep}__init__.py", f"{stem}.py")]


def _mangle(node: ast.AST, owner: str) -> None:
    """Rename each ``__x`` inside a class to ``_Class__x``, as Python's compiler does."""
    field = _NAME_FIELDS.get(type(node), "name")
    name = getattr(node, field, None) or ""
    if owner and name.startswith("__") and not name.endswith("__"):
        setattr(node, field, f"_{owner}{name}")
    for child in ast.iter_child_nodes(node):
        _mangle(child, name.lstrip("_") if isinstance(node, ast.ClassDef) else owner)


def bound_names(node: ast.AST) -> set[str]:
    """The variables that a statement binds in its own scope."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        case ast.Name():
            return set() if isinstance(node.ctx, ast.Load) else {node.id}
        case ast.Assign():
            return set().union(*map(bound_names, node.targets))
        case ast.AnnAssign():
            return bound_names(node.target) if node.value else set()
        case ast.Lambda() | ast.comprehension():
            return set()
        case (
            ast.MatchAs(name=str(name))
            | ast.MatchStar(name=str(name))
            | ast.MatchMapping(rest=str(name))
        ):
            return {name}.union(*map(bound_names, ast.iter_child_nodes(node)))
    return set().union(*map(bound_names, ast.iter_child_nodes(node)))


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below this one. Nested functions and classes are listed, but not entered."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        child = pending.pop()
        yield child
        if not isinstance(child, _SCOPES):
            pending.extend(ast.iter_child_nodes(child))


@lru_cache(maxsize=4096)
def writes_of(root: ast.AST) -> Writes:
    """What the code below a node may change."""
    writes = Writes(set(), set(), set())
    for node in ast.walk(root):
        if isinstance(node, ast.Global | ast.Nonlocal):
            writes.rebound.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            if not isinstance(node.ctx, ast.Load):
                _note_edit(writes, node)
            elif isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
                _note_edit(writes, node.value, named=node.attr not in ("eval", "train", "to"))
        elif isinstance(node, ast.Call) and _is_setattr(node):
            _note_edit(writes, node.args[0], named=False)
            if isinstance(name := node.args[1], ast.Constant):
                writes.attributes.add(str(name.value))
    return writes


def _all_writes(nodes: Sequence[ast.AST]) -> Writes:
    parts = [part for n in nodes for part in (n.body if isinstance(n, ast.ClassDef) else [n])]
    columns = zip(Writes(set(), set(), set()), *map(writes_of, parts), strict=True)
    return Writes(*(set().union(*column) for column in columns))


def _may_edit(statement: ast.stmt, name: str, editors: set[str]) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        calls = [getattr(each, "func", each) for each in statement.decorator_list]
    elif name in writes_of(statement).changed:
        return True
    else:
        nodes = (statement, *own_nodes(statement))
        calls = [n.value.func for n in nodes if type(n) is ast.Expr and type(n.value) is ast.Call]
    return any(getattr(getattr(call, "value", call), "id", None) in editors for call in calls)


def _after_construction(node: ast.ClassDef) -> list[ast.stmt]:
    """A class's members, except its constructors."""
    return [s for s in node.body if getattr(s, "name", "") not in ("__init__", "__post_init__")]


def _is_setattr(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id == "setattr" and len(call.args) > 1


def _note_edit(writes: Writes, node: ast.expr, named: bool = True) -> None:
    if isinstance(node, ast.Attribute) and node.attr == "value":
        return  # A parameter or a buffer keeps its shape.
    while isinstance(node, ast.Attribute | ast.Subscript):
        if named and isinstance(node, ast.Attribute):
            writes.attributes.add(node.attr)
            named = False
        node = node.value
    if isinstance(node, ast.Name):
        writes.changed.add(node.id)


def _unconditional(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A module's statements, with ``TYPE_CHECKING`` imports and without the ``__main__`` block."""
    for statement in body:
        if isinstance(statement, ast.If) and is_type_checking(statement.test):
            # A lazy package lists all its modules with stars, and reading them would take minutes.
            imports = (s for s in statement.body if isinstance(s, ast.Import | ast.ImportFrom))
            yield from (s for s in imports if s.names[0].name != "*")
            yield from statement.orelse
        elif not (isinstance(statement, ast.If) and _is_main_guard(statement.test)):
            yield statement


def is_type_checking(test: ast.expr) -> bool:
    """Whether this is the condition ``TYPE_CHECKING``."""
    return getattr(test, "id", getattr(test, "attr", None)) == "TYPE_CHECKING"


def _is_main_guard(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and ast.unparse(test) == "__name__ == '__main__'"
