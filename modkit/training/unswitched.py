"""The loop over epochs and batches, with its progress bar and its checkpoints."""

from __future__ import annotations

import dataclasses
import inspect
import math
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

from modkit.checkpoints.loading import load
from modkit.checkpoints.saving import save
from modkit.core.holder import module_of
from modkit.core.objects import ARRAYS
from modkit.errors import ArgumentError, ArgumentTypeError, CheckpointError
from modkit.training.metrics import Means, as_arguments, examples_in

if TYPE_CHECKING:
    from modkit.training.trainer import Trainer


@dataclasses.dataclass
class Position:
    """How far a run of ``fit`` has come. Its field names are in checkpoints."""

    epochs: int = 0
    batches: int = 0
    """Of the epoch under way, as are the ``means``."""
    means: Means = dataclasses.field(default_factory=Means)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Position:
        return cls(**{**saved, "means": Means(**saved["means"])})


def checked(batches: Iterable[Any], passes: int = 1) -> Iterable[Any]:
    one_batch = isinstance(batches, tuple) and any(isinstance(part, ARRAYS) for part in batches)
    if one_batch or isinstance(batches, (*ARRAYS, Mapping)):
        raise ArgumentTypeError(
            "expected an iterable of batches, such as [(x1, y1), (x2, y2)], got the arrays "
            "themselves. For one batch, pass [(x, y)]."
        )
    if inspect.isroutine(batches):
        raise ArgumentTypeError("expected an iterable of batches, got a function: call it")
    if passes > 1 and isinstance(batches, Iterator):
        raise ArgumentError(
            f"a {type(batches).__name__} is used up after one epoch, but {passes} were asked for. "
            "Pass a list, or an object whose __iter__ starts afresh."
        )
    return batches


class Run:
    """One call of ``Trainer.fit``."""

    def __init__(
        self,
        trainer: Trainer[Any],
        batches: Iterable[Any],
        epochs: int,
        validation: Iterable[Any] | None,
        checkpoint: str | os.PathLike[str] | None,
        every: int | None,
    ) -> None:
        checked(batches)  # first, since in fit(x, y) the labels stand for the epochs
        if not isinstance(epochs, int | np.integer):
            raise ArgumentTypeError(f"epochs is an integer, got {type(epochs).__name__}")
        if epochs < 0:
            raise ArgumentError(f"epochs must not be negative, got {epochs}")
        if every is not None and (checkpoint is None or every < 1):
            raise ArgumentError("checkpoint_every takes a count above 0, and a checkpoint path")
        self._trainer, self._batches, self._epochs = trainer, checked(batches, epochs), epochs
        self._validation = None if validation is None else checked(validation, epochs)
        self._checkpoint, self._every = None if checkpoint is None else Path(checkpoint), every

    def start(self, resume: bool, progress: bool) -> dict[str, list[float]]:
        trainer = self._trainer
        trainer.check()
        if self._checkpoint is not None and _exists(self._checkpoint):
            if not resume:
                raise CheckpointError(
                    f"{self._checkpoint} exists. Pass resume=True to go on from it, or delete it."
                )
            load(trainer, self._checkpoint)
        elif not resume:
            trainer._progress, trainer._unfinished = Position(), None
        position, start = trainer._progress, trainer.steps
        size = operator.length_hint(self._batches) or None
        bar = _progress_bar(shown=progress and jax.process_index() == 0)
        done = position.epochs * (size or 0) + position.batches
        task = bar.add_task("", total=size and size * self._epochs, completed=done)

        def show(values: Mapping[str, float], advance: int) -> None:
            figures = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
            epoch = min(position.epochs + advance, self._epochs)
            bar.update(
                task, advance=advance, description=f"epoch {epoch}/{self._epochs}  {figures}"
            )

        with bar:
            try:
                while position.epochs < self._epochs:
                    self._train_epoch(position, show)
                    show(self._finish_epoch(position), 0)
                    self._save()
            except BaseException as error:
                # Other processes would not join in a save after an error in this one alone.
                together = jax.process_count() == 1 or isinstance(error, KeyboardInterrupt)
                if together and trainer.steps > start and not isinstance(error, CheckpointError):
                    self._save()
                raise
        if (
            not bar.disable
            and trainer._findings.depends_on_mode
            and module_of(trainer.model).training
        ):
            reminder = "The model is still in training mode: call .eval() before predicting."
            bar.console.print(reminder, highlight=False)
        return {name: list(values) for name, values in position.history.items()}

    def _train_epoch(self, position: Position, show: Callable[..., None]) -> None:
        trainer, batches = self._trainer, self._batches
        for source in batches, getattr(batches, "sampler", None):
            if source is not None and hasattr(source, "set_epoch"):
                source.set_epoch(position.epochs)
        first_step, resumed_at, skipped = (
            trainer.steps - position.batches,
            position.batches,
            trainer.skipped,
        )
        unread: list[tuple[dict[str, Any], int]] = []

        def read(keep: int) -> None:
            while len(unread) > keep:
                values, examples = unread.pop(0)
                if math.isfinite(values["loss"]):  # or else the step was skipped
                    position.means.add(values, examples)
                show(position.means.values(), 1)

        try:
            for batch in self._remaining(position.batches):
                loss = trainer.step(*as_arguments(batch))
                unread.append(({"loss": loss, **trainer.metrics}, examples_in(batch)))
                position.batches += 1
                due = self._every is not None and (first_step + position.batches) % self._every == 0
                if due:
                    trainer.check()
                read(keep=0 if due else 1)  # reading the last loss would leave the device idle
                if due:
                    self._save()
            trainer.check()
        finally:
            counted, position.batches = position.batches, trainer.steps - first_step
            del unread[len(unread) - max(counted - position.batches, 0) :]  # one that failed
            read(keep=0)
        if not position.batches:
            raise ArgumentError(f"there were no batches in epoch {position.epochs + 1}")
        if trainer.skipped - skipped == position.batches - resumed_at > 0:
            message = f"every step of epoch {position.epochs + 1} was skipped as not finite"
            warnings.warn(message, stacklevel=4)

    def _remaining(self, done: int) -> Iterator[Any]:
        """The batches of this epoch after the first ``done``."""
        source = iter(self._batches)
        if done and source is self._trainer._unfinished:
            following = list(islice(source, 1))  # a generator dies of an error raised in it
            intact, source = bool(following), chain(following, source)
        else:
            self._trainer._unfinished = source if source is self._batches else None
            intact = sum(1 for _ in islice(source, done)) == done
        if not intact:
            raise ArgumentError(
                f"the run stopped after {done} batches of an epoch, but these end before any "
                "more. To resume, pass the same batches from their start."
            )
        return source

    def _finish_epoch(self, position: Position) -> dict[str, float]:
        values = {"loss": math.nan} | position.means.values()
        if self._validation is not None:
            validated = self._trainer.evaluate(self._validation)
            values |= {f"val_{name}": value for name, value in validated.items()}
        history = {name: [*position.history.get(name, ()), v] for name, v in values.items()}
        # In one go, so that Ctrl-C finds the epoch either finished or not.
        vars(position).update(epochs=position.epochs + 1, batches=0, means=Means(), history=history)
        return values

    def _save(self) -> None:
        if self._checkpoint is not None:
            save(self._trainer, self._checkpoint)


def _exists(path: Path) -> bool:
    seen = np.asarray(path.exists())
    if jax.process_count() > 1:
        seen = multihost_utils.process_allgather(seen)
    if seen.any() != seen.all():
        raise CheckpointError(
            f"only some processes see {path}: it must be on a disk that all share"
        )
    return bool(seen.all())


def _progress_bar(shown: bool) -> Progress:
    return Progress(
        BarColumn(bar_width=20, table_column=Column(no_wrap=True)),
        MofNCompleteColumn(table_column=Column(no_wrap=True)),
        TimeRemainingColumn(elapsed_when_finished=True, table_column=Column(no_wrap=True)),
        TextColumn("{task.description}", markup=False, table_column=Column()),  # so it wraps
        console=Console(stderr=True),
        disable=not shown,
        redirect_stdout=False,
    )
