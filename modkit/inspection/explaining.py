"""``explain``: the kernel that each of a model's operations gets, and why no other."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from modkit import kernels
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.module.layer_events import floats_in, scope_of
from modkit.core.state import call_stack
from modkit.core.transforms.grad import grad
from modkit.inspection.keywords import for_forward
from modkit.inspection.programs import Program, program_of, scopes_of
from modkit.inspection.tables import Cells, Table
from modkit.kernels.dispatching.registry import engine_of
from modkit.kernels.dispatching.request import Request
from modkit.tracing import Call, Kernel


@dataclass(frozen=True)
class Choice:
    """One operation of one layer."""

    layer: str
    """The layer as errors name it: ``blocks.0.conv (Conv2d)``."""
    explanation: kernels.Explanation
    """The descriptor, the chosen implementation and each refusal."""
    hint: str | None = None
    """For an operation of the backward pass, the implementation of the forward one."""


class Choices(Table):
    """What :func:`~modkit.explain` returns: a table for ``print``, ``rich.print`` or a notebook."""

    _headings = ("Layer", "Operation", "Chosen", "Refusals")

    def __init__(self, rows: Iterable[Choice]) -> None:
        self.rows = list(rows)
        """The forward pass in order, then the backward pass."""

    def _body(self) -> Sequence[Cells]:
        lines: list[Cells] = []
        for row in self.rows:
            answers = row.explanation
            refusals = [f"{name}: {why}" for name, why in answers.refusals.items() if why] or [""]
            chosen = (answers.chosen or "none") + (f" (forward: {row.hint})" if row.hint else "")
            operation = f"{type(answers.op).__name__} -> {answers.op.out_type}"
            lines.append((row.layer, operation, chosen, refusals[0]))
            lines += [("", "", "", refusal) for refusal in refusals[1:]]
        return lines


def explain(
    model: Module | ModuleHolder[Module],
    /,
    *inputs: Any,
    engine: str | None = None,
    training: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    **named: Any,
) -> Choices:
    """A table of the operations in ``model(*inputs, **named)``, each with its choice of kernel.

    The choices are those of a holder's call, or with ``training`` those of a Trainer's step, whose
    backward operations follow. ``engine`` is ``"cpu"``, ``"gpu"``, ``"tpu"`` or ``"other"``, and
    need not be present. Nothing is computed, and the model's mode stays as it is. ``kwargs`` are
    more keywords for ``forward``, such as one named ``training``.
    """
    name, module = engine_of(engine), module_of(model)
    named = for_forward(module, inputs, named, kwargs, engine=engine, training=training or None)
    program = program_of(module, inputs, named, _gradients if training else operator.call)
    forward = list(_forward(program.root))
    requested = [*forward, *_backward(program, {(call, op) for call, op, _ in forward})]
    return Choices(_choice(call, op, request, name) for call, op, request in requested)


def _gradients(module: Module, /, *args: Any, **kwargs: Any) -> list[jax.Array]:
    def total(twin: Module) -> jax.Array:
        with call_stack.calling(twin):
            outputs = floats_in(twin(*args, **kwargs))
        return sum((output.real.sum().astype(jnp.float32) for output in outputs), jnp.zeros(()))

    return jax.tree.leaves(grad(total)(module))


def _forward(call: Call) -> Iterator[tuple[Call, kernels.Operation, Request]]:
    for event in call.children:
        if isinstance(event, Call):
            yield from _forward(event)
        elif isinstance(event, Kernel):
            yield call, cast(kernels.Operation, event.operation), cast(Request, event.request)


def _backward(
    program: Program, forward: set[tuple[Call, kernels.Operation]]
) -> Iterator[tuple[Call, kernels.Operation, Request]]:
    """The backward pass's operations, which JAX derived from ``forward`` as primitives."""
    calls = {scope_of(call): call for call in program.layers}

    def search(jaxpr: Any, outer: Call) -> Iterator[tuple[Call, kernels.Operation, Request]]:
        for equation in jaxpr.eqns:
            call = [outer, *(calls[s] for s in scopes_of(equation) if s in calls)][-1]
            request = equation.params.get("request")
            if isinstance(request, Request) and (call, request.forward) in forward:
                yield call, equation.params["op"], request
            for inner in jaxprs_in_params(equation.params):
                yield from search(inner, call)

    return search(program.jaxpr, program.root)


def _choice(call: Call, op: kernels.Operation, request: Request, engine: str) -> Choice:
    forward = request.forward
    hint = replace(request, forward=None).choose(forward, engine) if forward else None
    with ExitStack() as blocks:
        for forced in reversed(request.forced):  # forward itself may have forced one
            blocks.enter_context(kernels.forcing(*forced))
        explanation = kernels.explain(op, request.attrs, engine, hint)
    return Choice(call.name, explanation, hint.name if hint else None)
