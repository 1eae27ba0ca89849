"""Checkpoints through Orbax, in which each process writes and reads only its own shards."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import numpy as np

from modkit.checkpoints import contents
from modkit.checkpoints.contents import Contents
from modkit.core.state.cells import Cell
from modkit.errors import CheckpointError

_PREFIX = "modkit"


def wrote(path: Path) -> bool:
    return path.is_dir() and any(path.glob(f"{_PREFIX}_[0-9]*"))


def _orbax() -> Any:
    try:
        return import_module("orbax.checkpoint")
    except ModuleNotFoundError as error:
        raise CheckpointError("this needs Orbax: install modkit with its [orbax] extra") from error


@contextmanager
def _manager(path: Path, saving: bool) -> Iterator[Any]:
    """Numbers the saves, and deletes the last only once the next is whole."""
    ocp = _orbax()
    options = ocp.CheckpointManagerOptions(
        step_prefix=_PREFIX,
        max_to_keep=1,
        create=saving,
        cleanup_tmp_directories=saving,
        enable_async_checkpointing=False,
    )
    handlers = {"arrays": ocp.PyTreeCheckpointHandler(), "notes": ocp.JsonCheckpointHandler()}
    try:
        with ocp.CheckpointManager(path.resolve(), options=options, item_handlers=handlers) as it:
            yield it
    except CheckpointError:
        raise
    except Exception as error:  # Orbax and its storage layer raise many kinds
        raise CheckpointError(
            f"could not {'save' if saving else 'read'} {path}: {error}"
        ) from error


def write(arrays: Mapping[str, jax.Array], metadata: dict[str, str], path: Path) -> None:
    if path.is_file():
        raise CheckpointError(f"{path} is a file, but Orbax saves to a folder")
    args = _orbax().args
    # Orbax refuses empty arrays, and under several processes those that only one can see.
    empty = {name: (a.shape, a.dtype.name) for name, a in arrays.items() if not a.size}
    tree = {name: a if a.committed else np.asarray(a) for name, a in arrays.items() if a.size}
    if not tree:
        raise CheckpointError("there are no weights to save, and Orbax needs some")
    notes = {"metadata": metadata, "empty": empty}
    with _manager(path, saving=True) as manager:
        items = args.Composite(arrays=args.PyTreeSave(tree), notes=args.JsonSave(notes))
        manager.save((manager.latest_step() or 0) + 1, args=items)


def read(path: Path, cells: Mapping[str, Cell], with_trainer: bool) -> Contents:
    """Each tensor, split as the cell of its name is."""
    ocp = _orbax()
    with _manager(path, saving=False) as manager:
        number = manager.latest_step()
        notes = manager.restore(number, args=ocp.args.Composite(notes=ocp.args.JsonRestore())).notes
        metadata = notes["metadata"]
        contents.check_format(metadata, path)
        # An optimizer's state that nobody asked for may be too large for this host.
        skip = contents.TRAINER_KEY in metadata and not with_trainer
        wanted = {
            name: _placed(form, cells.get(name))
            for name, form in manager.item_metadata(number).arrays.tree.items()
            if not (skip and name.startswith(contents.TRAINER_PREFIX))
        }
        how = ocp.checkpoint_utils.construct_restore_args(wanted)
        request = ocp.args.PyTreeRestore(wanted, restore_args=how, partial_restore=True)
        tensors = dict(manager.restore(number, args=ocp.args.Composite(arrays=request)).arrays)
        return tensors | {name: np.empty(*form) for name, form in notes["empty"].items()}, metadata


def _placed(form: Any, cell: Cell | None) -> Any:
    if cell is None or cell.shape != tuple(form.shape) or not cell.peek().committed:
        return np.empty(form.shape, form.dtype)
    return jax.ShapeDtypeStruct(form.shape, form.dtype, sharding=cell.peek().sharding)
