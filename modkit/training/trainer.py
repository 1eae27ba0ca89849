"""``Trainer``: a model, an optimizer and a loss, compiled into one step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any, Generic, Literal, NoReturn

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from modkit.checkpoints.contents import Snapshot
from modkit.core.holder import module_of
from modkit.core.jit.compiler import Binding, Compiler, Outcome, pack_call
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.jit.trace_replay import replay
from modkit.core.module.base import evaluating
from modkit.core.state.arguments import Layout
from modkit.core.state.cells import Cell, copies
from modkit.core.state.host_reports import DEFERRING
from modkit.core.state.ownership import LOCK, is_eager
from modkit.core.state.random import split_stream
from modkit.errors import ArgumentError, StateError
from modkit.kernels import Derivatives
from modkit.kernels.cpu.passes.scratch import Sizes, Workspace
from modkit.tracing.recording import RECORDER
from modkit.training import argument_checks, fit, sharding
from modkit.training.metrics import Means, StepResult, as_arguments, examples_in
from modkit.training.optimizer.trainable import Roles, TrainableSet
from modkit.training.optimizer.update import label, taking_extras
from modkit.training.pending_steps import Pending, Status, StepLog
from modkit.training.sharding import Model
from modkit.training.step import Findings, Objective, Step, build_evaluation, build_gradients
from modkit.types import SelectedRows

Metrics = Mapping[str, Any]


class Trainer(Generic[Model]):
    """Trains ``model`` in place to lower ``loss_fn(model, *batch)``.

    The loss function returns one float, or that and a dict of metrics. The optimizer sees a flat
    dict of the trainable parameters, keyed by their names. With a ``mesh``, batches are split
    over its first axis.

    A step that meets a bad id or label, or a loss or gradient that is not finite, changes
    nothing. Its error comes from the next ``step``, from ``check``, ``fit`` or ``mk.save``. With
    ``on_nonfinite="skip"``, steps that are not finite are only counted.
    """

    def __init__(
        self,
        model: Model,
        optimizer: optax.GradientTransformation | optax.MultiSteps,
        loss_fn: Callable[..., jax.Array | tuple[jax.Array, Metrics]],
        mesh: Mesh | None = None,
        *,
        on_nonfinite: Literal["raise", "skip"] = "raise",
    ) -> None:
        module_of(model)
        argument_checks.check_optimizer(optimizer)
        argument_checks.check_loss_fn(loss_fn)
        if on_nonfinite not in ("raise", "skip"):
            raise ArgumentError(f"on_nonfinite is 'raise' or 'skip', got {on_nonfinite!r}")
        self._model, self._loss_fn, self._stream = model, loss_fn, split_stream()
        self._failing = Status.FAILED_CHECK if on_nonfinite == "skip" else Status.NONFINITE_GRADIENT
        self._all_well: Any = jax.device_put(np.int32(Status.OK))
        self._split = None
        if mesh is not None:
            mesh = sharding.automatic(mesh)
            self._split = sharding.BatchSplitter(mesh)
            self._stream.state = sharding.from_first_process(self._stream.state, mesh)
            (self._all_well,) = self._split([np.int32(Status.OK)])
        self._mesh = mesh
        self._trainable = TrainableSet(model, taking_extras(optimizer), mesh)
        findings = self._findings = Findings()

        def compiler(name: str, build: Callable[..., Any]) -> Compiler[Roles]:
            def program(compiler: Compiler[Roles], layout: Layout | None) -> Any:
                return build(Objective(compiler, layout, findings))

            log = RecompileLog(f"Trainer.{name}", loss_fn)
            return Compiler(
                model, loss_fn, program, log, self._trainable, [("optimizer", optimizer)]
            )

        self._stepper = compiler("step", partial(Step, failing=self._failing))
        self._differentiator = compiler("gradients", build_gradients)
        self._evaluator = compiler("evaluate", build_evaluation)
        self._log, self._progress = StepLog(), fit.Position()
        self._workspace = Workspace()
        self._metrics: Metrics = {}
        self._last_step: StepResult | None = None
        self._lag = 1
        self._unfinished: object = None
        """The iterator that a run of ``fit`` stopped in, and which has kept its own place."""
        DEFERRING.add(self)

    @property
    def model(self) -> Model:
        """The module or the holder that it was given."""
        return self._model

    @property
    def steps(self) -> int:
        """How many steps have been taken, skipped ones included and failed ones not."""
        return self._log.wait(self._failing).steps

    @property
    def skipped(self) -> int:
        """How many steps were passed over under ``on_nonfinite="skip"``."""
        return self._log.wait(self._failing).skipped

    @property
    def metrics(self) -> Metrics:
        """What the loss function returned beside the loss in the last step."""
        return self._metrics

    @property
    def _depends_on_mode(self) -> bool:
        return self._findings.depends_on_mode

    def step(self, *batch: Any, **named: Any) -> jax.Array:
        """Update the model on one batch and return the loss, without waiting for the device."""
        with LOCK, sharding.entered(self._mesh):
            try:
                binding, result = self._dispatch(batch, named)
            except Exception as error:
                self.check()
                argument_checks.blame_batch(error, self._loss_fn, batch, named)
                raise
            # Only now wait for the step before, so that the device always has work queued.
            self._settle(keep=1)
        self._metrics = {}
        if type(result) is Outcome:
            _run_hooks(result, binding)
            result = binding.result(result)
            result, self._metrics = result if isinstance(result, tuple) else (result, {})
        loss: jax.Array = result
        number = self._log.steps + len(self._log.pending)
        self._last_step = StepResult(number, {"loss": loss, **self._metrics})
        return loss

    def _packed(
        self, batch: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Layout | None, Sequence[Any], Sequence[Any]]:
        if not is_eager():
            raise StateError("a Trainer is compiled already: call it outside of any transform")
        layout, arrays, objects = pack_call(batch, named, self._stepper, trace_floats=True)
        return layout, self._split(arrays) if self._split else arrays, objects

    def _dispatch(
        self, batch: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Binding[Roles], Any]:
        layout, arrays, objects = self._packed(batch, named)
        log, random_state = self._log, self._stream.state
        previous = log.pending[-1].status if log.pending else self._all_well
        if recorder := RECORDER.get():
            replay(recorder, self._stepper, layout, objects, random_state, arrays, "reverse")
        return self._stepper.run(
            layout, objects, self._attempt, log, random_state, previous, arrays
        )

    def _attempt(
        self,
        step: Step,
        binding: Binding[Roles],
        log: StepLog,
        random_state: Any,
        previous: Any,
        arrays: Sequence[Any],
    ) -> tuple[Binding[Roles], Any]:
        roles, results = binding.payload, list[Any]()
        params = Cell.take_for_donation(roles.trained)
        others = [cell.peek() for cell in roles.others]
        inputs = params, roles.optimization.arrays, others, random_state, previous, arrays
        try:
            sizes = self._spare_sizes(step, roles, inputs)
            spare = self._workspace.lend(sizes, params[0]) if sizes else []
            if self._findings.checked_on_host:
                results.append(self._run_on_copies(step.run, spare, *inputs))
            else:
                # The call consumes the old weights. No bytecode runs between its return and
                # the storing of its result, so Ctrl-C cannot lose the new ones.
                results.extend(starmap(step.run, [(spare, *inputs)]))
            self._commit(binding, log, random_state, *results[0][1:])
            self._workspace.take_back(sizes, results[0][0])
        except KeyboardInterrupt:
            if results:
                self._commit(binding, log, random_state, *results[0][1:])
            raise
        return binding, self._log.pending[-1].outcome or results[0][-1]

    def _spare_sizes(self, step: Step, roles: Roles, inputs: tuple[Any, ...]) -> Sizes:
        if not roles.optimization.on_cpu or roles.optimization.spread:
            return ()
        shapes = tuple([getattr(array, "shape", ()) for array in inputs[-1]])
        if shapes not in step.sizes:
            step.sizes[shapes] = self._workspace.reserve(step.traced, *inputs)
        return step.sizes[shapes]

    def _commit(
        self,
        binding: Binding[Roles],
        log: StepLog,
        random_state: Any,
        params: list[jax.Array],
        state: list[jax.Array],
        status: jax.Array,
        result: Any,
    ) -> None:
        """Store a step's results. Doing it twice does no harm."""
        roles, outcome = binding.payload, Outcome.unsealed(result) if type(result) is dict else None
        Cell.commit(roles.trained, params)
        roles.optimization.arrays = state
        if not roles.optimization.on_cpu:
            status.copy_to_host_async()
        pending = (*log.pending, Pending(status, outcome, random_state))
        self._log = StepLog(log.steps, log.skipped, pending)
        if outcome is not None:
            self._stream.state = random_state
            self._stream.advance(outcome.manifest.draws)
            binding.write(outcome)

    def _run_on_copies(
        self, program: Callable[..., Any], spare: Any, params: Any, state: Any, *rest: Any
    ) -> Any:
        """Run a step without consuming the weights, and wait for its checks."""
        results = program(spare, copies(params), copies(state), *rest)
        try:
            if type(results[-1]) is dict:
                Outcome.unsealed(results[-1]).empty_inbox()
        except Exception as error:
            _name_step(error, self.steps + 1)
            raise
        return results

    def check(self) -> None:
        """Wait for the last step, and raise its error if it failed."""
        with LOCK:
            self._settle(keep=0)

    def _settle(self, keep: int) -> None:
        log = self._log = self._log.wait(self._failing, keep)
        if len(log.pending) > keep:
            self._fail(log.pending[0].error())

    def _fail(self, error: Exception) -> NoReturn:
        """Forget the first pending step, which failed, and those that it blocked."""
        self._stream.state = self._log.pending[0].random_state
        self._log = self._log._replace(pending=())
        raise _name_step(error, self._log.steps + 1)

    def _inspect(
        self, compiler: Compiler[Roles], batch: tuple[Any, ...], named: dict[str, Any], key: Any
    ) -> tuple[Any, Any]:
        """Run a program that changes nothing: the loss function's result, and what else it has."""
        layout, arrays, objects = self._packed(batch, named)
        with LOCK, sharding.entered(self._mesh):
            if recorder := RECORDER.get():
                derivatives: Derivatives = "none" if compiler is self._evaluator else "reverse"
                replay(recorder, compiler, layout, objects, key, arrays, derivatives)

            def attempt(program: Any, binding: Binding[Roles]) -> Any:
                roles = binding.payload
                values = ([cell.peek() for cell in c] for c in (roles.trained, roles.others))
                return program(*values, key, arrays)

            try:
                outcome, rest = compiler.run(layout, objects, attempt)
            except TypeError as error:
                argument_checks.blame_batch(error, self._loss_fn, batch, named)
                raise
            outcome.check()
            outcome.run_hooks()
            return compiler.binding.result(outcome), rest

    def gradients(self, *batch: Any, **named: Any) -> dict[str, Any]:
        """The gradients that a step on this batch would use, by name. Nothing changes.

        Each is an array, or a ``SelectedRows`` for a sparse table.
        """
        _, grads = self._inspect(self._differentiator, batch, named, self._stream.state)
        names = self._differentiator.binding.payload.optimization.cells
        return dict(zip(names, map(_unpadded, grads), strict=True))

    def evaluate(self, batches: Iterable[Any]) -> dict[str, float]:
        """The loss and the metrics in evaluation mode, as means over examples. Nothing changes."""
        means = Means()
        seeds = np.random.default_rng(np.asarray(self._stream.state))
        with evaluating(self._model):
            for batch in argument_checks.check_batches(batches):
                key = seeds.integers(2**31, size=3, dtype=np.uint32)
                result, _ = self._inspect(self._evaluator, as_arguments(batch), {}, key)
                loss, metrics = result if isinstance(result, tuple) else (result, {})
                means.add({"loss": loss, **metrics}, examples_in(batch))
        if not means.weight:
            raise ArgumentError("there were no batches to evaluate")
        return means.values()

    def fit(
        self,
        batches: Iterable[Any],
        epochs: int = 1,
        *,
        validation: Iterable[Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        progress: bool = True,
    ) -> dict[str, list[float]]:
        """Take a step on every batch, ``epochs`` times over, with a progress bar on stderr.

        A tuple or a list is spread over the loss function's arguments. The result has each
        epoch's mean ``"loss"`` and metrics, and the same for ``validation`` as ``"val_loss"``
        and so on.

        The trainer is saved to ``checkpoint`` after each epoch, every ``checkpoint_every`` steps
        and on Ctrl-C or an error. With ``resume``, the run goes on from that file if it exists,
        or else from where this trainer stopped, until ``epochs`` are done in all.
        """
        run = fit.Run(self, batches, epochs, validation, checkpoint, checkpoint_every)
        return run.start(resume, progress)

    def _snapshot(self) -> Snapshot:
        leaves = jax.tree.leaves_with_path(self._trainable.optimization().state)
        notes = {
            "steps": self._log.steps,
            "skipped": self._log.skipped,
            "random": np.asarray(self._stream.state).tolist(),
            "fit": self._progress.as_json(),
        }
        return Snapshot({label(path): leaf for path, leaf in leaves}, self._trainable.aside, notes)

    def _restore(self, saved: Snapshot) -> None:
        optimization, notes = self._trainable.optimization(), saved.notes
        state = jax.tree.unflatten(jax.tree.structure(optimization.outline), saved.arrays.values())
        self._log, self._stream.state, self._progress = (
            StepLog(notes["steps"], notes["skipped"]),
            np.array(notes["random"], np.uint32),
            fit.Position.from_json(notes["fit"]),
        )
        optimization.state, self._trainable.aside = state, saved.aside


def _unpadded(grad: jax.Array | SelectedRows) -> jax.Array | SelectedRows:
    if not isinstance(grad, SelectedRows):
        return grad
    used = int(np.sum(np.asarray(grad.rows) < grad.height))
    return SelectedRows(grad.rows[:used], grad.values[:used], grad.height)


def _name_step(error: Exception, number: int) -> Exception:
    message = error.args[0] if error.args else ""
    error.args = (f"{message} (in step {number}, which changed nothing)",)
    return error


def _run_hooks(outcome: Outcome, binding: Binding[Roles]) -> None:
    if all(report.is_check for report in outcome.reports):
        return
    steady = [watch for watch in binding.survey.watches if watch.holds()]
    outcome.run_hooks()
    if moved := next((watch for watch in steady if not watch.holds()), None):
        raise StateError(
            f"the loss reads {moved.path!r}, which a forward hook fills. Hooks run after the "
            "step, so the loss sees an earlier batch's values, with no gradient. Have forward "
            "return what the loss needs."
        )
