"""``mk.save``."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from safetensors import SafetensorError
from safetensors.numpy import save_file

from modkit.checkpoints import (
    contents,
    distributed,
    failed_steps,
    lineage,
    nonfinite,
    paths,
    selection,
    vocabularies,
)
from modkit.checkpoints.contents import TRAINER_PREFIX, Contents, Resumable, Target
from modkit.checkpoints.reading import DTYPES
from modkit.checkpoints.replacing import replacing
from modkit.checkpoints.selection import Only, Rename
from modkit.core.graph.state_dict import is_key, saved_cells
from modkit.core.module.base import Module
from modkit.core.state.cells import refuse_abstract
from modkit.core.state.ownership import LOCK, is_eager
from modkit.core.state.shards import HostArray
from modkit.errors import CheckpointError, StateError


def save(
    target: Target,
    path: paths.PathLike,
    *,
    only: Only = None,
    rename: Rename = None,
    orbax: bool = False,
) -> None:
    """Write a module, a holder or a Trainer to a safetensors file, which is replaced atomically.

    A model's file has its ``state_dict``, which PyTorch loads as it is, and in its metadata the
    words of each ``Vocabulary``. Weights that are not finite never replace a file's finite ones.

    ``only`` saves a part: ``"trainable"`` for the parameters that are not frozen and the buffers
    that training writes, a pattern of names as in ``mk.shard``, or a list of these. ``rename``
    maps each of the model's names to the file's, or to None to leave it out.

    If the last training step failed, the state before that step is saved and then its error is
    raised. With several processes, all call this and the first writes. With ``orbax``, ``path`` is
    a folder or a URL to which each process writes its own shards.
    """
    if not is_eager():
        raise StateError("save outside of any transform")
    module, trainer = contents.parts(target)
    with LOCK:  # no step may reuse these arrays' memory meanwhile
        failures = failed_steps.collect(module)
        try:
            arrays, metadata = _gathered(module, trainer, only, rename)
            if orbax:
                distributed.write(arrays, metadata, paths.as_url(path) or paths.local(path))
            else:
                _write(arrays, metadata, paths.local(path))
            if trainer:
                lineage.note(trainer, metadata, loaded=False)
        except BaseException as error:
            failed_steps.mention(failures, error)
            raise
    if failures:
        first, *others = failures
        first.add_note(f"The state before that step was saved to {path}.")
        failed_steps.mention(others, first)
        raise first


def _gathered(module: Module, trainer: Resumable | None, only: Only, rename: Rename) -> Contents:
    metadata = {"format": "pt", contents.FORMAT_KEY: str(contents.FORMAT)}
    metadata |= vocabularies.as_metadata(module, rename)
    cells = saved_cells(module)
    part = selection.select(module, cells, only)
    refuse_abstract(part.values(), part)
    arrays = {new: part[old].peek() for new, old in selection.renamed(part, rename).items()}
    if omitted := cells.keys() - part.keys():
        metadata[contents.PART_KEY] = json.dumps(only)
    if trainer:
        if taken := [name for name in arrays if name.startswith(TRAINER_PREFIX)]:
            raise CheckpointError(f"names such as {taken[0]!r} are kept for the Trainer's state")
        state, aside, notes = trainer._snapshot()
        state = {n: array for n, array in state.items() if not selection.belongs_to(n, omitted)}
        arrays |= {TRAINER_PREFIX + name: array for name, array in state.items()}
        arrays |= {contents.ASIDE_PREFIX + name: array for name, array in aside.items()}
        metadata[contents.TRAINER_KEY] = json.dumps(notes)
    return {n: jax.random.key_data(a) if is_key(a) else a for n, a in arrays.items()}, metadata


def _on_host(array: jax.Array) -> HostArray:
    if not (array.is_fully_addressable or array.is_fully_replicated):
        array = multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array, order="C")  # safetensors writes the memory as it lies


def _write(arrays: Mapping[str, jax.Array], metadata: dict[str, str], path: Path) -> None:
    """Write one file, and add its checksum to ``metadata``."""
    if unfit := [f"{n} ({a.dtype})" for n, a in arrays.items() if a.dtype not in DTYPES.values()]:
        raise CheckpointError(f"a file cannot hold the dtypes of {', '.join(unfit)}")
    tensors = {name: _on_host(array) for name, array in arrays.items()}
    shared = not all(array.is_fully_addressable for array in arrays.values())
    checksum = None
    try:
        if not shared or jax.process_index() == 0:
            checksum = _replace(tensors, metadata, path)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"could not save {path}: {error}") from error
    finally:
        if shared:  # the others wait here, and learn how it went
            sent = np.frombuffer((checksum or "-" * 8).encode(), np.uint8)
            checksum = (
                bytes(multihost_utils.broadcast_one_to_all(sent).tolist()).decode().strip("-")
            )
    if not checksum:
        raise CheckpointError(f"the first process could not save {path}")
    metadata[contents.CHECKSUM_KEY] = checksum


def _replace(tensors: dict[str, HostArray], metadata: Mapping[str, str], path: Path) -> str:
    checksum = contents.checksum(contents.digests(tensors), metadata)
    with replacing(path) as draft, ThreadPoolExecutor(1) as pool:
        allowed = pool.submit(nonfinite.protect_file, tensors, path)  # while the disk is busy
        save_file(tensors, draft, {**metadata, contents.CHECKSUM_KEY: checksum})
        allowed.result()
    return checksum
