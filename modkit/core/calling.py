"""A holder's compiled call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from modkit import kernels
from modkit.core.compiling import Compiler, Outcome, Retrace, pack_call
from modkit.core.levels import LOCK, outside
from modkit.core.module import Module
from modkit.core.packing import ARRAY, Layout
from modkit.core.preparing import Prepared, Store
from modkit.core.randomness import SOURCE
from modkit.core.recompiles import RecompileLog
from modkit.core.replaying import replay
from modkit.tracing.recording import RECORDER


def _build(store: Store, compiler: Compiler[None], layout: Layout | None) -> Callable[..., Any]:
    def forward(values: list[jax.Array], random_state: jax.Array, arrays: Sequence[Any]) -> Any:
        with kernels.running_here():
            outcome = compiler.trace(layout, values, random_state, arrays, "none")
        bare = outcome.manifest.layout is ARRAY and not outcome.has_effects()
        return outcome.arrays[0] if bare else outcome

    return Prepared(forward, store) if jax.default_backend() == "cpu" else kernels.jit(forward)


class CompiledCall:
    """Runs ``function(module, *args)`` compiled, and writes buffers back."""

    def __init__(self, module: Module, function: Callable[..., Any], log: RecompileLog) -> None:
        self._module, self._function = module, function
        build = partial(_build, Store())
        self._compiler: Compiler[None] = Compiler(module, function, build, log, lambda _: None)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call it compiled, or inline if a transform is running."""
        if outside():
            return self.dispatch(args, kwargs)
        return self._function(self._module, *args, **kwargs)

    def dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layout, arrays, objects = pack_call(args, kwargs, self._compiler)
        compiler, stream = self._compiler, SOURCE.get().stream
        with LOCK:
            if recorder := RECORDER.get():
                replay(recorder, compiler, layout, objects, stream.state, arrays, "none")
            while True:
                program = compiler.program(layout, objects)
                binding = compiler.binding
                try:
                    outcome = program([cell._array for cell in binding.cells], stream.state, arrays)
                    break
                except Retrace:
                    continue
            if type(outcome) is not Outcome:
                return outcome
            outcome.check()
            stream.advance(outcome.manifest.draws)
            binding.write(outcome)
        outcome.run_hooks()
        return binding.result(outcome)
