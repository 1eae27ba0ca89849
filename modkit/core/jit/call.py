"""A holder's compiled call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from modkit import kernels
from modkit.core.jit.compiler import Binding, Compiler, Outcome, pack_call
from modkit.core.jit.donation import Donation, refuse_donated, without_aliases
from modkit.core.jit.program import Program
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.jit.runners import Runner, Trace, WithPreparedWeights
from modkit.core.jit.trace_replay import replay
from modkit.core.module.base import Module
from modkit.core.state.arguments import ARRAY, Layout
from modkit.core.state.cells import refuse_abstract
from modkit.core.state.ownership import LOCK, is_eager
from modkit.core.state.random import SOURCE
from modkit.kernels.cpu.passes.weight_cache import Store
from modkit.tracing.recording import RECORDER


def _build(
    store: Store, donation: Donation, compiler: Compiler[None], layout: Layout | None
) -> Callable[..., Any]:
    def forward(values: list[jax.Array], random_state: jax.Array, arrays: Sequence[Any]) -> Any:
        with kernels.running_here():
            outcome = compiler.trace(compiler.binding, layout, values, random_state, arrays, "none")
        bare = outcome.manifest.layout is ARRAY and not outcome.has_effects()
        return outcome.arrays[0] if bare else outcome

    donated = donation.indices(layout)
    program = compiler.jit(forward, donated, runner=partial(_runner, store))
    if not donated:
        return program
    return lambda weights, random_state, arrays: program(
        weights, random_state, without_aliases(arrays, donated, weights)
    )


def _runner(store: Store, trace: Trace, args: Sequence[Any], donated: Sequence[int]) -> Runner:
    result = trace.structure.unflatten(trace.closed.out_avals)
    written = result.manifest.written if type(result) is Outcome else ()
    steady = set(range(len(args[0]))).difference(written) if jax.default_backend() == "cpu" else ()
    return WithPreparedWeights(store, steady, trace, args, donated)


def _call(program: Any, binding: Binding[None], random_state: Any, arrays: Sequence[Any]) -> Any:
    return program([cell._array for cell in binding.cells], random_state, arrays)


def _check_cells(binding: Binding[None]) -> None:
    refuse_abstract(binding.cells, binding.dependencies.paths)


class CompiledCall:
    """Runs ``function(module, *args)`` compiled, and writes buffers back."""

    def __init__(
        self, module: Module, function: Callable[..., Any], log: RecompileLog, donation: Donation
    ) -> None:
        self._module, self._function = module, function
        build = partial(_build, Store(Program), donation)
        self._compiler: Compiler[None] = Compiler(module, function, build, log, _check_cells)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call it compiled, or inline if a transform is running."""
        if is_eager():
            return self.dispatch(args, kwargs)
        return self._function(self._module, *args, **kwargs)

    def dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call it compiled. No transform may be running."""
        compiler, stream = self._compiler, SOURCE.get().stream
        layout, arrays, objects = pack_call(args, kwargs, compiler)
        with LOCK:
            try:
                if recorder := RECORDER.get():
                    replay(recorder, compiler, layout, objects, stream.state, arrays, "none")
                outcome = compiler.run(layout, objects, _call, stream.state, arrays)
            except (RuntimeError, ValueError):
                refuse_donated(arrays)
                raise
            if type(outcome) is not Outcome:
                return outcome
            binding = compiler.binding
            outcome.check()
            stream.advance(outcome.manifest.draws)
            binding.write(outcome)
        outcome.run_hooks()
        return binding.result(outcome)
