"""A holder's compiled call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from modkit import kernels
from modkit.core.jit.compiler import Binding, Compiler, Outcome, pack_call
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.jit.trace_replay import replay
from modkit.core.module.base import Module
from modkit.core.state.arguments import ARRAY, Layout
from modkit.core.state.cells import refuse_abstract
from modkit.core.state.ownership import LOCK, is_eager
from modkit.core.state.random import SOURCE
from modkit.kernels.cpu.passes.weight_cache import Prepared, Store
from modkit.tracing.recording import RECORDER


def _build(store: Store, compiler: Compiler[None], layout: Layout | None) -> Callable[..., Any]:
    def forward(values: list[jax.Array], random_state: jax.Array, arrays: Sequence[Any]) -> Any:
        with kernels.running_here():
            outcome = compiler.trace(compiler.binding, layout, values, random_state, arrays, "none")
        bare = outcome.manifest.layout is ARRAY and not outcome.has_effects()
        return outcome.arrays[0] if bare else outcome

    on_cpu = jax.default_backend() == "cpu"
    return Prepared(forward, store, _written) if on_cpu else kernels.jit(forward)


def _written(result: Any) -> Sequence[int]:
    return result.manifest.written if isinstance(result, Outcome) else ()


def _call(program: Any, binding: Binding[None], random_state: Any, arrays: Sequence[Any]) -> Any:
    return program([cell._array for cell in binding.cells], random_state, arrays)


def _check_cells(binding: Binding[None]) -> None:
    refuse_abstract(binding.cells, binding.survey.paths)


class CompiledCall:
    """Runs ``function(module, *args)`` compiled, and writes buffers back."""

    def __init__(self, module: Module, function: Callable[..., Any], log: RecompileLog) -> None:
        self._module, self._function = module, function
        build = partial(_build, Store())
        self._compiler: Compiler[None] = Compiler(module, function, build, log, _check_cells)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call it compiled, or inline if a transform is running."""
        if is_eager():
            return self.dispatch(args, kwargs)
        return self._function(self._module, *args, **kwargs)

    def dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layout, arrays, objects = pack_call(args, kwargs, self._compiler)
        compiler, stream = self._compiler, SOURCE.get().stream
        with LOCK:
            if recorder := RECORDER.get():
                replay(recorder, compiler, layout, objects, stream.state, arrays, "none")
            outcome = compiler.run(layout, objects, _call, stream.state, arrays)
            binding = compiler.binding
            if type(outcome) is not Outcome:
                return outcome
            outcome.check()
            stream.advance(outcome.manifest.draws)
            binding.write(outcome)
        outcome.run_hooks()
        return binding.result(outcome)
