"""Decides where a call of ``fit`` starts: afresh, from its checkpoint, or where the Trainer is."""

import json
from collections.abc import Set
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from modkit.checkpoints import lineage, loading, selection
from modkit.checkpoints.contents import CHECKSUM_KEY, TRAINER_KEY, Resumable
from modkit.checkpoints.selection import Only
from modkit.core.graph.state_dict import saved_cells
from modkit.core.holder import module_of
from modkit.core.state.cells import Cell
from modkit.errors import ArgumentError, CheckpointError


def exists(path: Path) -> bool:
    seen = np.asarray(path.exists())
    if jax.process_count() > 1:
        seen = multihost_utils.process_allgather(seen)
    if seen.any() != seen.all():
        raise CheckpointError(
            f"only some processes see {path}: it must be on a disk that all share"
        )
    return bool(seen.all())


def check_part(trainer: Resumable, only: Only, earlier: Set[Cell] = frozenset()) -> set[Cell]:
    """Refuse a part from which the run could not be resumed, and return the cells that it needs.

    Those are the cells that training changes now, and the ``earlier`` ones that it has changed.
    """
    module = module_of(trainer.model)
    cells = saved_cells(module)
    part = selection.select(module, cells, only)
    buffers = (b for layer in module.modules() if layer.training for b in layer.buffers(False))
    statistics = (buffer for buffer in buffers if buffer.averaged and not buffer.held)
    needed = {*earlier, *statistics, *(cell for cell in cells.values() if not cell.frozen)}
    if lost := [name for name, cell in cells.items() if cell in needed and name not in part]:
        raise ArgumentError(
            f"checkpoint_only={only!r} leaves out {lost[0]}, which is trained, so the run could "
            "not be resumed. Add it to checkpoint_only, or freeze it for the whole run."
        )
    return needed


def catch_up(trainer: Resumable, steps: int, path: Path, only: Only) -> None:
    """Load the file, unless the Trainer has all of it already. No step is ever dropped."""
    with loading.opened(path) as file:
        metadata = file.metadata
    known = lineage.of(trainer)
    if metadata.get(CHECKSUM_KEY) in known.checksums:
        return
    if steps and TRAINER_KEY in metadata:
        notes = json.loads(metadata[TRAINER_KEY])
        # A script that is run again repeats the steps that it took before it called fit.
        repeated = steps == notes["fit"].get("first_step")
        if not repeated and not steps == known.steps <= notes["steps"]:
            raise CheckpointError(
                f"this Trainer has taken {steps} steps, and {path}, at step {notes['steps']}, does "
                "not go on from them. To drop them, call mk.load(trainer, path) first; to keep "
                "them, give another checkpoint."
            )
    loading.load(trainer, path, only=only)


def process_key() -> str:
    return f"{jax.process_index()} of {jax.process_count()}"


def from_every_process(own: dict[str, Any]) -> dict[str, Any]:
    """The union of each process's JSON object. All must call this together."""
    if jax.process_count() == 1:
        return own
    text = json.dumps(own).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    rows = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return {key: value for row in rows for key, value in json.loads(row.tobytes()).items()}
