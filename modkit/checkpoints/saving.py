"""``mk.save``."""

import json
import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from safetensors import SafetensorError
from safetensors.numpy import save_file

from modkit.checkpoints import contents, distributed, vocabularies
from modkit.checkpoints.contents import TRAINER_PREFIX, Contents, HostArray, Resumable, Target
from modkit.checkpoints.reading import DTYPES
from modkit.checkpoints.replacing import replacing
from modkit.core.graph.state_dict import is_key, saved_cells
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.state.host_reports import DEFERRING
from modkit.core.state.ownership import LOCK, is_eager
from modkit.errors import CheckpointError, StateError


def save(target: Target, path: str | os.PathLike[str], *, orbax: bool = False) -> None:
    """Write a module, a holder or a Trainer to a safetensors file, which is replaced atomically.

    A model's file has its ``state_dict``, which PyTorch loads as it is, and in its metadata the
    words of each ``Vocabulary``.

    If the last training step failed, the state before that step is saved and then its error is
    raised. With several processes, all call this and the first writes. With ``orbax``, ``path`` is
    a folder to which each process writes its own shards, for weights that no one host can hold.
    """
    if not is_eager():
        raise StateError("save outside of any transform")
    module, trainer = contents.parts(target)
    with LOCK:  # no step may reuse these arrays' memory meanwhile
        failures = _failed_steps(module)
        try:
            (distributed.write if orbax else _write)(*_gathered(module, trainer), Path(path))
        except BaseException as error:
            _mention(failures, error)
            raise
    if failures:
        first, *others = failures
        first.add_note(f"The state before that step was saved to {path}.")
        _mention(others, first)
        raise first


def _failed_steps(module: Module) -> list[Exception]:
    """The errors of steps on any part of this module, of which nobody has been told yet."""
    parts, failures = set(map(id, module.modules())), []
    for trainer in list(DEFERRING):
        emptied = isinstance(trainer.model, ModuleHolder) and not trainer.model
        if not emptied and not parts.isdisjoint(map(id, module_of(trainer.model).modules())):
            try:
                trainer.check()
            except Exception as error:
                failures.append(error)
    return failures


def _mention(failures: list[Exception], error: BaseException) -> None:
    """A Trainer raises an error only once, so these would be lost."""
    for failure in failures:
        error.add_note(f"A training step had failed as well: {failure}")


def _gathered(module: Module, trainer: Resumable | None) -> Contents:
    metadata = {"format": "pt", contents.FORMAT_KEY: str(contents.FORMAT)}
    metadata |= vocabularies.as_metadata(module)
    arrays = {name: cell.peek() for name, cell in saved_cells(module).items()}
    if trainer:
        if taken := [name for name in arrays if name.startswith(TRAINER_PREFIX)]:
            raise CheckpointError(f"names such as {taken[0]!r} are kept for the Trainer's state")
        state, aside, notes = trainer._snapshot()
        arrays |= {TRAINER_PREFIX + name: array for name, array in state.items()}
        arrays |= {contents.ASIDE_PREFIX + name: array for name, array in aside.items()}
        metadata[contents.TRAINER_KEY] = json.dumps(notes)
    return {n: jax.random.key_data(a) if is_key(a) else a for n, a in arrays.items()}, metadata


def _on_host(array: jax.Array) -> HostArray:
    if not (array.is_fully_addressable or array.is_fully_replicated):
        array = multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array, order="C")  # safetensors writes the memory as it lies


def _write(arrays: Mapping[str, jax.Array], metadata: dict[str, str], path: Path) -> None:
    if unfit := [f"{n} ({a.dtype})" for n, a in arrays.items() if a.dtype not in DTYPES.values()]:
        raise CheckpointError(f"a file cannot hold the dtypes of {', '.join(unfit)}")
    tensors = {name: _on_host(array) for name, array in arrays.items()}
    shared = not all(array.is_fully_addressable for array in arrays.values())
    written = False
    try:
        if not shared or jax.process_index() == 0:
            blocks = chain.from_iterable(map(contents.blocks, tensors.values()))
            checksum = contents.checksum(tensors, metadata, blocks)
            with replacing(path) as draft:
                save_file(tensors, draft, metadata | {contents.CHECKSUM_KEY: checksum})
            written = True
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"could not save {path}: {error}") from error
    finally:
        if shared:  # the others wait here, and learn how it went
            written = bool(multihost_utils.broadcast_one_to_all(np.int32(written)))
    if not written:
        raise CheckpointError(f"the first process could not save {path}")
