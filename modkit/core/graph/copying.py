"""Copies of a model that keep its ties."""

import copy
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, TypeVar

from modkit.core.graph.functions import bound_parts, closure, defaults
from modkit.core.graph.walk import Structure
from modkit.core.objects import fields, is_open, is_record
from modkit.core.state import overrides
from modkit.core.state.cells import PARTS, Cell
from modkit.core.state.ownership import Level
from modkit.errors import ArgumentTypeError

T = TypeVar("T")


def copy_graph(
    root: T,
    replace: Callable[[Cell], Cell],
    owner: Level,
    structure: Structure | None = None,
    memo: dict[int, Any] | None = None,
) -> T:
    """Copy a module, a holder or a cell, with ``replace(cell)`` for each of its cells.

    Given the ``memo`` of a ``copy.deepcopy``, this also copies modules that the root only refers
    to through a plain object. Otherwise they are shared, like locks and files.
    """
    structure = structure or Structure(root)
    deep, memo = memo is not None, {} if memo is None else memo
    for path, node in structure.opaque:
        if isinstance(node, PARTS):
            if deep:
                continue
        elif _refers(getattr(node, "__wrapped__", None), structure, set()):
            raise ArgumentTypeError(
                f"{path!r} is a {type(node).__name__} around a part of the model, so a copy of the "
                "model would go on using the original's weights. Wrap it where it is called."
            )
        memo.setdefault(id(node), node)
    for cell in structure.cells:
        if id(cell) not in memo:
            memo[id(cell)] = replace(cell)
    modules = [module for module in structure.modules if id(module) not in memo]
    for module in modules:
        memo[id(module)] = type(module)._blank(owner)
    # The copy of `lambda x: self.fc(x)` or `jax.vmap(self.fc)` must use the model's copy.
    functions = [
        f for f in structure.functions if id(f) not in memo and _refers(f, structure, set())
    ]
    for function in functions:
        memo[id(function)] = _blank_function(function, structure)
    for module in modules:
        vars(memo[id(module)]).update(copy.deepcopy(vars(module), memo))
        overrides.pass_on(module, memo[id(module)])
    for function in functions:
        _fill_function(memo[id(function)], function, memo)
    return copy.deepcopy(root, memo)


def _refers(value: Any, structure: Structure, seen: set[int]) -> bool:
    """Whether a value leads to a part of the model."""
    if isinstance(value, PARTS):
        return id(value) in structure.owned
    if id(value) in seen:
        return False
    if isinstance(value, FunctionType):
        parts = [*closure(value).values(), *defaults(value)]
    elif isinstance(value, list | tuple | dict):
        parts = list(value.values() if isinstance(value, dict) else value)
    else:
        parts = [*bound_parts(value), *(fields(value).values() if is_open(value) else ())]
    if not isinstance(value, tuple):  # a short-lived tuple's id may come again
        seen.add(id(value))
    data = isinstance(value, list | dict | set) or is_record(value)
    return (data and id(value) in structure.owned) or any(
        _refers(p, structure, seen) for p in parts
    )


def _blank_function(old: FunctionType, structure: Structure) -> FunctionType:
    values = closure(old)
    cells = [
        CellType() if _refers(values.get(name), structure, set()) else cell
        for name, cell in zip(old.__code__.co_freevars, old.__closure__ or (), strict=True)
    ]
    return FunctionType(old.__code__, old.__globals__, old.__name__, None, tuple(cells))


def _fill_function(new: FunctionType, old: FunctionType, memo: dict[int, Any]) -> None:
    new.__defaults__ = copy.deepcopy(old.__defaults__, memo)
    new.__kwdefaults__ = copy.deepcopy(old.__kwdefaults__, memo)
    for cell, source in zip(new.__closure__ or (), old.__closure__ or (), strict=True):
        if cell is not source:
            cell.cell_contents = copy.deepcopy(source.cell_contents, memo)
