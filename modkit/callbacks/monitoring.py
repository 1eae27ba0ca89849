"""Callbacks that watch one figure of the history for its best value."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from modkit.callbacks.base import Callback, Run
from modkit.checkpoints import paths
from modkit.checkpoints.saving import save
from modkit.checkpoints.selection import Only
from modkit.errors import ArgumentError, ArgumentTypeError, CheckpointError
from modkit.training.resuming import exists

Mode = Literal["min", "max"]

_LOWER_IS_BETTER = {"loss", "error", "perplexity", "nll", "mse", "rmse", "mae"}
_HIGHER_IS_BETTER = {"accuracy", "acc", "auc", "f1", "precision", "recall", "iou", "reward"}


def _mode_of(monitor: str) -> Mode:
    words = set(re.split(r"[\W_]+", monitor.lower()))
    lower, higher = bool(words & _LOWER_IS_BETTER), bool(words & _HIGHER_IS_BETTER)
    if lower == higher:
        raise ArgumentError(f"say whether a better {monitor!r} is mode='min' or mode='max'")
    return "min" if lower else "max"


class _Monitor(Callback):
    """Judges a ``"val_"`` figure after each validation, and any other after each epoch."""

    def __init__(self, monitor: str, mode: Mode | None, min_delta: float) -> None:
        if not isinstance(monitor, str):
            raise ArgumentTypeError(f"monitor is a name such as 'val_loss', got {monitor!r}")
        if mode not in (None, "min", "max"):
            raise ArgumentError(f"mode is 'min' or 'max', got {mode!r}")
        if not (isinstance(min_delta, int | float) and min_delta >= 0):
            raise ArgumentError(f"min_delta is a number of 0 or more, got {min_delta!r}")
        self.monitor, self.mode, self.min_delta = monitor, mode or _mode_of(monitor), min_delta
        self.best: float | None = None
        """The best value so far."""

    def on_start(self, run: Run) -> None:
        if self.monitor.startswith("val_") and not run.validates:
            raise ArgumentError(
                f"{type(self).__name__} monitors {self.monitor!r}, so fit needs validation="
            )

    def on_validation(self, run: Run, values: Mapping[str, float]) -> None:
        if self.monitor.startswith("val_"):
            self._judge(run, self._if_better(values))

    def on_epoch(self, run: Run, values: Mapping[str, float]) -> None:
        if not self.monitor.startswith("val_"):
            self._judge(run, self._if_better(values))

    def _if_better(self, values: Mapping[str, float]) -> float | None:
        if self.monitor not in values:
            raise ArgumentError(
                f"{type(self).__name__} monitors {self.monitor!r}, but there is only {list(values)}"
            )
        value = values[self.monitor]
        if self.best is None or math.isnan(value):
            return None if math.isnan(value) else value
        gain = self.best - value if self.mode == "min" else value - self.best
        return value if gain > self.min_delta else None

    def _judge(self, run: Run, better: float | None) -> None:
        raise NotImplementedError


class EarlyStopping(_Monitor):
    """Stops the run once ``monitor`` has not improved ``patience`` times in a row.

    A ``"val_"`` figure is judged after each validation, and any other after each epoch. It improves
    if it beats the best so far by more than ``min_delta``. ``mode`` says whether ``"min"`` or
    ``"max"`` is better, and may be left out for common names such as a loss or an accuracy.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 3,
        *,
        mode: Mode | None = None,
        min_delta: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if not isinstance(patience, int) or patience < 0:
            raise ArgumentError(f"patience is a count of 0 or more, got {patience!r}")
        self.patience = patience
        self.waited = 0
        """How many times in a row the figure has not improved."""
        self._restored = False

    def on_start(self, run: Run) -> None:
        super().on_start(run)
        if not (run.resume and self._restored):  # what it has is from another run
            self.best, self.waited = None, 0
        self._restored = False
        self._stop_if_due(run)

    def _judge(self, run: Run, better: float | None) -> None:
        self.best, self.waited = (self.best, self.waited + 1) if better is None else (better, 0)
        self._stop_if_due(run)

    def _stop_if_due(self, run: Run) -> None:
        if self.waited >= max(self.patience, 1):
            run.stop()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self.waited, self._restored = state["best"], state["waited"], True


class KeepBest(_Monitor):
    """Saves the model to ``path`` whenever ``monitor`` is at its best so far.

    ``monitor`` and ``mode`` are as in ``EarlyStopping``. ``only`` is as in ``mk.save``, and is
    ``fit``'s ``checkpoint_only`` by default. A new run refuses to replace a file that exists.
    """

    def __init__(
        self,
        path: paths.PathLike,
        monitor: str = "val_loss",
        *,
        mode: Mode | None = None,
        only: Only = None,
    ) -> None:
        super().__init__(monitor, mode, 0.0)
        self.path, self.only = paths.local(path), only
        self._unsaved: tuple[float, int] | None = None
        """A best value and its step, from when it is seen until its weights are in the file."""

    def on_start(self, run: Run) -> None:
        super().on_start(run)
        if run.checkpoint is not None and run.checkpoint.resolve() == self.path.resolve():
            raise ArgumentError(f"KeepBest and fit's checkpoint would both write {self.path}")
        if self.best is None and not self._unsaved and exists(self.path):
            raise CheckpointError(
                f"{self.path} exists, and KeepBest would replace it with this run's first "
                "weights. Delete it, or give another path."
            )
        if self._unsaved and self._unsaved[1] == run.step:
            self._save(run, self._unsaved[0])

    def _judge(self, run: Run, better: float | None) -> None:
        if better is not None:
            self._unsaved = better, run.step
            if self.best is None:  # so that a run that is killed knows the file for its own
                run._save()
            self._save(run, better)

    def _save(self, run: Run, value: float) -> None:
        save(run.trainer.model, self.path, only=self.only or run.checkpoint_only)
        self.best, self._unsaved = value, None

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "unsaved": self._unsaved}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self._unsaved = state["best"], state["unsaved"]
