"""Lets ``mk.trace`` see the layers inside a compiled call, whose own program stays as it is.

Before the call, its function runs once more with every effect dropped: on the arrays themselves if
``mk.trace`` wants times or values, and otherwise on their types.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
    again = _Replay(weakref.proxy(compiler), layout, derivatives)
    run = partial(again.measure, recorder) if recorder.time or recorder.finite else again.outline
    call = compiler.run(layout, objects, lambda *_: run(random_state, arrays))
    call.arguments = arguments_text(args, kwargs)
    recorder.add(call)


@dataclass(frozen=True, eq=False)
class _Replay:
    compiler: Compiler[Any]
    """A weak proxy, since JAX's caches keep this object and must not keep the model alive."""
    layout: Layout | None
    derivatives: kernels.Derivatives

    def measure(self, recorder: Recorder, random_state: Any, arrays: Sequence[Any]) -> Call:
        """Record the call on the arrays themselves."""
        values = [cell.value for cell in self.compiler.binding.cells]
        inputs = values, random_state, [jnp.asarray(array) for array in arrays]
        if recorder.time:  # the first run compiles each operation
            self._record(recorder, *inputs)
        return self._record(recorder, *inputs)

    def outline(self, random_state: Any, arrays: Sequence[Any]) -> Call:
        """Record the call on the arrays' types, or reuse the record from an earlier such call."""

        def outlined(*inputs: Any) -> _Outline:
            with _visit(object()):
                return _Outline(self._record(Recorder(()), *inputs))

        binding, key = self.compiler.binding, ("outline", self.layout)
        if key not in binding.variant.built:
            binding.variant.built[key] = jax.jit(outlined)
        program: Any = binding.variant.built[key]
        values = [cell.peek() for cell in binding.cells]
        known: Call = program.eval_shape(values, random_state, arrays).call
        return Call(
            "", known.kind, known.callee, "", known.result, known.error, children=known.children
        )

    def _record(
        self, recorder: Recorder, values: Sequence[Any], random_state: Any, arrays: Sequence[Any]
    ) -> Call:
        compiler = self.compiler

        def run() -> Any:
            outcome = compiler.trace(
                compiler.binding, self.layout, values, random_state, arrays, self.derivatives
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
