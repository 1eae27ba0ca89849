"""``mk.load``."""

import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from modkit.checkpoints import (
    contents,
    distributed,
    lineage,
    paths,
    reading,
    selection,
    vocabularies,
)
from modkit.checkpoints.contents import ASIDE_PREFIX, TRAINER_KEY, TRAINER_PREFIX, Source, Target
from modkit.checkpoints.selection import Only, Rename
from modkit.core.graph import state_dict
from modkit.core.graph.state_dict import UnmatchedKeys
from modkit.core.state.cells import Buffer, Cell, as_array
from modkit.core.state.ownership import LOCK, is_eager
from modkit.errors import CheckpointError, StateError

_WRAPPERS = ("module.", "_orig_mod.")
"""What PyTorch's DataParallel and torch.compile put before every name."""


def load(
    target: Target,
    path: paths.PathLike,
    *,
    strict: bool = True,
    rename: Rename = None,
    only: Only = None,
    orbax: bool = False,
) -> UnmatchedKeys:
    """Load a checkpoint into a module, a holder or a Trainer, or raise and change nothing.

    ``path`` is a safetensors file, an index of shards, or a folder with either; with ``orbax`` it
    may be a URL. A model can be loaded from a Trainer's file. Tensors are read one at a time, and
    each goes straight to its devices.

    ``rename`` maps each of the file's weight names to the model's, or to None to leave it out.
    ``only`` loads a part, as in ``mk.save``, and is strict within it. With ``strict=False``,
    missing and extra names are returned and not refused.
    """
    if not is_eager():
        raise StateError("load outside of any transform")
    module, trainer = contents.parts(target)
    with LOCK:
        cells, state = state_dict.saved_cells(module), dict[str, Cell]()
        if trainer:
            trainer._check_restorable()
            present = trainer._snapshot()
            state = {TRAINER_PREFIX + name: Buffer(array) for name, array in present.arrays.items()}
        with opened(path, orbax) as file:
            metadata, trained = file.metadata, TRAINER_KEY in file.metadata
            if trainer and strict and not trained:
                raise CheckpointError(
                    f"{path} has a model's weights, but no Trainer's state. Load it into "
                    "trainer.model."
                )
            extra = {name for name in file.names if trained and name.startswith(TRAINER_PREFIX)}
            sources = _sources((name for name in file.names if name not in extra), rename, cells)
            part = selection.select(module, cells, only, sources)
            omitted = {name: cell for name, cell in cells.items() if name not in part}
            for name in selection.outside(sources, cells, part, only):
                sources.pop(name, None)
            own = {name: c for name, c in state.items() if not selection.belongs_to(name, omitted)}
            aside: dict[str, Any] = {
                n: None for n in extra if trainer and n.startswith(ASIDE_PREFIX)
            }
            extra = {n for n in extra - aside.keys() if not selection.belongs_to(n, omitted)}
            sources |= {name: name for name in file.names if trainer and name in extra}
            fitting = state_dict.Fitting(part | own, sources)
            for name, array in _read(file, sources, part | own, aside):
                fitting.add(name, array, copy=False)
                del array  # before the next is read
        cause = ""
        if only is None and (saved_part := metadata.get(contents.PART_KEY)):
            cause = f"The file has a part of a model. Load it with only={saved_part}."
        try:
            fitted, unmatched = fitting.finish(strict, type(target).__name__, cause)
            missing = bool(unmatched.missing_keys)
            words = vocabularies.fit(module, metadata, rename, strict, missing, omitted)
        except CheckpointError as error:
            advice = ""
            if not cause and trainer and strict and extra != own.keys():
                advice = (
                    "\nA Trainer needs the optimizer and the frozen layers that it was saved with."
                )
            raise CheckpointError(f"{path}: {error}{advice}") from None
        if trainer:
            values = [fitted.pop(cell, cell.peek()) for cell in state.values()]
            snapshot = present._replace(arrays=dict(zip(present.arrays, values, strict=True)))
            if trained:
                aside = {name.removeprefix(ASIDE_PREFIX): array for name, array in aside.items()}
                snapshot = snapshot._replace(aside=aside, notes=json.loads(metadata[TRAINER_KEY]))
        # Buffers from a whole model's file stay unwritten, so only="trainable" leaves them out.
        is_base = not trained and only is None and contents.PART_KEY not in metadata
        untouched = [cell for cell in fitted if is_base and not cell.written]
        state_dict.write(fitted)
        for cell in untouched:
            cell.written = False
        words.write()
        if trainer:
            trainer._restore(snapshot)
            if trained:
                lineage.note(trainer, metadata, loaded=True)
    return UnmatchedKeys(*map(operator.add, unmatched, words.unmatched))


def opened(path: paths.PathLike, orbax: bool = False) -> AbstractContextManager[Source]:
    """Open a checkpoint of any kind."""
    if orbax:
        return distributed.opened(paths.as_url(path) or paths.local(path))
    place = paths.local(path)
    return distributed.opened(place) if distributed.wrote(place) else reading.opened(place)


def _read(
    file: Source, sources: Mapping[str, str], cells: Mapping[str, Cell], aside: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    """The file's tensor for each of the cells, by the cell's name. It also fills ``aside``."""
    targets = {old: name for name, old in sources.items() if name in cells}
    for old, array in file.tensors({old: cells[name] for old, name in targets.items()} | aside):
        if old in aside:
            aside[old] = as_array(array)
        else:
            yield targets[old], array
        del array


def _sources(names: Iterable[str], rename: Rename, cells: Mapping[str, Cell]) -> dict[str, str]:
    """The file's name for each tensor, by the name that the model should have for it."""
    sources = selection.renamed(names, rename)
    while sources and cells.keys().isdisjoint(sources):
        wrapper = next((w for w in _WRAPPERS if all(n.startswith(w) for n in sources)), None)
        if wrapper is None:
            break
        sources = {name.removeprefix(wrapper): old for name, old in sources.items()}
    return sources
