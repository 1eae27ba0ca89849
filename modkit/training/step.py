"""The compiled programs of a Trainer."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit import kernels
from modkit.core.jit.compiler import Compiler, Outcome, Retrace
from modkit.core.state.arguments import ARRAY, Layout, signature_of
from modkit.core.state.row_lookups import Lookups
from modkit.kernels.cpu.passes import scratch
from modkit.training import argument_checks
from modkit.training.optimizer import sparse_rows
from modkit.training.optimizer.trainable import Roles
from modkit.training.optimizer.update import Loss, Named
from modkit.training.pending_steps import Status
from modkit.training.sharding import is_spread
from modkit.types import SelectedRows

Arrays = Sequence[jax.Array]

_SMALL = 2**15


@dataclasses.dataclass
class Findings:
    """What a Trainer's traces have found, for all its programs."""

    warned: set[str] = dataclasses.field(default_factory=set)
    checked_on_host: bool = False
    """Whether a step has a check under a bare transform, which the device cannot act on."""
    depends_on_mode: bool = False
    """Whether a step draws or writes a buffer, as dropout and batch norms do only in training."""


class Objective:
    """The loss function of one program, as it is traced."""

    def __init__(
        self, compiler: Compiler[Roles], layout: Layout | None, findings: Findings
    ) -> None:
        self.compiler, self._layout, self.findings = compiler, layout, findings
        self._plans: dict[Hashable, sparse_rows.Plan] = {}

    def run(
        self,
        params: Arrays,
        others: Arrays,
        random_state: jax.Array,
        batch: Arrays,
        lookups: Lookups | None = None,
    ) -> tuple[jax.Array, Outcome]:
        binding = self.compiler.binding
        roles = binding.payload
        given = dict(zip([*roles.trained, *roles.others], [*params, *others], strict=True))
        values = [given[cell] for cell in binding.cells]
        with kernels.running_here():
            outcome = self.compiler.trace(
                binding,
                self._layout,
                values,
                random_state,
                batch,
                "reverse" if lookups else "none",
                lookups,
            )
        return argument_checks.loss_of(binding.result(outcome)), outcome

    def differentiate(
        self, params: Arrays, others: Arrays, random_state: jax.Array, batch: Arrays
    ) -> tuple[Outcome, list[jax.Array | SelectedRows]]:
        optimization = self.compiler.binding.payload.optimization
        cells, key = optimization.cells, signature_of(batch)
        named, plan = dict(zip(cells, params, strict=True)), self._plans.get(key, {})

        def loss(dense: dict[str, Any], probes: dict[str, Any]) -> tuple[jax.Array, Any]:
            lookups = Lookups({cells[name]: probe for name, probe in probes.items()})
            now = list((named | dense).values())
            value, outcome = self.run(now, others, random_state, batch, lookups)
            argument_checks.check_differentiable(value)
            if key not in self._plans:  # only a trace tells how many rows are looked up
                self._plans[key] = sparse_rows.plan(optimization, lookups, self.findings.warned)
                if self._plans[key]:
                    self.compiler.log.abandon()
                    raise Retrace
            return value, (outcome, {name: lookups.ids[cells[name]] for name in probes})

        dense = {name: param for name, param in named.items() if name not in plan}
        probes = {
            name: [jnp.zeros((*shape, cells[name].shape[1]), cells[name].dtype) for shape in shapes]
            for name, shapes in plan.items()
        }
        (grads, by_row), (outcome, ids) = jax.grad(loss, (0, 1), has_aux=True)(dense, probes)
        # JAX's gradient of a complex parameter is the conjugate of the way uphill.
        grads = {name: g.conj() if jnp.iscomplexobj(g) else g for name, g in grads.items()}
        for name, parts in by_row.items():
            height, width = cells[name].shape
            rows = jnp.concatenate([part.ravel() for part in ids[name]])
            values = jnp.concatenate([part.reshape(-1, width) for part in parts])
            grads[name] = SelectedRows.summed(rows, values, height)
        return outcome, [grads[name] for name in cells]


def build_gradients(objective: Objective) -> Callable[..., Any]:
    return kernels.jit(lambda *arrays: objective.differentiate(*arrays))


def build_evaluation(objective: Objective) -> Callable[..., Any]:
    return kernels.jit(lambda *arrays: (objective.run(*arrays)[1], None))


def all_finite(arrays: Arrays) -> jax.Array:
    """Whether every element is finite.

    ``x - x`` is 0 if ``x`` is finite and NaN if not, and a sum of floats is the only reduction for
    which XLA has a fast CPU kernel. Starting one costs more than a pass over a small array, so
    small arrays of one shape share one.
    """
    alike = defaultdict(list)
    for index, array in enumerate(arrays):
        alike[array.shape if array.size <= _SMALL else index].append(array - array)
    return reduce(jnp.add, (reduce(jnp.add, group).sum() for group in alike.values())) == 0


def _status(outcome: Outcome, grads: Sequence[Any], blocked: jax.Array) -> jax.Array:
    slopes = [grad.values if isinstance(grad, SelectedRows) else grad for grad in grads]
    checks = [report.arrays[0].all() for report in outcome.reports if report.is_check]
    status = jnp.asarray(Status.OK, np.int32)
    for fine, otherwise in (
        (all_finite(slopes), Status.NONFINITE_GRADIENT),
        (jnp.isfinite(outcome.arrays[0]), Status.NONFINITE_LOSS),
        *((passed, Status.FAILED_CHECK) for passed in checks),
        (~blocked, Status.BLOCKED),
    ):
        status = jnp.where(fine, status, np.int32(otherwise))
    return status


class Step:
    """A compiled step, which takes spare arrays first and gives them back first."""

    def __init__(self, objective: Objective, failing: Status) -> None:
        traced = self.traced = jax.jit(_step_function(objective, failing))
        self.sizes: dict[Hashable, scratch.Sizes] = {}
        """Those of the spare arrays, by the shapes of the batch."""

        def step(spare: Arrays, *inputs: Any) -> Any:
            params, *rest = traced(*inputs)
            return scratch.overwritten(spare, params[-1]), params, *rest

        self.run = kernels.jit(step, donate_argnums=(0, 1, 2))


def _step_function(objective: Objective, failing: Status) -> Callable[..., Any]:
    """A step that does nothing if the one before it ended in ``failing`` or worse."""

    def step(
        params: Arrays,
        state: Arrays,
        others: Arrays,
        random_state: jax.Array,
        previous: jax.Array,
        batch: Arrays,
    ) -> Any:
        outcome, grads = objective.differentiate(params, others, random_state, batch)
        binding, manifest = objective.compiler.binding, outcome.manifest
        roles = binding.payload
        if manifest.inbox is not None and not objective.findings.checked_on_host:
            objective.findings.checked_on_host = True
            objective.compiler.log.abandon()
            raise Retrace
        status = _status(outcome, grads, blocked=previous >= np.int32(failing))
        ok = status == np.int32(Status.OK)

        cells = (binding.cells[index] for index in manifest.written)
        written = dict(zip(cells, outcome.written, strict=True))
        objective.findings.depends_on_mode = bool(written or manifest.draws)
        argument_checks.warn_of_drift(objective.compiler.module, written, objective.findings.warned)
        start = [written.pop(cell, old) for cell, old in zip(roles.trained, params, strict=True)]

        def loss_at(trial: Named) -> jax.Array:
            cast = [trial[name].astype(c.dtype) for name, c in roles.optimization.cells.items()]
            return objective.run(cast, others, random_state, batch, Lookups())[0]

        loss = Loss(outcome.arrays[0], loss_at)
        params, state = roles.optimization.update(ok, loss, params, start, grads, state)

        before, outcome.written = dict(zip(roles.others, others, strict=True)), []
        for cell, new in written.items():
            kept = jax.lax.select(ok, new, before[cell])
            if is_spread(cell.peek()):
                kept = jax.lax.with_sharding_constraint(kept, cell.peek().sharding)
            outcome.written.append(kept)
        buffers = [index for index in manifest.written if binding.cells[index] in written]
        outcome.manifest = dataclasses.replace(manifest, written=buffers)
        bare = manifest.layout is ARRAY and not outcome.has_effects()
        return params, state, status, outcome.arrays[0] if bare else outcome.sealed()

    return step
