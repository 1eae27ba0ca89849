"""Shows a trace the layers of a compiled call, whose own program stays as it is.

Before the call, its function runs once more with every effect dropped: on the arrays themselves if
the trace wants times or values, and otherwise on their types.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from modkit import kernels
from modkit.core.jit.compiler import Compiler
from modkit.core.jit.variants import Retrace
from modkit.core.module.layer_events import recorded
from modkit.core.state.arguments import Layout, unpack
from modkit.tracing import Call, Event
from modkit.tracing.recording import Recorder, recording
from modkit.tracing.texts import arguments_text

_visit = jax.make_user_context(None)


@contextmanager
def every_call_seen(events: list[Event]) -> Iterator[dict[Call, Any]]:
    """Record a rehearsal on types, and give each call's layer. No earlier trace is reused."""
    layers: dict[Call, Any] = {}
    with _visit(object()), recording(Recorder((events.append,), nested=True, rehearsed=layers)):
        yield layers


@jax.tree_util.register_static
class _Outline:
    """A call's events. As the result of a jit, it is kept for as long as JAX keeps that trace."""

    def __init__(self, call: Call) -> None:
        self.call = call


def replay(
    recorder: Recorder,
    compiler: Compiler[Any],
    layout: Layout | None,
    objects: Sequence[Any],
    random_state: Any,
    arrays: Sequence[Any],
    derivatives: kernels.Derivatives,
) -> None:
    """Record the call that ``compiler`` is about to run. Use it under ``LOCK``."""
    args, kwargs = unpack(layout, arrays, objects) if layout else (arrays, {})
    run = _measure if recorder.time or recorder.finite else _outline
    call = compiler.run(
        layout,
        objects,
        lambda *_: run(recorder, compiler, layout, derivatives, random_state, arrays),
    )
    call.arguments = arguments_text(args, kwargs)
    recorder.add(call)


def _run_recorded(
    recorder: Recorder,
    compiler: Compiler[Any],
    layout: Layout | None,
    derivatives: kernels.Derivatives,
    values: Sequence[Any],
    random_state: Any,
    arrays: Sequence[Any],
) -> Call:
    def run() -> Any:
        outcome = compiler.trace(
            compiler.binding, layout, values, random_state, arrays, derivatives
        )
        if recorder.finite:
            outcome.check()
        return compiler.binding.result(outcome)

    call = Call("", compiler.log.name, f"compiled {compiler.log.name}", "")
    try:
        with kernels.running_here():
            recorded(replace(recorder, sinks=(), rehearsed={}), call, run, arrays)
    except Retrace:
        raise
    except Exception:
        pass  # The call shows it, and the compiled code is about to raise it.
    return call


def _measure(
    recorder: Recorder,
    compiler: Compiler[Any],
    layout: Layout | None,
    derivatives: kernels.Derivatives,
    random_state: Any,
    arrays: Sequence[Any],
) -> Call:
    values = [cell.value for cell in compiler.binding.cells]
    inputs = values, random_state, [jnp.asarray(array) for array in arrays]
    if recorder.time:  # the first run compiles each operation
        _run_recorded(recorder, compiler, layout, derivatives, *inputs)
    return _run_recorded(recorder, compiler, layout, derivatives, *inputs)


def _outline(
    recorder: Recorder,
    compiler: Compiler[Any],
    layout: Layout | None,
    derivatives: kernels.Derivatives,
    random_state: Any,
    arrays: Sequence[Any],
) -> Call:
    binding, key = compiler.binding, ("outline", layout)
    if key not in binding.variant.built:
        # JAX's caches keep the closure, which must not keep the model alive.
        binding.variant.built[key] = jax.jit(
            partial(_outlined, weakref.proxy(compiler), layout, derivatives)
        )
    program: Any = binding.variant.built[key]
    values = [cell.peek() for cell in binding.cells]
    known: Call = program.eval_shape(values, random_state, arrays).call
    return Call(
        "", known.kind, known.callee, "", known.result, known.error, children=known.children
    )


def _outlined(*how: Any) -> _Outline:
    with _visit(object()):
        return _Outline(_run_recorded(Recorder(()), *how))
