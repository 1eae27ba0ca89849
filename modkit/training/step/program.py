"""The compiled training step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit import kernels
from modkit.core.graph.recording import unrecorded_if_built_in
from modkit.core.jit.compiler import Outcome
from modkit.core.jit.variants import Retrace
from modkit.core.state.arguments import ARRAY
from modkit.core.state.cells import Cell
from modkit.core.state.row_lookups import Lookups
from modkit.errors import ArgumentError
from modkit.training import finite_check
from modkit.training.optimizer import accumulation, bounds, sparse_rows
from modkit.training.optimizer.protocols import Loss, Named
from modkit.training.optimizer.state import OptimizerState
from modkit.training.optimizer.update import Proposal
from modkit.training.sharding import is_spread
from modkit.training.status import UNBOUNDED, Status, Tally, worst
from modkit.training.step import loss_scaling
from modkit.training.step.objective import Arrays, Derivative, Inputs, Objective, uphill

_Advanced = tuple[Named, Arrays, jax.Array, jax.Array, Tally]
"""The new weights and state, whether the step updates, whether its batch counts, and the tally."""


class Step:
    """A compiled step. It changes nothing if the one before it ended in ``failing`` or worse.

    If its ``program`` donates the old weights, nothing may stop it halfway. So a call that donates
    raises ``Retrace`` once the trace shows that the step ``can_raise``.
    """

    def __init__(self, objective: Objective, failing: Status) -> None:
        tracer = self._tracer = _StepTracer(objective, failing)
        self.program = objective.compiler.jit(tracer.step, (0, 1, 2), scratch=True)
        self.program.before_donating = tracer.retrace_if_it_can_raise

    @property
    def can_raise(self) -> bool:
        """Whether a trace has found Python code that runs with the step: a callback or a hook."""
        return self._tracer.can_raise


class _StepTracer:
    def __init__(self, objective: Objective, failing: Status) -> None:
        self._objective, self._failing = objective, np.float32(failing)
        self.can_raise = False

    def retrace_if_it_can_raise(self) -> None:
        if self.can_raise:
            raise Retrace

    def step(
        self,
        params: Arrays,
        state: Arrays,
        averages: Arrays,
        others: Arrays,
        random_state: jax.Array,
        packed: jax.Array,
        variant: object,
        batch: Arrays,
    ) -> Any:
        optimization = self._objective.compiler.binding.payload.optimization
        point = optimization.gradient_point(params, state)
        inputs = Inputs(point, [*others, *averages], random_state, batch)
        derivative = self._objective.differentiate(inputs, Tally(*packed).loss_scale)
        with unrecorded_if_built_in(optimization.optimizer):
            return self._finish(derivative, inputs, params, state, averages, packed)

    def _finish(
        self,
        derivative: Derivative,
        inputs: Inputs,
        params: Arrays,
        state: Arrays,
        averages: Arrays,
        packed: jax.Array,
    ) -> Any:
        """The part of a step that follows the backward pass."""
        objective, tally, point = self._objective, Tally(*packed), inputs.params
        binding = objective.compiler.binding
        roles, optimization = binding.payload, binding.payload.optimization
        outcome, manifest = derivative.outcome, derivative.outcome.manifest

        cells = (binding.cells[index] for index in manifest.written)
        written = dict(zip(cells, outcome.written, strict=True))
        objective.findings.depends_on_mode = bool(written or manifest.draws)
        before = dict(
            zip(
                [*roles.trained, *roles.others, *roles.averages],
                [*params, *inputs.others],
                strict=True,
            )
        )
        buffer_terms = [
            finite_check.terms(None, finite_check.spoiled(before[cell], new))
            for cell, new in written.items()
            if jnp.issubdtype(cell.dtype, jnp.inexact)
        ]
        start = {}  # the update applies to what the loss left in a weight
        for (name, cell), old, seen in zip(optimization.cells.items(), params, point, strict=True):
            new = written.pop(cell, None)
            start[name] = old if new is None else new if seen is old else old + (new - seen)
        if any(start[name] is not old for name, old in zip(start, params, strict=True)):
            tally = tally.unbounded()

        edited = {n: start[n] for n, old in zip(start, params, strict=True) if start[n] is not old}

        def advance(rows: Named, weights: Named, state: Arrays, tally: Tally) -> _Advanced:
            first = weights | edited
            if optimization.accumulate == 1:
                made = self._update(derivative, inputs, first, state, tally, buffer_terms)
            else:
                made = self._accumulate(derivative, rows, first, state, tally, buffer_terms)
            proposal, moves, tally = made
            self.can_raise |= proposal.twice.leaves_xla
            counts = (tally.status == Status.OK.value) & (derivative.weight != 0)
            unmoved = weights | {n: jax.lax.select(counts, edited[n], weights[n]) for n in edited}
            return *proposal.apply(moves, unmoved), moves, counts, tally

        grads = dict(zip(start, derivative.grads, strict=True))
        weights = dict(zip(start, params, strict=True))
        with objective.compiler.reading(before | dict(zip(roles.trained, params, strict=True))):
            advanced = _on_rows(advance, optimization, grads, weights, state, tally)
        moved, state, moves, counts, tally = advanced
        params = [moved[name] for name in optimization.cells]

        chosen = optimization.select(counts, [*written.values()], [before[c] for c in written])
        kept = {cell: _like(cell, array) for cell, array in zip(written, chosen, strict=True)}
        averages = [kept.pop(cell, old) for cell, old in zip(roles.averages, averages, strict=True)]
        if roles.average is not None:
            now = before | kept | dict(zip(roles.trained, params, strict=True))
            followed = roles.average.updated(moves, averages, now)
            averages = list(map(_like, roles.averages, followed))

        hooked = not all(report.is_check for report in outcome.reports)
        self.can_raise |= derivative.leaves_xla or hooked
        if derivative.scale is not None:
            tally = loss_scaling.adjusted(tally, tally.status)
        skipped = (tally.status > Status.OK.value) & (tally.status < self._failing)
        tally = tally._replace(weight=derivative.weight, skipped=tally.skipped + skipped)
        unchanged = Tally(*packed)._replace(status=tally.status).packed()
        packed = jnp.where(tally.status < self._failing, tally.packed(), unchanged)
        indices = [index for index in manifest.written if binding.cells[index] in kept]
        return params, state, averages, packed, _result(outcome, indices, kept)

    def _update(
        self,
        derivative: Derivative,
        inputs: Inputs,
        start: Named,
        state: Arrays,
        tally: Tally,
        buffer_terms: list[jax.Array],
    ) -> tuple[Proposal, jax.Array, Tally]:
        """The update for this batch, whether to make it, and the tally with the step's status."""
        optimization = self._objective.compiler.binding.payload.optimization
        grads = dict(zip(start, derivative.grads, strict=True))
        loss = self._loss(derivative.outcome.arrays[0], inputs, derivative.scale)
        proposal = sparse_rows.propose(optimization, start, grads, state, loss, {})
        verdict, after = _checked(optimization, proposal, grads, tally, buffer_terms)
        status = self._status(derivative, verdict, tally)
        moves = (status == Status.OK.value) & (derivative.weight != 0)
        return (
            proposal,
            moves,
            tally._replace(
                status=status,
                gradient_norm=verdict.gradient_norm,
                weight_bound=jnp.where(moves, after.weights, tally.weight_bound),
                moment_bound=jnp.where(moves, after.moments, tally.moment_bound),
            ),
        )

    def _accumulate(
        self,
        derivative: Derivative,
        rows: Named,
        start: Named,
        state: Arrays,
        tally: Tally,
        buffer_terms: list[jax.Array],
    ) -> tuple[Proposal, jax.Array, Tally]:
        """``_update`` for a Trainer that gathers the gradients of several batches.

        Of a table that is in ``rows``, only those rows are read and written.
        """
        optimization = self._objective.compiler.binding.payload.optimization
        grads, join = dict(zip(start, derivative.grads, strict=True)), optimization.joins_checks
        whole = accumulation.Gathered.of(optimization.unstack(state), tally)
        old = whole.on_rows(rows)
        tables = sparse_rows.tables_in(grads)
        grads |= {name: accumulation.renumbered(tables[name], own) for name, own in rows.items()}
        added = old.plus(grads, derivative.outcome.arrays[0], derivative.weight)
        gradient_terms = list(map(finite_check.terms, added.gradients().values()))
        verdict = finite_check.verdict([*gradient_terms, *buffer_terms], join)
        status = self._status(derivative, verdict, tally)
        # A batch that is skipped adds nothing, but keeps its turn.
        now = accumulation.select(status == Status.OK.value, added, old)._replace(
            batches=old.batches + 1
        )
        full = now.batches >= optimization.accumulate
        due = full & (now.weight != 0) & (status < self._failing)

        loss = Loss(now.mean_loss(), _needs_one_batch, _needs_one_batch, _needs_one_batch)
        touched = {name: now.touched[name] for name in tables}
        means: dict[str, Any] = now.gradients()
        for name, own in rows.items():
            means[name] = accumulation.by_rows(
                means[name], touched.pop(name), own, len(start[name])
            )
        proposal = sparse_rows.propose(optimization, start, means, state, loss, touched)
        bad = optimization.either(
            due,
            lambda: finite_check.verdict(proposal.terms(*proposal.twice.again()), join).bad_update,
            lambda: jnp.zeros((), bool),
        )
        status = jnp.where(bad, np.float32(Status.NONFINITE_UPDATE), status)
        now = accumulation.select(full, jax.tree.map(jnp.zeros_like, now), now)
        now = accumulation.select(status < self._failing, now, old).put_into(whole, rows)

        def apply(moves: jax.Array, unmoved: Named) -> tuple[Named, list[jax.Array]]:
            moved, arrays = proposal.apply(moves, unmoved)
            return moved, optimization.stack(now.stored_in(optimization.unstack(arrays)))

        tally = now.counted_in(tally)._replace(status=status, gradient_norm=verdict.gradient_norm)
        return proposal._replace(apply=apply), due & ~bad, tally

    def _status(
        self, derivative: Derivative, verdict: finite_check.Verdict, before: Tally
    ) -> jax.Array:
        outcome, scale = derivative.outcome, derivative.scale
        can_shrink = scale is not None and scale > loss_scaling.LEAST_SCALE
        checks = [report.arrays[0].all() for report in outcome.reports if report.is_check]
        return worst(
            (verdict.bad_update & (derivative.weight != 0), Status.NONFINITE_UPDATE),
            (verdict.bad_gradient, Status.NONFINITE_GRADIENT),
            (verdict.bad_gradient & can_shrink, Status.OVERFLOW),
            (~jnp.isfinite(outcome.arrays[0]), Status.NONFINITE_LOSS),
            *((~passed, Status.FAILED_CHECK) for passed in checks),
            (before.status >= self._failing, Status.BLOCKED),
        )

    def _loss(self, value: jax.Array, inputs: Inputs, scale: jax.Array | None) -> Loss:
        cells = self._objective.compiler.binding.payload.optimization.cells

        def loss_at(derivatives: kernels.Derivatives) -> Callable[[Named], jax.Array]:
            def at(trial: Named) -> jax.Array:
                cast = [trial[name].astype(cell.dtype) for name, cell in cells.items()]
                return self._objective.run(inputs._replace(params=cast), derivatives, Lookups())[0]

            return at

        def gradient_at(trial: Named) -> Named:
            factor = 1.0 if scale is None else scale
            grads = jax.grad(lambda trial: loss_at("reverse")(trial) * factor)(trial)
            return {name: uphill(grad) / factor for name, grad in grads.items()}

        return Loss(value, loss_at("reverse"), loss_at("any"), gradient_at)


def _on_rows(
    advance: Callable[[Named, Named, Arrays, Tally], _Advanced],
    optimization: OptimizerState,
    grads: dict[str, Any],
    weights: Named,
    state: Arrays,
    tally: Tally,
) -> _Advanced:
    """Call ``advance`` with the rows in use of large tables that accumulate, if those are few.

    Otherwise that call is blocked, and a second one takes the whole tables. The second is in a
    loop of at most one pass, because XLA would copy the tables into and out of a branch.
    """
    limits = accumulation.row_limits(optimization, grads)
    if not limits:
        return advance({}, weights, state, tally)
    rows, fits = accumulation.rows_in_use(optimization.unstack(state).touched, grads, limits)
    status = jnp.where(fits, tally.status, np.float32(Status.BLOCKED))
    by_rows = advance(rows, weights, state, tally._replace(status=status))

    def whole(carry: tuple[jax.Array, _Advanced]) -> tuple[jax.Array, _Advanced]:
        moved, arrays, *_ = carry[1]
        return jnp.ones((), bool), advance({}, {n: moved[n] for n in weights}, arrays, tally)

    return jax.lax.while_loop(lambda carry: ~carry[0], whole, (fits, by_rows))[1]


def _checked(
    optimization: OptimizerState,
    proposal: Proposal,
    grads: dict[str, Any],
    tally: Tally,
    buffer_terms: list[jax.Array],
) -> tuple[finite_check.Verdict, bounds.Bounds]:
    """The finite check of an update and the buffers, and the bounds if the update is made."""
    join = optimization.joins_checks
    if optimization.keeps_bounds and not sparse_rows.tables_in(grads):
        with suppress(NotImplementedError):
            known = bounds.Bounds(tally.weight_bound, tally.moment_bound)
            total, after = bounds.check(proposal.twice, grads, known)
            return finite_check.verdict([total, *buffer_terms], join), after
    terms = proposal.terms(*proposal.twice.first())
    return finite_check.verdict([*terms, *buffer_terms], join), bounds.Bounds(UNBOUNDED, UNBOUNDED)


def _needs_one_batch(trial: Named) -> Any:
    raise ArgumentError(
        "this optimizer runs the loss again, as a line search, SAM and Sophia do, so it cannot be "
        "used with accumulate: the earlier batches are gone by then"
    )


def _like(cell: Cell, array: jax.Array) -> jax.Array:
    """Keep a cell's new value sharded as the old one is."""
    if is_spread(cell.peek()):
        array = jax.lax.with_sharding_constraint(array, cell.peek().sharding)
    return array


def _result(outcome: Outcome, indices: list[int], buffers: dict[Cell, jax.Array]) -> Any:
    """The loss alone if there is nothing else, or the outcome with only these writes."""
    manifest = dataclasses.replace(outcome.manifest, written=indices)
    outcome = dataclasses.replace(outcome, written=list(buffers.values()), manifest=manifest)
    bare = manifest.layout is ARRAY and not outcome.has_effects()
    return outcome.arrays[0] if bare else outcome.sealed()
