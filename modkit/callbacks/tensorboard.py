"""``TensorBoard``, which writes a run's figures through tensorboardX."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any
from uuid import uuid4

import jax

from modkit.callbacks.base import Callback, Run
from modkit.checkpoints import paths
from modkit.errors import ArgumentError


class TensorBoard(Callback):
    """Writes the history to ``folder``, against the step count. It needs the [tensorboard] extra.

    The figures have their names in the history. Every ``every`` steps, that step's own loss and
    metrics are written too, as ``step/loss`` and so on. Only the first process writes.
    """

    def __init__(self, folder: paths.PathLike, *, every: int = 50) -> None:
        if not isinstance(every, int) or every < 1:
            raise ArgumentError(f"every is a count of steps above 0, got {every!r}")
        try:
            self._library = import_module("tensorboardX")
        except ModuleNotFoundError as error:
            error.add_note("Install modkit with its [tensorboard] extra.")
            raise
        self.folder, self.every = paths.local(folder), every
        self.writer: Any = None
        """The ``SummaryWriter`` while ``fit`` runs, to which a subclass can add."""

    def on_start(self, run: Run) -> None:
        if jax.process_index() == 0:
            # purge_step hides what a killed run wrote after its last checkpoint. Without a suffix,
            # two runs that start in the same second would write one file.
            self.writer = self._library.SummaryWriter(
                str(self.folder.resolve()),
                purge_step=run.step + 1 if run.resume else None,
                filename_suffix=f".{run.step:012}.{uuid4().hex[:8]}",
            )

    def on_step(self, run: Run, values: Mapping[str, float]) -> None:
        if run.step % self.every == 0:
            self._write({f"step/{name}": value for name, value in values.items()}, run.step)

    def on_validation(self, run: Run, values: Mapping[str, float]) -> None:
        self._write(values, run.step)

    def on_epoch(self, run: Run, values: Mapping[str, float]) -> None:
        self._write({n: value for n, value in values.items() if not n.startswith("val_")}, run.step)

    def on_end(self, run: Run) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None

    def _write(self, values: Mapping[str, float], step: int) -> None:
        if self.writer is not None:
            for name, value in values.items():
                self.writer.add_scalar(name, value, step)
            self.writer.flush()
