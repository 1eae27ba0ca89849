"""The count of a Trainer's steps, some of which the device may not have finished."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from modkit.core.jit.compiler import Outcome
from modkit.errors import NonFiniteError


class Status(enum.IntEnum):
    """How a step ended. Unless it is OK, the step changed nothing."""

    OK = 0
    NONFINITE_GRADIENT = 1
    NONFINITE_LOSS = 2
    FAILED_CHECK = 3
    BLOCKED = 4
    """The step before it failed, which the host had yet to learn."""


class Pending(NamedTuple):
    """A step that was started, and whose status the host has not read yet."""

    status: jax.Array
    outcome: Outcome | None
    random_state: Any
    """That of the stream before the step."""

    def read(self) -> int:
        status: int = np.asarray(self.status).item()  # ten times as fast as int()
        return status

    def error(self) -> Exception:
        """Why the step failed."""
        try:
            if self.outcome is not None:
                self.outcome.check()
        except Exception as error:
            return error
        if self.read() == Status.NONFINITE_LOSS:
            what, search = "the loss", "`with mk.trace(finite=True) as log:` names the first layer"
        else:
            what, search = "a gradient", "trainer.gradients(*batch) shows the parameters"
        return NonFiniteError(
            f"{what} is not finite. Look for NaN in the batch or lower the learning rate; {search} "
            "at fault, and Trainer(..., on_nonfinite='skip') passes over such steps"
        )


class StepLog(NamedTuple):
    """It is replaced whole, so that Ctrl-C cannot leave it half changed."""

    steps: int = 0
    skipped: int = 0
    pending: tuple[Pending, ...] = ()

    def wait(self, failing: Status, keep: int = 0) -> StepLog:
        """Wait for all but the last ``keep`` steps and count them, up to one that failed."""
        steps, skipped, pending = self
        while len(pending) > keep and (status := pending[0].read()) < failing:
            steps, skipped, pending = steps + 1, skipped + (status != 0), pending[1:]
        return StepLog(steps, skipped, pending)
