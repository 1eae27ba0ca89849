"""Modules as arguments of a JAX transform, which sees only their arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from modkit.core.graph.copying import copy_graph
from modkit.core.graph.walk import Structure
from modkit.core.state.cells import PARTS, Cell
from modkit.core.state.host_arrays import host_copy
from modkit.core.state.ownership import NOBODY, SCOPE, level


@dataclass(eq=False)
class _Original:
    node: Any
    survey: Structure
    cells: list[Cell]
    axis: int | None


@jax.tree_util.register_dataclass
@dataclass
class _Shell:
    """What a JAX transform is given in place of a module: the arrays of some of its cells."""

    arrays: list[Any]
    original: _Original = field(metadata={"static": True})


def is_part(node: object) -> bool:
    """Whether the node is a module, a holder or a cell."""
    return isinstance(node, PARTS)


def as_input(leaf: Any) -> Any:
    """Convert a NumPy or PyTorch array as a layer would, since JAX wraps a large int64 unasked."""
    foreign = hasattr(type(leaf), "__array__") and not isinstance(leaf, jax.Array)
    return host_copy(leaf) if foreign else leaf


def is_shell(node: object) -> bool:
    return isinstance(node, _Shell)


def shelled_modules(tree: Any, chosen: Callable[[Cell], bool], axis: int | None = None) -> Any:
    """The tree with each module replaced by a pytree of the arrays of its ``chosen`` cells."""

    def shell(node: Any) -> Any:
        if not is_part(node):
            return node if axis is None else as_input(node)
        survey = Structure(node)
        cells = list(filter(chosen, survey.cells))
        return _Shell([cell.value for cell in cells], _Original(node, survey, cells, axis))

    return jax.tree.map(shell, tree, is_leaf=is_part)


class StandIns:
    """Inside a transform, copies of its module arguments that hold the transformed arrays.

    The original stays a constant for code that closes over it, as in JAX. The two share every
    other cell.
    """

    def __init__(self) -> None:
        self._given: list[tuple[Cell, Cell, Any, int | None]] = []

    def open(self, tree: Any) -> Any:
        return jax.tree.map(self._open, tree, is_leaf=is_shell)

    def _open(self, shell: Any) -> Any:
        if not isinstance(shell, _Shell):
            return shell
        original = shell.original
        if not original.cells:
            return original.node
        twins = {}
        for cell, array in zip(original.cells, shell.arrays, strict=True):
            twins[cell] = cell._like(array, level())
            self._given.append((cell, twins[cell], array, original.axis))
        if scope := SCOPE.get():
            scope.stand_ins.update(twins.values())
        return copy_graph(original.node, lambda c: twins.get(c, c), NOBODY, original.survey)

    def written(self) -> list[tuple[Cell, jax.Array, int | None]]:
        """Each original whose stand-in was written, with the new value and its mapped axis."""
        return [
            (c, twin._array, axis) for c, twin, old, axis in self._given if twin._array is not old
        ]
