"""The modules below a module, under the names that they have at run time."""

from __future__ import annotations

from collections.abc import Iterator

from modkit.shapes.domain.objects import OPEN, Either, Instance, Many, is_module
from modkit.shapes.domain.values import Value


def named_children(module: Instance) -> Iterator[tuple[str, Instance]]:
    """A module's children by name. A child that is one of many has ``*`` in its name."""
    unnamed = module.cls.find("_unnamed")
    for name, value in list(module.attrs.items()):
        level = "" if isinstance(unnamed, tuple) and name in unnamed else name
        yield from _children_in(value, "*" if name is OPEN else level, 0)


def named_modules(root: Instance) -> Iterator[tuple[str, Instance]]:
    """A module and all that are below it, each once."""
    seen: set[Instance] = set()
    pending = [("", root)]
    while pending:
        path, module = pending.pop()
        if module not in seen:
            seen.add(module)
            yield path, module
            children = [(_dotted(path, name), child) for name, child in named_children(module)]
            pending += reversed(children)


def _children_in(value: Value, path: str, depth: int) -> Iterator[tuple[str, Instance]]:
    parts: list[tuple[Value, Value]] = []
    match value:
        case Instance() if is_module(value):
            yield path, value
        case Instance() if value.cls.is_holder:
            parts = [("", item) for item in value.attrs.values()]
        case list() | tuple():
            parts = [("*" if type(item) is Many else i, item) for i, item in enumerate(value)]
        case dict():
            parts = [("*" if key is OPEN else key, item) for key, item in value.items()]
        case Many():
            parts = [("", value.element)]
        case Either():
            parts = [("", option) for option in value.options]
    for name, item in parts if depth < 8 else ():
        yield from _children_in(item, _dotted(path, str(name)), depth + 1)


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name
