"""The count of a Trainer's steps, some of which the device may not have finished."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from modkit.core.state.host_reports import Report
from modkit.errors import ModkitError, NonFiniteError
from modkit.training.metrics import StepResult
from modkit.training.optimizer.averaging import Average
from modkit.training.status import Status, Tally

_SKIP = "Trainer(..., on_nonfinite='skip') passes over such steps"
_SEARCH = "Look for NaN in the batch or lower the learning rate"
_MESSAGES = {
    Status.NONFINITE_LOSS: (
        f"the loss is not finite. {_SEARCH}; `with mk.trace(finite=True) as log:` names the first "
        f"layer at fault, and {_SKIP}"
    ),
    Status.NONFINITE_GRADIENT: (
        f"a gradient is not finite. {_SEARCH}; trainer.gradients(*batch) shows the parameters at "
        f"fault, and {_SKIP}"
    ),
    Status.NONFINITE_UPDATE: (
        "the update of a weight, a buffer or the optimizer's state is not finite, though the loss "
        "and the gradients are. Look at the learning rate (a schedule may be past its end) and for "
        f"huge values in the batch; {_SKIP}"
    ),
}


class Pending(NamedTuple):
    """A step that was started, and whose status the host has not read yet."""

    tally: jax.Array
    checks: Sequence[Report]
    random_state: Any
    """The state of the Trainer's random stream before the step."""
    starts: Average | None
    """The moving average, if this is its first step."""

    def error(self) -> Exception:
        """Why the step failed."""
        try:
            for check in self.checks:
                check.deliver(*check.arrays)
        except Exception as error:
            return error
        return NonFiniteError(_MESSAGES[Status(Tally.read(self.tally).status)])


class StepLog(NamedTuple):
    """The steps so far. It is replaced whole, so that Ctrl-C cannot leave it half changed."""

    steps: int
    """How many steps are known to have been taken or skipped."""
    tally: Any
    """The packed tally that the next step starts from."""
    pending: tuple[Pending, ...] = ()
    last: StepResult | None = None

    def wait(self, failing: Status, keep: int = 0) -> StepLog:
        """Wait for all but the last ``keep`` steps and count them, up to one that failed.

        A failure blocks every later step, so one good status vouches for all the earlier ones.
        """
        steps, tally, pending, last = self
        good = len(pending) - keep
        while good > 0 and np.asarray(pending[good - 1].tally).item(0) >= failing:
            good -= 1
        return StepLog(steps + good, tally, pending[good:], last) if good > 0 else self


def name_step(error: Exception, number: int) -> Exception:
    """Say which step an error stopped: in the message of one of ours, or else in a note."""
    where = f"(in step {number}, which changed nothing)"
    if isinstance(error, ModkitError) and len(error.args) == 1:
        error.args = (f"{error.args[0]} {where}",)
    else:
        error.add_note(where)
    return error
