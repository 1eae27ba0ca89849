"""The progress bar that ``fit`` shows on stderr."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column


class ProgressBar:
    """Counts batches over all epochs. ``size`` is the number in an epoch, or 0 if it is unknown."""

    def __init__(self, epochs: int, size: int, done: int, shown: bool) -> None:
        self._epochs, self.shown = epochs, shown and jax.process_index() == 0
        self._bar = Progress(
            BarColumn(bar_width=20, table_column=Column(no_wrap=True)),
            MofNCompleteColumn(table_column=Column(no_wrap=True)),
            TimeRemainingColumn(elapsed_when_finished=True, table_column=Column(no_wrap=True)),
            TextColumn("{task.description}", markup=False, table_column=Column()),  # so it wraps
            console=Console(stderr=True),
            disable=not self.shown,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=size * epochs or None, completed=done)

    @contextmanager
    def showing(self) -> Iterator[None]:
        with self._bar:
            yield

    def show(self, epoch: int, values: Mapping[str, float], advance: int) -> None:
        figures = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        description = f"epoch {epoch}/{self._epochs}  {figures}"
        self._bar.update(self._task, advance=advance, description=description)

    def say(self, message: str) -> None:
        if self.shown:
            self._bar.console.print(message, highlight=False, markup=False)
