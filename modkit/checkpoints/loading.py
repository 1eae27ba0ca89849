"""``mk.load``."""

import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from modkit.checkpoints import contents, distributed, reading, vocabularies
from modkit.checkpoints.contents import ASIDE_PREFIX, TRAINER_KEY, TRAINER_PREFIX, Target
from modkit.core.graph import state_dict
from modkit.core.graph.state_dict import UnmatchedKeys
from modkit.core.state.cells import Buffer, Cell, as_array
from modkit.core.state.ownership import LOCK, is_eager
from modkit.errors import CheckpointError, StateError

_WRAPPERS = ("module.", "_orig_mod.")
"""What PyTorch's DataParallel and torch.compile put before every name."""


def load(
    target: Target,
    path: str | os.PathLike[str],
    *,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> UnmatchedKeys:
    """Load a checkpoint into a module, a holder or a Trainer, or raise and change nothing.

    ``path`` is a safetensors file, an index of shards, or a folder with either. ``rename`` maps
    each of the file's weight names to the model's, or to None to leave it out. With
    ``strict=False``, missing and extra names are returned and not refused. A model can be loaded
    from a Trainer's file.
    """
    if not is_eager():
        raise StateError("load outside of any transform")
    module, trainer = contents.parts(target)
    with LOCK:
        cells, own = state_dict.saved_cells(module), dict[str, Cell]()
        if trainer:
            trainer.check()
            arrays, _, notes = trainer._snapshot()
            own = {TRAINER_PREFIX + name: Buffer(array) for name, array in arrays.items()}
        if distributed.wrote(Path(path)):
            tensors, metadata = distributed.read(Path(path), cells | own, bool(trainer))
        else:
            tensors, metadata = reading.read(Path(path))
        trained = TRAINER_KEY in metadata
        if trainer and strict and not trained:
            raise CheckpointError(
                f"{path} has a model's weights, but no Trainer's state. Load it into trainer.model."
            )
        extra = {name for name in tensors if trained and name.startswith(TRAINER_PREFIX)}
        sources = _sources((name for name in tensors if name not in extra), rename, cells)
        aside = {name: tensors[name] for name in extra if name.startswith(ASIDE_PREFIX)}
        extra -= aside.keys()
        sources |= {name: name for name in tensors if trainer and name in extra}
        tensors = {name: tensors[old] for name, old in sources.items()}
        try:
            fitted, unmatched = state_dict.fit(
                cells | own, tensors, strict, type(target).__name__, consume=True
            )
            words = vocabularies.fit(module, metadata, rename, strict, bool(unmatched.missing_keys))
        except CheckpointError as error:
            advice = "\nA Trainer needs the optimizer and the frozen layers that it was saved with."
            differs = trainer and strict and extra != own.keys()
            raise CheckpointError(f"{path}: {error}{advice if differs else ''}") from None
        if trainer:
            arrays = {n: fitted.pop(c, c.peek()) for n, c in zip(arrays, own.values(), strict=True)}
            aside = {n.removeprefix(ASIDE_PREFIX): as_array(array) for n, array in aside.items()}
            notes = json.loads(metadata[TRAINER_KEY]) if trained else notes
            trainer._restore(contents.Snapshot(arrays, aside, notes))
        state_dict.write(fitted)
        words.write()
    return UnmatchedKeys(*map(operator.add, unmatched, words.unmatched))


def _sources(
    names: Iterable[str], rename: Callable[[str], str | None] | None, cells: Mapping[str, Cell]
) -> dict[str, str]:
    """The file's name for each tensor, by the name that the model should have for it."""
    sources: dict[str, str] = {}
    for old in names:
        new = rename(old) if rename else old
        if new is not None and sources.setdefault(new, old) != old:
            raise CheckpointError(f"rename gives {new!r} for both {sources[new]!r} and {old!r}")
    while sources and cells.keys().isdisjoint(sources):
        wrapper = next((w for w in _WRAPPERS if all(n.startswith(w) for n in sources)), None)
        if wrapper is None:
            break
        sources = {name.removeprefix(wrapper): old for name, old in sources.items()}
    return sources
