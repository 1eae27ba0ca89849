"""The loop over epochs and batches, with its validations, callbacks and checkpoints."""

import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from modkit.checkpoints import failed_steps, json_state, paths
from modkit.checkpoints.contents import Resumable
from modkit.checkpoints.saving import save
from modkit.checkpoints.selection import Only
from modkit.core.holder import module_of
from modkit.errors import ArgumentError, ArgumentTypeError, CheckpointError, StateError
from modkit.training import hooks, resuming
from modkit.training.argument_checks import check_batches
from modkit.training.feed import Feed
from modkit.training.hooks import Hooks
from modkit.training.metrics import Means, StepResult, as_arguments, examples_in
from modkit.training.progress import Owed, Progress
from modkit.training.progress_bar import ProgressBar


class Steppable(Resumable, Protocol):
    """The part of a Trainer that ``fit`` uses."""

    @property
    def steps(self) -> int: ...
    @property
    def skipped(self) -> int: ...
    @property
    def _last_step(self) -> StepResult | None: ...
    @property
    def _lag(self) -> int: ...
    @property
    def _depends_on_mode(self) -> bool: ...
    @property
    def _loss_fn(self) -> Callable[..., Any]: ...
    def step(self, *batch: Any) -> jax.Array: ...
    def evaluate(self, batches: Iterable[Any]) -> dict[str, float]: ...


@dataclass(frozen=True)
class Options:
    """The arguments of ``Trainer.fit``, apart from the batches."""

    epochs: int
    validation: Iterable[Any] | None
    validate_every: int | None
    callbacks: Iterable[Hooks]
    checkpoint: paths.PathLike | None
    checkpoint_every: int | None
    checkpoint_only: Only
    resume: bool
    progress: bool

    def check(self, batches: Iterable[Any]) -> None:
        check_batches(batches)  # first, since in fit(x, y) the labels stand for the epochs
        if not isinstance(self.epochs, int | np.integer):
            raise ArgumentTypeError(f"epochs is an integer, got {type(self.epochs).__name__}")
        if self.epochs < 0:
            raise ArgumentError(f"epochs must not be negative, got {self.epochs}")
        for name, every, needed, what in (
            ("checkpoint_every", self.checkpoint_every, self.checkpoint, "a checkpoint path"),
            ("validate_every", self.validate_every, self.validation, "validation batches"),
        ):
            is_count = isinstance(every, int | np.integer) and every > 0
            if every is not None and (needed is None or not is_count):
                raise ArgumentError(f"{name} takes a count above 0, and {what}")
        if self.checkpoint_only is not None and self.checkpoint is None:
            raise ArgumentError("checkpoint_only needs a checkpoint path")
        check_batches(batches, self.epochs)
        if self.validation is not None:
            if self.validate_every and isinstance(self.validation, Iterator):
                raise ArgumentError(
                    f"a {type(self.validation).__name__} is used up by one validation. With "
                    "validate_every, pass a list, or an object whose __iter__ starts afresh."
                )
            check_batches(self.validation, self.epochs)


def fit(
    trainer: Steppable, progress: Progress, batches: Iterable[Any], options: Options
) -> dict[str, list[float]]:
    """Run ``Trainer.fit``, and return the history."""
    options.check(batches)
    callbacks = hooks.by_key(options.callbacks)
    if progress.running:
        raise StateError("this Trainer's fit is running already")
    trainer.check()
    path = None if options.checkpoint is None else paths.local(options.checkpoint)
    resuming.check_part(trainer, options.checkpoint_only)
    if path is not None and resuming.exists(path):
        if not options.resume:
            raise CheckpointError(
                f"{path} exists. Pass resume=True to go on from it, or delete it."
            )
        resuming.catch_up(trainer, trainer.steps, path, options.checkpoint_only)
    else:
        if not options.resume:
            progress.start_again()
        progress.position = progress.position._replace(first_step=trainer.steps)
    for key in callbacks.keys() & progress.callbacks.keys():
        callbacks[key].load_state_dict(json_state.decode(progress.callbacks[key]))
    run = hooks.Run(
        trainer,
        trainer.steps,
        progress.position.epochs + 1,
        options.resume,
        options.validation is not None,
        path,
        options.checkpoint_only,
    )
    try:
        progress.running = True
        return _Loop(run, progress, batches, options, callbacks).run()
    finally:
        # In case Ctrl-C cut the loop's own clean-up short.
        progress.running, progress.refresh = False, None


class _Loop:
    """One call of ``fit``. After a Ctrl-C at any line, ``_refresh`` makes the counters agree."""

    def __init__(
        self,
        run: hooks.Run[Steppable],
        progress: Progress,
        batches: Iterable[Any],
        options: Options,
        callbacks: dict[str, Hooks],
    ) -> None:
        self._run, self._trainer, self._progress = run, run.trainer, progress
        self._batches, self._options, self._callbacks = batches, options, callbacks
        position = progress.position
        fresh = progress.finished() is batches
        place = None if fresh else progress.places.get(resuming.process_key())
        self._feed = Feed(batches, place, progress.leftover, run.trainer._lag)
        length = self._feed.length
        if position.batches and length and position.length not in (0, length):
            warnings.warn(
                f"the run stopped inside an epoch of {position.length} batches, and now there are "
                f"{length}, so this epoch may repeat some examples and miss others.",
                stacklevel=4,
            )
        self._commit(counted=run.step, length=length)
        done = position.epochs * self._feed.size + position.batches
        self._bar = ProgressBar(options.epochs, self._feed.size, done, options.progress)
        self._unread: deque[tuple[StepResult, int]] = deque()
        """The steps that are not in the means yet, each with its number of examples."""
        self._taking: tuple[StepResult | None, int] | None = None
        """Until this loop's step is in ``_unread``: the step before it, and its batch's size."""
        self._saving = False
        """Whether a checkpoint is being written. It stays True if that fails."""
        self._trained = resuming.check_part(run.trainer, options.checkpoint_only)
        """The cells that this call has trained, all of which a checkpoint must hold."""

    def run(self) -> dict[str, list[float]]:
        progress, run = self._progress, self._run
        with ExitStack() as stack:
            for callback in self._callbacks.values():
                callback.on_start(run)
                stack.callback(callback.on_end, run)
            hooks.states(self._callbacks)  # a state that cannot be saved fails now, not hours on
            stack.enter_context(self._bar.showing())
            stack.callback(setattr, progress, "running", False)  # so that on_end may load
            stack.callback(setattr, progress, "refresh", None)
            progress.refresh, progress.finished = self._refresh, lambda: None
            stack.callback(setattr, run, "_save", run._save)
            run._save = self._mark_and_save
            try:
                self._train()
                self._refresh()
            except BaseException as error:
                self._rescue(error)
                raise
        position = progress.position
        if not position.batches:
            with suppress(TypeError):  # a list has no weak references, and no state either
                progress.finished = weakref.ref(self._batches)
        self._remind()
        history = position.history
        if run.stopped and position.batches:
            history = _extended(history, self._means())
        return {name: list(values) for name, values in history.items()}

    def _train(self) -> None:
        progress, run = self._progress, self._run
        if any(owed.callbacks for owed in progress.position.owed):
            run.epoch -= not progress.position.batches  # the hooks are the finished epoch's
            self._call_back()
            self._save()
        while progress.position.epochs < self._options.epochs and not run.stopped:
            run.epoch = progress.position.epochs + 1
            self._train_epoch()
            if not run.stopped:
                self._finish_epoch()
            self._save()

    def _train_epoch(self) -> None:
        trainer, run, options = self._trainer, self._run, self._options
        position, skipped, lag = self._progress.position, trainer.skipped, trainer._lag
        batches = self._feed.open(position.earlier_epochs + position.epochs, position.batches)
        if position.batches:
            self._validate_if_due()
        for batch in () if run.stopped else batches:
            self._taking = trainer._last_step, examples_in(batch)
            trainer.step(*as_arguments(batch, trainer._loss_fn))
            self._note_step()
            self._count(run.step - lag)  # to read a later loss would leave the device idle
            if self._callbacks:
                self._call_back()
            if options.validate_every:
                self._validate_if_due()
            if run.stopped:
                break
            if options.checkpoint_every and run.step % options.checkpoint_every == 0:
                self._mark_and_save()
        self._settle()
        taken = self._progress.position.batches
        if not taken:
            raise ArgumentError(f"there were no batches in epoch {run.epoch}")
        if trainer.skipped - skipped == taken - position.batches > 0:
            message = f"every step of epoch {run.epoch} was skipped as not finite"
            warnings.warn(message, stacklevel=6)

    def _note_step(self) -> None:
        """Queue the last step for the means and the callbacks. Doing it twice does no harm.

        A step that a callback took is none of the epoch's batches.
        """
        result, taking = self._trainer._last_step, self._taking
        if result is None or taking is None or result is taking[0]:
            return
        self._unread.append((result, taking[1]))
        self._run.step = result.number
        if self._callbacks:
            values = hooks.StepValues(result.values, self._trainer.check)
            self._commit(owed=(self._owed("on_step", values),))
        self._taking = None

    def _count(self, until: int) -> None:
        """Add to the means the steps up to that number, none of which has failed."""
        unread, progress = self._unread, self._progress
        while unread and unread[0][0].number <= until:
            (result, examples), position = unread[0], progress.position
            if result.number > position.counted:
                means = position.means.plus(result, examples)
                self._commit(means=means, batches=position.batches + 1, counted=result.number)
                if self._bar.shown:
                    self._bar.show(self._run.epoch, means.values(), advance=1)
            self._feed.used(progress.position.batches)
            unread.popleft()

    def _settle(self) -> None:
        """Wait for every step, and add them all to the means."""
        self._trainer.check()
        self._count(self._run.step)

    def _means(self) -> dict[str, float]:
        return self._progress.position.means.values()

    def _validated(self) -> dict[str, float]:
        assert self._options.validation is not None
        values = self._trainer.evaluate(self._options.validation)
        return {f"val_{name}": value for name, value in values.items()}

    def _validate_if_due(self) -> None:
        every, step = self._options.validate_every, self._run.step
        if every and step % every == 0 and self._progress.position.validated_at != step:
            self._settle()
            values = self._validated()
            history = _extended(self._progress.position.history, values)
            owed = (self._owed("on_validation", values),)
            self._commit(history=history, validated_at=step, owed=owed)
            self._call_back()
            self._feed.mark()

    def _finish_epoch(self) -> None:
        position, values, owed = self._progress.position, self._means(), []
        if self._options.validation is not None and not self._options.validate_every:
            validated = self._validated()
            owed.append(self._owed("on_validation", validated))
            values |= validated
        self._commit(
            epochs=position.epochs + 1,
            batches=0,
            means=Means(),
            history=_extended(position.history, values),
            owed=(*owed, self._owed("on_epoch", values)),
        )
        self._bar.show(self._run.epoch, values, advance=0)
        self._call_back()

    def _commit(self, **changes: Any) -> None:
        self._progress.position = self._progress.position._replace(**changes)

    def _owed(self, hook: str, values: Mapping[str, float]) -> Owed:
        return Owed(hook, values, deque(self._callbacks))

    def _call_back(self) -> None:
        """Call the hooks that are due. A call that was interrupted is not repeated."""
        for hook, values, keys in self._progress.position.owed:
            while keys:
                if (callback := self._callbacks.get(keys.popleft())) is not None:
                    getattr(callback, hook)(self._run, values)

    def _refresh(self) -> None:
        """Update the Trainer's ``Progress`` to its last step that did not fail."""
        progress, steps = self._progress, self._trainer.steps
        self._note_step()
        self._count(steps)
        if self._run.step > steps:  # it failed, and will be taken again
            self._unread.clear()
            self._commit(owed=())
            self._run.step = steps
        position = progress.position
        place = self._feed.place(position.earlier_epochs + position.epochs, position.batches)
        others = progress.places if self._saving else {}
        progress.places = others | ({resuming.process_key(): place} if place else {})
        progress.callbacks = progress.callbacks | hooks.states(self._callbacks)

    def _mark_and_save(self) -> None:
        self._feed.mark()
        self._save()

    def _save(self) -> None:
        if (path := self._run.checkpoint) is not None:
            self._trainer.check()
            if (only := self._options.checkpoint_only) is not None:  # a callback may freeze layers
                self._trained = resuming.check_part(self._trainer, only, self._trained)
            self._refresh()
            self._progress.places = resuming.from_every_process(self._progress.places)
            self._saving = True
            save(self._trainer, path, only=only)
            self._saving = False

    def _rescue(self, error: BaseException) -> None:
        """Save the run after an error. Raise only if a step had failed before that error."""
        interrupted, first = isinstance(error, KeyboardInterrupt), error
        try:
            self._trainer.check()
        except Exception as failure:
            if isinstance(error, Exception):
                first = failure
            else:
                failed_steps.mention([failure], error)
        # Other processes would not join in a save after an error in this one alone.
        together = jax.process_count() == 1 or interrupted
        try:
            self._refresh()
            if together and self._trainer.steps and (interrupted or not self._saving):
                self._save()
        except Exception as failure:
            first.add_note(f"The run could not be saved: {failure}")
        if first is not error:
            raise first

    def _remind(self) -> None:
        """Say so if the run never validated, or has left the model in training mode."""
        position, every = self._progress.position, self._options.validate_every
        if every and position.validated_at is None and position.epochs and not self._run.stopped:
            message = f"the run ended before its first validation, with validate_every={every}"
            warnings.warn(message, stacklevel=5)
        if self._trainer._depends_on_mode and module_of(self._trainer.model).training:
            self._bar.say("The model is still in training mode: call .eval() before predicting.")


def _extended(
    history: dict[str, list[float]], values: Mapping[str, float]
) -> dict[str, list[float]]:
    return history | {name: [*history.get(name, ()), value] for name, value in values.items()}
