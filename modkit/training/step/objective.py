"""Traces a Trainer's loss function, alone or with its gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from modkit import kernels
from modkit.core.jit.compiler import Compiler, Outcome
from modkit.core.jit.variants import Retrace
from modkit.core.state.arguments import Layout, signature_of, unpack
from modkit.core.state.means import Mean, divisor, marking_divisors
from modkit.core.state.row_lookups import Lookups
from modkit.kernels.dispatching.attributes import autocast
from modkit.training import argument_checks
from modkit.training.dataflow import Dataflow
from modkit.training.metrics import Scores, examples_in
from modkit.training.optimizer import sparse_rows
from modkit.training.optimizer.trainable import Roles
from modkit.training.step import loss_scaling
from modkit.training.step.denominators import denominator
from modkit.types import SelectedRows

Arrays = Sequence[jax.Array]
Gradient = jax.Array | SelectedRows


def scored(loss_fn: Callable[..., Any], precision: str | None, /, *args: Any, **named: Any) -> Any:
    """Call the loss function. The result is the loss alone, or the fields of ``Scores``."""
    with autocast(precision), marking_divisors():
        result = loss_fn(*args, **named)
        paired = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        loss, metrics = result if paired else (result, {})
        loss = _value(loss, "the loss")
        argument_checks.check_scores(loss, metrics)
        values = {name: _value(metric, f"the metric {name!r}") for name, metric in metrics.items()}
    counts = {name: metric.count for name, metric in metrics.items() if isinstance(metric, Mean)}
    return (loss, values, counts) if values else loss


def _value(score: Any, what: str) -> Any:
    if not isinstance(score, Mean):
        return score
    argument_checks.check_mean(score, what)
    return jnp.asarray(score.total) / divisor(score.count)


@dataclasses.dataclass
class Findings:
    """What a Trainer's traces have found, for all its programs."""

    warned: set[str] = dataclasses.field(default_factory=set)
    depends_on_mode: bool = False
    """Whether a step draws or writes a buffer, as dropout and batch norms do only in training."""


class Inputs(NamedTuple):
    """The arrays that a loss is computed from."""

    params: Arrays
    others: Arrays
    """The values of ``Roles.others``, and then those of ``Roles.averages``."""
    random_state: jax.Array
    batch: Arrays


class Derivative(NamedTuple):
    """A traced loss with its gradients."""

    outcome: Outcome
    grads: list[Gradient]
    weight: jax.Array
    """The weight of the batch among others: its loss's denominator, or its number of examples."""
    scale: jax.Array | None
    """The loss scale that was used, and divided out of ``grads``. None without float16."""
    leaves_xla: bool


class Objective:
    """The loss function of one program, as it is traced."""

    def __init__(
        self, compiler: Compiler[Roles], layout: Layout | None, findings: Findings
    ) -> None:
        self.compiler, self._layout, self.findings = compiler, layout, findings
        self._plans: dict[Hashable, sparse_rows.Plan] = {}

    def run(
        self, inputs: Inputs, derivatives: kernels.Derivatives, lookups: Lookups | None = None
    ) -> tuple[jax.Array, Outcome]:
        """The loss, and all else that the call did."""
        binding = self.compiler.binding
        roles = binding.payload
        cells = [*roles.trained, *roles.others, *roles.averages]
        given = dict(zip(cells, [*inputs.params, *inputs.others], strict=True))
        values = [given[cell] for cell in binding.cells]
        with kernels.running_here():
            outcome = self.compiler.trace(
                binding,
                self._layout,
                values,
                inputs.random_state,
                list(map(jnp.asarray, inputs.batch)),  # they are NumPy's under disable_jit
                derivatives,
                lookups,
            )
        return Scores.of(binding.result(outcome)).loss, outcome

    def measure(self, inputs: Inputs) -> tuple[Outcome, jax.Array]:
        """The call's outcome, and the weight of the batch."""
        function = jax.jit(lambda inputs: self.run(inputs, "none"))
        flow = _dataflow(function, inputs)
        return function(inputs)[1], self._weight(flow, inputs, inputs.batch)

    def differentiate(self, inputs: Inputs, scale: jax.Array) -> Derivative:
        """The gradients, computed at this loss scale if they pass through float16."""
        # The call reuses this trace, so the loss function runs once.
        function = jax.jit(lambda scale, inputs: self._gradients(scale, inputs))
        flow = _dataflow(function, scale, inputs)
        scales = flow is not None and loss_scaling.is_needed(flow, flow.arguments[0])
        _, outcome, grads = function(scale if scales else jnp.ones_like(scale), inputs)
        if scales:
            grads = [map_values(lambda g: kernels.widened(g) / scale, grad) for grad in grads]
        weight = self._weight(flow, (scale, inputs), inputs.batch)
        leaves_xla = flow is None or flow.leaves_xla()
        return Derivative(outcome, grads, weight, scale if scales else None, leaves_xla)

    def _weight(self, flow: Dataflow | None, arguments: Any, batch: Arrays) -> jax.Array:
        leaves = jax.tree.leaves(arguments)
        count = None if flow is None else denominator(flow, flow.results[0], leaves)
        if count is not None:
            return count
        if self._layout:
            args, named = unpack(self._layout, batch, self.compiler.binding.objects)
            batch = (*args, *named.values())
        return jnp.asarray(examples_in(batch), np.float32)

    def _gradients(
        self, scale: jax.Array, inputs: Inputs
    ) -> tuple[jax.Array, Outcome, list[Gradient]]:
        optimization = self.compiler.binding.payload.optimization
        cells, key = optimization.cells, signature_of(inputs.batch)
        named, plan = dict(zip(cells, inputs.params, strict=True)), self._plans.get(key, {})

        def loss(dense: dict[str, Any], probes: dict[str, Any]) -> tuple[jax.Array, Any]:
            lookups = Lookups({cells[name]: probe for name, probe in probes.items()})
            now = inputs._replace(params=list((named | dense).values()))
            value, outcome = self.run(now, "reverse", lookups)
            argument_checks.check_differentiable(value)
            if key not in self._plans:  # only a trace tells how many rows are looked up
                self._plans[key] = sparse_rows.plan(optimization, lookups, self.findings.warned)
                if self._plans[key]:
                    self.compiler.log.abandon()
                    raise Retrace
            ids = {name: lookups.ids[cells[name]] for name in probes}
            return kernels.widened(value) * scale, (value, outcome, ids)

        dense = {name: param for name, param in named.items() if name not in plan}
        probes = sparse_rows.probes(plan, cells)
        (grads, by_row), (value, outcome, ids) = jax.grad(loss, (0, 1), has_aux=True)(dense, probes)
        grads |= sparse_rows.gradients(ids, by_row, cells)
        return value, outcome, [map_values(uphill, grads[name]) for name in cells]


def _dataflow(function: Any, *arguments: Any) -> Dataflow | None:
    """A jitted function's operations, or None if it branches on values under ``disable_jit``."""
    try:
        return Dataflow(function.trace(*arguments).jaxpr)
    except jax.errors.JAXTypeError:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return None
        raise


def uphill(gradient: jax.Array) -> jax.Array:
    """JAX's gradient of a complex parameter is the conjugate of the way uphill."""
    return gradient.conj() if jnp.iscomplexobj(gradient) else gradient


def map_values(function: Callable[[jax.Array], jax.Array], gradient: Gradient) -> Gradient:
    """Apply ``function`` to a dense gradient, or to the values of a sparse one."""
    if isinstance(gradient, SelectedRows):
        return dataclasses.replace(gradient, values=function(gradient.values))
    return function(gradient)


def build_gradients(objective: Objective) -> Callable[..., Any]:
    """A program that gives the outcome, the gradients, and whether they overflowed float16."""

    def gradients(state: Arrays, scale: jax.Array, variant: object, *fields: Any) -> Any:
        inputs = Inputs(*fields)
        optimization = objective.compiler.binding.payload.optimization
        params = optimization.gradient_point(inputs.params, state)
        outcome, grads, _, used, _ = objective.differentiate(inputs._replace(params=params), scale)
        overflowed = None
        if used is not None:
            finite = jnp.stack([jnp.isfinite(part).all() for part in jax.tree.leaves(grads)])
            overflowed = ~finite.all() & jnp.isfinite(outcome.arrays[0])
        return outcome, (grads, overflowed)

    return objective.compiler.jit(gradients)


def build_evaluation(objective: Objective) -> Callable[..., Any]:
    """A program that gives the outcome, and the weight of the batch."""

    def evaluate(variant: object, *fields: Any) -> Any:
        return objective.measure(Inputs(*fields))

    return objective.compiler.jit(evaluate)
