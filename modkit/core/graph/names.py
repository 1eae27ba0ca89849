"""The names of a module's layers, parameters and buffers, in PyTorch's order."""

from collections.abc import Iterator
from typing import Any

from modkit.core.objects import ModuleBase, descendants, join
from modkit.core.state.cells import Buffer, Cell
from modkit.errors import ArgumentError


def members(module: ModuleBase) -> list[tuple[str, Any]]:
    """The module's own cells and children, through containers and holders."""
    _, *below = descendants(module, stop_at=(ModuleBase, Cell), repeats=True)
    return [(path, node) for path, node in below if isinstance(node, ModuleBase | Cell)]


def named_modules(root: ModuleBase, repeats: bool = False) -> Iterator[tuple[str, Any]]:
    """Every module, parents first. With ``repeats``, a shared one comes under each of its names."""
    seen: set[int] = set()

    def descend(path: str, module: ModuleBase) -> Iterator[tuple[str, Any]]:
        seen.add(id(module))
        yield path, module
        for name, member in members(module):
            if isinstance(member, ModuleBase) and id(member) not in seen:
                yield from descend(join(path, name), member)
        if repeats:
            seen.remove(id(module))

    return descend("", root)


def named_cells(root: ModuleBase, repeats: bool = False, recurse: bool = True) -> dict[str, Cell]:
    """Every cell by name. With ``repeats``, a tied one comes under each of its names."""
    found: dict[str, Cell] = {}
    seen: set[Cell] = set()
    for path, module in named_modules(root, repeats) if recurse else [("", root)]:
        own = [(name, cell) for name, cell in members(module) if isinstance(cell, Cell)]
        for name, cell in sorted(own, key=lambda pair: isinstance(pair[1], Buffer)):
            if repeats or cell not in seen:
                seen.add(cell)
                if found.setdefault(join(path, name), cell) is not cell:
                    raise ArgumentError(f"two arrays are both named {join(path, name)!r}")
    return found
