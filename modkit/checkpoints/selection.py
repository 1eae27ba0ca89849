"""Chooses the part of a model that ``only=`` names, and applies ``rename=``."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

from modkit.core.graph import patterns
from modkit.core.graph.state_dict import BATCH_COUNTER
from modkit.core.module.base import Module
from modkit.core.state.cells import Buffer, Cell
from modkit.errors import ArgumentError, ArgumentTypeError, CheckpointError

Only: TypeAlias = str | Sequence[str] | None
"""``"trainable"``, a pattern of names, a list of either, or None for the whole model."""

Rename: TypeAlias = Callable[[str], str | None] | None

TRAINABLE = "trainable"


def renamed(names: Iterable[str], rename: Rename) -> dict[str, str]:
    """Each old name by its new one, without those that ``rename`` maps to None."""
    olds: dict[str, str] = {}
    for old in names:
        new = rename(old) if rename else old
        if new is not None and not isinstance(new, str):
            raise ArgumentTypeError(f"rename must give a name or None, got {new!r} for {old!r}")
        if new is not None and olds.setdefault(new, old) != old:
            raise CheckpointError(f"rename gives {new!r} for both {olds[new]!r} and {old!r}")
    return olds


def select(
    module: Module, cells: Mapping[str, Cell], only: Only, in_file: Collection[str] = ()
) -> dict[str, Cell]:
    """The cells in that part, a tied one under each of its names.

    A new model cannot tell which buffers training will write, so when it is loaded, those
    ``in_file`` count as trainable too.
    """
    if only is None:
        return dict(cells)
    if not isinstance(only, str | list | tuple):
        raise ArgumentTypeError(f"only is 'trainable', a pattern or a list of them, got {only!r}")
    asked = [only] if isinstance(only, str) else only
    matched = patterns.match([word for word in asked if word != TRAINABLE], cells, "array")
    chosen = {cells[name] for names in matched.values() for name in names}
    if TRAINABLE in asked:
        chosen |= {cell for cell in cells.values() if not cell.frozen}
        chosen |= _changing_buffers(module, {cells[name] for name in in_file if name in cells})
    part = {name: cell for name, cell in cells.items() if cell in chosen}
    if not part:
        raise ArgumentError(f"only={only!r} leaves nothing of this {type(module).__name__}")
    return part


def _changing_buffers(module: Module, in_file: set[Cell]) -> set[Cell]:
    """Running statistics that ``freeze()`` does not hold, and other buffers that were written."""
    changing: set[Cell] = set()
    for layer in module.modules():
        own = dict(layer.named_buffers(recurse=False))
        if any(buffer.held for buffer in own.values()):
            own = {name: b for name, b in own.items() if not b.held and name != BATCH_COUNTER}
        keeps_statistics = any(buffer.averaged for buffer in own.values())
        changing.update(b for b in own.values() if keeps_statistics or b.written or b in in_file)
    return changing


def outside(
    names: Collection[str], cells: Mapping[str, Cell], part: Mapping[str, Cell], only: Only
) -> set[str]:
    """The names in a file that a load of this part passes over. Any other must be in the part."""
    if only is None:
        return set()
    asked = [only] if isinstance(only, str) else only
    if TRAINABLE not in asked:
        return {n for n in names if n not in part and not any(fnmatchcase(n, p) for p in asked)}
    # A file that lacks frozen weights is an adapter, all of which is needed.
    given = {cells[name] for name in names if name in cells}
    is_whole = all(c in given for c in cells.values() if c.frozen and not isinstance(c, Buffer))
    return cells.keys() - part.keys() if is_whole else set()


def belongs_to(name: str, cells: Collection[str]) -> bool:
    """Whether a Trainer's array, such as ``optimizer/0/mu/fc.weight``, is one of these cells'."""
    return name.rpartition("/")[2] in cells
