"""``Trainer``: a model, an optimizer and a loss, compiled into one step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike

from modkit.checkpoints.contents import Snapshot
from modkit.checkpoints.failed_steps import TRAINERS
from modkit.checkpoints.selection import Only
from modkit.core.holder import module_of
from modkit.core.jit.compiler import Binding, Compiler, Outcome, pack_call
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.jit.trace_replay import replay
from modkit.core.module.base import evaluating
from modkit.core.module.hooks import refusing_reads
from modkit.core.state.arguments import Layout
from modkit.core.state.cells import copies
from modkit.core.state.means import Mean
from modkit.core.state.ownership import LOCK, is_eager
from modkit.core.state.random import split_stream
from modkit.errors import ArgumentError, StateError
from modkit.kernels import Derivatives
from modkit.kernels.dispatching.attributes import precision_of
from modkit.tracing.recording import RECORDER
from modkit.training import argument_checks, fit, sharding
from modkit.training.hooks import Hooks
from modkit.training.metrics import Means, Scores, StepResult, as_arguments, examples_in
from modkit.training.optimizer.hyperparameters import Hyperparameters
from modkit.training.optimizer.protocols import taking_extras
from modkit.training.optimizer.sparse_rows import unpadded
from modkit.training.optimizer.trainable import Roles, TrainableSet
from modkit.training.progress import Progress
from modkit.training.sharding import Model
from modkit.training.status import Status, Tally
from modkit.training.step.loss_scaling import LEAST_SCALE
from modkit.training.step.objective import (
    Findings,
    Inputs,
    Objective,
    build_evaluation,
    build_gradients,
    scored,
)
from modkit.training.step.program import Step
from modkit.training.step.runner import Runner

Metrics = Mapping[str, Any]


class Trainer(Generic[Model]):
    """Trains ``model`` in place to lower ``loss_fn(model, *batch)``.

    A step that fails changes nothing. Its error comes from that ``step`` or a later one, or from
    ``check``, ``fit`` or ``mk.save``.

    Args:
        model: a module or a holder.
        optimizer: an Optax optimizer. It sees a flat dict of the trainable parameters, by name.
        loss_fn: returns one float or an ``mk.Mean``, alone or with a dict of metrics.
        mesh: batches are split over its first axis.
        accumulate: this many calls of ``step`` make one update, that of the joined batch.
        precision: ``"bfloat16"`` or ``"float16"`` runs the loss under ``mk.autocast``. Gradients
            that pass through float16 get dynamic loss scaling.
        ema: the decay, from 0 to 1, of a moving average of the weights, kept as ``ema_model``.
        on_nonfinite: with ``"skip"``, a step whose loss, gradient or update is not finite is
            counted in ``skipped``, and raises nothing.
    """

    def __init__(
        self,
        model: Model,
        optimizer: optax.GradientTransformation | optax.MultiSteps,
        loss_fn: Callable[..., jax.Array | Mean | tuple[jax.Array | Mean, Metrics]],
        mesh: Mesh | None = None,
        *,
        accumulate: int = 1,
        precision: DTypeLike | None = None,
        ema: float | None = None,
        on_nonfinite: Literal["raise", "skip"] = "raise",
    ) -> None:
        module_of(model)
        argument_checks.check_optimizer(optimizer)
        argument_checks.check_loss_fn(loss_fn)
        argument_checks.check_options(accumulate, ema, on_nonfinite)
        dtype = None if precision is None else precision_of(precision)
        self._model, self._loss_fn, stream = model, loss_fn, split_stream()
        self._split = None
        if mesh is not None:
            mesh = sharding.automatic(mesh)
            self._split = sharding.BatchSplitter(mesh)
            stream.state = sharding.from_first_process(stream.state, mesh)
        self._mesh = mesh
        self._trainable = TrainableSet(model, taking_extras(optimizer), mesh, accumulate, ema)
        failing = Status.FAILED_CHECK if on_nonfinite == "skip" else Status.NONFINITE_UPDATE
        self._runner, self._progress = Runner(stream, failing), Progress()
        findings = self._findings = Findings()
        function = partial(scored, loss_fn, dtype)

        def compiler(name: str, build: Callable[..., Any]) -> Compiler[Roles]:
            def program(compiler: Compiler[Roles], layout: Layout | None) -> Any:
                return build(Objective(compiler, layout, findings))

            log = RecompileLog(f"Trainer.{name}", loss_fn)
            also = [("", loss_fn), ("optimizer", optimizer)]
            return Compiler(model, function, program, log, self._trainable, also)

        self._stepper = compiler("step", partial(Step, failing=failing))
        self._differentiator = compiler("gradients", build_gradients)
        self._evaluator = compiler("evaluate", build_evaluation)
        TRAINERS.add(self)

    if not TYPE_CHECKING:  # mypy would let any attribute be set

        def __setattr__(self, name, value):
            # A subclass may have attributes of its own.
            if type(self) is Trainer and not name.startswith("_") and not hasattr(Trainer, name):
                raise AttributeError(
                    f"a Trainer would ignore the attribute {name!r}: its settings are given when "
                    "it is built. To change a rate, build the optimizer with "
                    "optax.inject_hyperparams and set trainer.hyperparameters['learning_rate']."
                )
            object.__setattr__(self, name, value)

    @property
    def model(self) -> Model:
        """The module or the holder that is trained."""
        return self._model

    @property
    def ema_model(self) -> Model:
        """The model in evaluation mode with the moving average of its weights, and its buffers."""
        with LOCK:
            average = self._trainable.average()
        if average is None:
            raise StateError("this Trainer keeps no moving average: build it with ema=0.999")
        model: Model = average.model
        return model

    @property
    def _results(self) -> Runner:
        """The runner, for reading what the steps so far have given."""
        if not is_eager():
            raise StateError(
                "a Trainer's counts and results change with every step, but compiled code would "
                "keep the ones that it saw first. Pass the value in the batch, as a float."
            )
        return self._runner

    @property
    def steps(self) -> int:
        """How many steps have been taken, skipped ones included and failed ones not."""
        return self._results.steps

    @property
    def skipped(self) -> int:
        """How many steps were skipped, for ``on_nonfinite="skip"`` or a float16 overflow."""
        return int(self._results.tally.skipped)

    @property
    def metrics(self) -> Metrics:
        """What the loss function returned beside the loss in the last step, even if that failed."""
        last = self._last_step
        return {} if last is None else Scores.of(last.result).metrics

    @property
    def gradient_norm(self) -> float:
        """The global norm of the last step's gradients, before any clipping. It waits for the step.

        Under ``accumulate``, the gradients are the mean of the batches gathered so far.
        """
        return float(self._results.tally.gradient_norm)

    @property
    def optimizer_state(self) -> Any:
        """A copy of the Optax state after the last step."""
        with LOCK, sharding.entered(self._mesh):
            leaves, structure = jax.tree.flatten(self._trainable.optimization().state.optimizer)
            return jax.tree.unflatten(structure, copies(leaves))

    @property
    def hyperparameters(self) -> Hyperparameters:
        """What ``optax.inject_hyperparams`` exposes, by name. Setting an item compiles nothing."""
        return Hyperparameters(self._trainable.optimization)

    def step(self, *batch: Any, **named: Any) -> jax.Array:
        """Update the model on one batch and return the loss, without waiting for the device."""
        runner = self._runner
        with LOCK, sharding.entered(self._mesh):
            try:
                layout, arrays, objects = self._packed(batch, named)
                if recorder := RECORDER.get():
                    key = runner.stream.state
                    replay(recorder, self._stepper, layout, objects, key, arrays, "reverse")
                loss = self._stepper.run(layout, objects, runner.attempt, arrays)
            except Exception as error:
                runner.check()  # an earlier step's failure comes first
                argument_checks.blame_batch(error, self._loss_fn, batch, named)
                raise
            runner.keep_up()
        return loss

    def _packed(
        self, batch: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Layout | None, Sequence[Any], Sequence[Any]]:
        if not is_eager():
            raise StateError("a Trainer is compiled already: call it outside of any transform")
        layout, arrays, objects = pack_call(batch, named, self._stepper, trace_floats=True)
        return layout, self._split(arrays) if self._split else arrays, objects

    def check(self) -> None:
        """Wait for every step so far, and raise the error of the first that failed."""
        with LOCK:
            self._runner.check()

    def _inspect(
        self,
        compiler: Compiler[Roles],
        batch: tuple[Any, ...],
        named: dict[str, Any],
        key: Any,
        run: Callable[[Any, Roles, Inputs], tuple[Outcome, Any]],
    ) -> tuple[Scores, Any]:
        """Run a program that changes nothing. Return the loss's scores, and the other results."""
        layout, arrays, objects = self._packed(batch, named)

        def attempt(program: Any, binding: Binding[Roles]) -> tuple[Scores, Any]:
            roles = binding.payload
            params = [cell.peek() for cell in roles.trained]
            others = [cell.peek() for cell in (*roles.others, *roles.averages)]
            outcome, rest = run(program, roles, Inputs(params, others, key, arrays))
            outcome.check()
            if outcome.reports:
                with refusing_reads(binding.dependencies.watches):
                    outcome.run_hooks()
            return Scores.of(binding.result(outcome)), rest

        with LOCK, sharding.entered(self._mesh):
            try:
                if recorder := RECORDER.get():
                    kind: Derivatives = "none" if compiler is self._evaluator else "reverse"
                    replay(recorder, compiler, layout, objects, key, arrays, kind)
                return compiler.run(layout, objects, attempt)
            except TypeError as error:
                argument_checks.blame_batch(error, self._loss_fn, batch, named)
                raise

    def gradients(self, *batch: Any, **named: Any) -> dict[str, Any]:
        """The gradients that a step on this batch would use, by name. Nothing changes.

        Each is an array, or a ``SelectedRows`` for a sparse table. With float16 they are computed
        at the highest loss scale that does not overflow, and given unscaled, in float32.
        """

        def run(program: Any, roles: Roles, inputs: Inputs) -> tuple[Outcome, Any]:
            roles.optimization.follow_writes()
            scale, state = np.float32(self._runner.tally.loss_scale), roles.optimization.arrays
            while True:
                outcome, (grads, overflowed) = program(state, scale, roles.variant, *inputs)
                if not overflowed or scale <= LEAST_SCALE:
                    return outcome, zip(roles.optimization.cells, grads, strict=True)
                outcome.empty_inbox()
                scale = np.float32(scale / 2)

        _, grads = self._inspect(self._differentiator, batch, named, self._runner.stream.state, run)
        return {name: unpadded(grad) for name, grad in grads}

    def evaluate(self, batches: Iterable[Any]) -> dict[str, float]:
        """The means of the loss and the metrics, in evaluation mode. Nothing changes.

        Other threads go on seeing the model in its own mode.
        """

        def run(program: Any, roles: Roles, inputs: Inputs) -> Any:
            return program(roles.variant, *inputs)

        means = None
        seeds = np.random.default_rng(np.asarray(self._runner.stream.state))
        with evaluating(self._model):
            for batch in argument_checks.check_batches(batches):
                key = seeds.integers(2**31, size=3, dtype=np.uint32)
                arguments = as_arguments(batch, self._loss_fn)
                scores, weight = self._inspect(self._evaluator, arguments, {}, key, run)
                means = (means or Means()).plus_batch(scores, weight, examples_in(batch))
        if means is None:
            raise ArgumentError("there were no batches to evaluate")
        return means.values()

    def fit(
        self,
        batches: Iterable[Any],
        epochs: int = 1,
        *,
        validation: Iterable[Any] | None = None,
        validate_every: int | None = None,
        callbacks: Iterable[Hooks] = (),
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        checkpoint_only: Only = None,
        resume: bool = False,
        progress: bool = True,
    ) -> dict[str, list[float]]:
        """Take a step on every batch, ``epochs`` times over.

        The result has each epoch's mean ``"loss"`` and metrics, and those of each validation as
        ``"val_loss"`` and so on.

        Args:
            batches: an iterable. A tuple or a list in it is unpacked into the loss's arguments,
                except that a loss of ``(model, batch)`` gets a named tuple whole.
            epochs: how many passes to make; with ``resume``, how many in all.
            validation: batches to ``evaluate`` after each epoch.
            validate_every: validates after this many steps instead.
            callbacks: ``mk.callbacks.Callback`` objects.
            checkpoint: a file to save the Trainer to, after each epoch and on Ctrl-C or an error.
            checkpoint_every: also saves after this many steps.
            checkpoint_only: saves a part of the model, as ``only`` does in ``mk.save``.
            resume: goes on from the checkpoint if it exists, or from where this Trainer stopped.
            progress: shows a progress bar on stderr.
        """
        options = fit.Options(
            epochs,
            validation,
            validate_every,
            callbacks,
            checkpoint,
            checkpoint_every,
            checkpoint_only,
            resume,
            progress,
        )
        return fit.fit(self, self._progress, batches, options)

    # The rest is what fit and checkpoints ask of a Trainer.

    @property
    def _last_step(self) -> StepResult | None:
        return self._results.log.last

    @property
    def _lag(self) -> int:
        with LOCK:
            return Runner.lag(self._trainable.optimization())

    @property
    def _depends_on_mode(self) -> bool:
        return self._findings.depends_on_mode

    def _snapshot(self) -> Snapshot:
        with sharding.entered(self._mesh):
            arrays, aside, notes = self._trainable.snapshot()
        notes |= {
            "steps": self.steps,
            **self._runner.tally.as_json(),
            "random": np.asarray(self._runner.stream.state).tolist(),
            "fit": self._progress.as_json(),
        }
        return Snapshot(arrays, aside, notes)

    def _check_restorable(self) -> None:
        if self._progress.running:
            raise StateError(
                "a Trainer cannot be loaded while its fit is running, since the batches would not "
                "go back with it. Load only the weights, into trainer.model; or call run.stop(), "
                "load once fit has returned, and go on with fit(..., resume=True)."
            )
        self.check()

    def _restore(self, saved: Snapshot) -> None:
        with sharding.entered(self._mesh):
            self._trainable.restore(*saved)
        self._runner.restart(saved.notes["steps"], Tally.from_json(saved.notes))
        self._runner.stream.state = np.array(saved.notes["random"], np.uint32)
        self._progress.restore(saved.notes["fit"])
