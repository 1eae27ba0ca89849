"""Checkpoints through Orbax, in which each process writes and reads only its own shards."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import numpy as np

from modkit.checkpoints import contents, nonfinite
from modkit.checkpoints.contents import Source
from modkit.core.graph.state_dict import placement
from modkit.core.state.cells import Cell
from modkit.errors import CheckpointError, ModkitError

_PREFIX = "modkit"


def wrote(path: Path) -> bool:
    return path.is_dir() and any(path.glob(f"{_PREFIX}_[0-9]*"))


def _orbax() -> Any:
    try:
        return import_module("orbax.checkpoint")
    except ModuleNotFoundError as error:
        raise CheckpointError("this needs Orbax: install modkit with its [orbax] extra") from error


@contextmanager
def _manager(path: Path | str, saving: bool) -> Iterator[Any]:
    """Orbax's manager for a folder or a URL. It deletes a save only once the next is whole."""
    ocp = _orbax()
    options = ocp.CheckpointManagerOptions(
        step_prefix=_PREFIX,
        max_to_keep=1,
        create=saving,
        cleanup_tmp_directories=saving,
        enable_async_checkpointing=False,
    )
    handlers = {"arrays": ocp.PyTreeCheckpointHandler(), "notes": ocp.JsonCheckpointHandler()}
    place = path.resolve() if isinstance(path, Path) else path
    try:
        with ocp.CheckpointManager(place, options=options, item_handlers=handlers) as it:
            yield it
    except ModkitError:
        raise
    except Exception as error:  # Orbax and its storage layer raise many kinds
        raise CheckpointError(
            f"could not {'save' if saving else 'read'} {path}: {error}"
        ) from error


def write(arrays: Mapping[str, jax.Array], metadata: dict[str, str], path: Path | str) -> None:
    if isinstance(path, Path) and path.is_file():
        raise CheckpointError(f"{path} is a file, but Orbax saves to a folder")
    args = _orbax().args
    # Orbax refuses empty arrays, and under several processes those that only one can see.
    empty = {name: (a.shape, a.dtype.name) for name, a in arrays.items() if not a.size}
    tree = {name: a if a.committed else np.asarray(a) for name, a in arrays.items() if a.size}
    if not tree:
        raise CheckpointError("there are no weights to save, and Orbax needs some")
    spoilt = nonfinite.among(arrays)
    notes = {"metadata": metadata, "empty": empty, "nonfinite": list(spoilt)}
    with _manager(path, saving=True) as manager:
        if spoilt and manager.latest_step():
            old = _Save(manager, path)
            nonfinite.refuse(spoilt, old.names, old.notes.get("nonfinite", ()), path)
        items = args.Composite(arrays=args.PyTreeSave(tree), notes=args.JsonSave(notes))
        manager.save((manager.latest_step() or 0) + 1, args=items)


@contextmanager
def opened(path: Path | str) -> Iterator[Source]:
    with _manager(path, saving=False) as manager:
        yield _Save(manager, path)


class _Save:
    """The last whole save in a folder."""

    def __init__(self, manager: Any, path: Path | str) -> None:
        args = _orbax().args
        self._manager, self._number = manager, manager.latest_step()
        if self._number is None:
            raise CheckpointError(f"{path} has nothing that was saved with orbax=True")
        request = args.Composite(notes=args.JsonRestore())
        self.notes = manager.restore(self._number, args=request).notes
        self.metadata: dict[str, str] = self.notes["metadata"]
        contents.check_format(self.metadata, path)
        self._forms = manager.item_metadata(self._number).arrays.tree
        self.names: Collection[str] = [*self._forms, *self.notes["empty"]]

    def tensors(self, wanted: Mapping[str, Cell | None]) -> Iterator[tuple[str, Any]]:
        """Each wanted tensor, split as its cell is. The others are not read."""
        ocp = _orbax()
        forms = {n: _placed(form, wanted[n]) for n, form in self._forms.items() if n in wanted}
        if forms:
            how = ocp.checkpoint_utils.construct_restore_args(forms)
            request = ocp.args.PyTreeRestore(forms, restore_args=how, partial_restore=True)
            items = self._manager.restore(self._number, args=ocp.args.Composite(arrays=request))
            yield from items.arrays.items()
        yield from ((n, np.empty(*form)) for n, form in self.notes["empty"].items() if n in wanted)


def _placed(form: Any, cell: Cell | None) -> Any:
    if cell is None or cell.shape != tuple(form.shape) or (sharding := placement(cell)) is None:
        return np.empty(form.shape, form.dtype)
    return jax.ShapeDtypeStruct(form.shape, form.dtype, sharding=sharding)
