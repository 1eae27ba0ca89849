"""Runs a Trainer's steps: donation, storing the results, Ctrl-C, and errors that come late."""

from __future__ import annotations

import atexit
import operator
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import jax
import numpy as np

from modkit.core.jit.compiler import Binding, Outcome
from modkit.core.module.hooks import refusing_reads
from modkit.core.state.cells import Cell
from modkit.core.state.random import Stream
from modkit.training.metrics import Scores, StepResult
from modkit.training.optimizer.state import OptimizerState
from modkit.training.optimizer.trainable import Roles
from modkit.training.status import Status, Tally
from modkit.training.step.pending_steps import Pending, StepLog, name_step
from modkit.training.step.program import Step

_QUEUE = 32
"""On an accelerator the host reads one status in this many, and only of a step this far back."""

Undo = Callable[[], None]


def _queue_length(optimization: OptimizerState) -> int:
    return 1 if optimization.on_cpu else _QUEUE


class Runner:
    """Starts steps without waiting for them, and keeps their count. Use it under ``LOCK``."""

    def __init__(self, stream: Stream, failing: Status) -> None:
        self.stream, self._failing = stream, failing
        self.log = StepLog(0, np.array(Tally(), np.float32))
        self._queue = 1
        self._written: tuple[object, Sequence[jax.Array], object] = None, (), None
        """The last step's ``OptimizerState``, and the parameters and the state that it gave."""
        self._process = os.getpid()
        _RUNNERS.add(self)

    @property
    def steps(self) -> int:
        """How many steps were taken or skipped. It waits for the device."""
        return self.log.wait(self._failing).steps

    @property
    def tally(self) -> Tally:
        """The tally of the last step that was started. It waits for the device."""
        return Tally.read(self.log.tally)

    @staticmethod
    def lag(optimization: OptimizerState) -> int:
        """The most steps whose status is still unread when ``step`` returns."""
        return 2 * _queue_length(optimization) - 1

    def restart(self, steps: int, tally: Tally, last: StepResult | None = None) -> None:
        """Forget the pending steps, and go on from this count and tally."""
        self.log = StepLog(steps, np.array(tally._replace(status=0), np.float32), (), last)

    def attempt(self, step: Step, binding: Binding[Roles], arrays: Sequence[Any]) -> jax.Array:
        """Start a step, store its results, and return the loss."""
        if not (optimization := binding.payload.optimization).holds_weights:
            return self._attempt(step, binding, arrays)
        with optimization.stepping():
            return self._attempt(step, binding, arrays)

    def _attempt(self, step: Step, binding: Binding[Roles], arrays: Sequence[Any]) -> jax.Array:
        roles = binding.payload
        optimization = roles.optimization
        debugging = jax.debug_nans.value or jax.debug_infs.value
        if debugging or step.can_raise:
            self.check()
        if roles.average is not None:
            roles.average.before_step()
        params = Cell.take_for_donation(roles.trained)
        averages = Cell.take_for_donation(roles.averages)
        if not self._tally_serves(optimization, params):
            self._renew_tally(roles)
        log, random_state = self.log, self.stream.state
        others = [cell.peek() for cell in roles.others]
        state, variant = optimization.arrays, roles.variant
        inputs = params, state, averages, others, random_state, log.tally, variant, arrays
        results: list[Any] = []
        undo = None
        try:
            # To find a NaN, the step runs again on the same arguments, so none can be donated.
            if debugging or step.can_raise:
                undo = self._undoing(binding, params, averages)
                results.append(self._run_to_the_end(step, inputs))
            else:
                step.program.into(results, inputs)
            outcome = self._commit(binding, log, random_state, *results[0])
        except KeyboardInterrupt:
            if results:
                self._commit(binding, log, random_state, *results[0])
            raise
        assert self.log.last is not None
        loss: jax.Array = Scores.of(self.log.last.result).loss
        if undo and outcome and outcome.reports:
            self._run_hooks(outcome, binding, undo)
        return loss

    def _run_hooks(self, outcome: Outcome, binding: Binding[Roles], undo: Undo) -> None:
        try:
            with refusing_reads(binding.dependencies.watches):
                outcome.run_hooks()
        except Exception as error:
            self.check()  # a hook may only have tripped over the values of a failed step
            undo()
            name_step(error, self.log.steps + 1)
            raise

    def _tally_serves(self, optimization: OptimizerState, params: list[jax.Array]) -> bool:
        """Whether the tally is on the right devices, and its bounds are those of these arrays."""
        home, last_params, last_state = self._written
        if type(self.log.tally) is np.ndarray or optimization is not home:
            return False
        return not optimization.keeps_bounds or (
            optimization.arrays is last_state and all(map(operator.is_, params, last_params))
        )

    def _renew_tally(self, roles: Roles) -> None:
        """Put the tally on the weights' devices, as a step's own would be, and drop its bounds."""
        home = roles.trained[0].peek()
        place: Any = home.sharding if home.committed else None
        if isinstance(place, jax.NamedSharding):
            place = jax.NamedSharding(place.mesh, jax.P())
        tally = np.array(self.tally.unbounded(), np.float32)
        self.log = self.log._replace(tally=jax.device_put(tally, place))
        self._queue = _queue_length(roles.optimization)

    def _run_to_the_end(self, step: Step, inputs: tuple[Any, ...]) -> Any:
        """Run a step that leaves the old weights alone, and wait for all that it may raise."""
        try:
            results = jax.block_until_ready(step.program(*inputs, donate=False))
            if type(results[-1]) is dict:
                Outcome.unsealed(results[-1]).empty_inbox()
        except Exception as error:
            with suppress(Exception):  # or an ordered callback's error would fail the next step too
                jax.effects_barrier()
            name_step(error, self.log.steps + 1)
            raise
        return results

    def _undoing(self, binding: Binding[Roles], params: Any, averages: Any) -> Undo:
        roles, log, random_state = binding.payload, self.log, self.stream.state
        state, others = roles.optimization.arrays, [cell.peek() for cell in roles.others]
        started = bool(roles.average and roles.average.started)

        def undo() -> None:
            cells = [*roles.trained, *roles.averages, *roles.others]
            for cell, array in zip(cells, [*params, *averages, *others], strict=True):
                cell.replace(array)
            roles.optimization.arrays, self.stream.state = state, random_state
            self.log = log.wait(self._failing)
            if roles.average is not None:
                roles.average.started = started
                roles.average.share()

        return undo

    def _commit(
        self,
        binding: Binding[Roles],
        log: StepLog,
        random_state: Any,
        params: list[jax.Array],
        state: list[jax.Array],
        averages: list[jax.Array],
        tally: jax.Array,
        result: Any,
    ) -> Outcome | None:
        """Store a step's results. Doing it twice does no harm."""
        roles, outcome, checks = binding.payload, None, []
        Cell.commit(roles.trained, params)
        roles.optimization.arrays = state
        if type(result) is dict:
            outcome = Outcome.unsealed(result)
            self.stream.state = random_state
            self.stream.advance(outcome.manifest.draws)
            binding.write(outcome)
            result, checks = binding.result(outcome), [r for r in outcome.reports if r.is_check]
        starts = None
        if (average := roles.average) is not None:
            starts = None if average.started else average
            average.after_step(averages)
        pending = (*log.pending, Pending(tally, checks, random_state, starts))
        last = StepResult(log.steps + len(pending), result, tally)
        self.log = StepLog(log.steps, tally, pending, last)
        self._written = roles.optimization, params, state
        return outcome

    def keep_up(self) -> None:
        """Read a status if one is due, while the later steps keep the device busy."""
        pending, queue = self.log.pending, self._queue
        if len(pending) >= 2 * queue:
            self.check(keep=queue)
        if queue > 1 and len(self.log.pending) == queue:
            pending[-1].tally.copy_to_host_async()

    def check(self, keep: int = 0) -> None:
        """Wait for all but the last ``keep`` steps, and raise the first error among them."""
        log = self.log = self.log.wait(self._failing, keep)
        if len(log.pending) > keep:
            self._fail(log.pending[0])

    def _fail(self, failed: Pending) -> NoReturn:
        """Forget the step that failed, and those that it blocked."""
        error = name_step(failed.error(), self.log.steps + 1)
        self.stream.state = failed.random_state
        if failed.starts is not None:
            failed.starts.started = False
        self.restart(self.log.steps, Tally.read(failed.tally), self.log.last)
        raise error

    def print_failure(self) -> None:
        """Print the error of a step that failed, since nobody can ask for it any more."""
        try:
            self.check()
        except Exception as error:
            kind = type(error).__name__
            print(f"modkit: a training step failed unnoticed. {kind}: {error}", file=sys.stderr)
            self.log = self.log._replace(pending=())  # a device's own error would come again

    def __del__(self) -> None:
        if self.log.pending and self._process == os.getpid():  # a loader's worker cannot wait
            self.print_failure()


_RUNNERS: weakref.WeakSet[Runner] = weakref.WeakSet()


@atexit.register
def _print_failures() -> None:
    for runner in list(_RUNNERS):
        runner.print_failure()
