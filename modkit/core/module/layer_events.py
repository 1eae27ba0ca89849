"""Records a layer's call for ``mk.trace``, and names it for JAX's profiler."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.graph.recording import unrecorded_if_built_in
from modkit.core.state import call_stack
from modkit.core.state.arguments import Packer
from modkit.core.state.host_reports import Report, send
from modkit.core.state.overrides import OVERRIDES
from modkit.core.state.ownership import is_staging
from modkit.tracing import Call, text
from modkit.tracing.recording import RECORDER, Recorder
from modkit.tracing.texts import arguments_text, printable


def run_layer(
    layer: object, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call the ``forward`` of the innermost layer, under a transform or a trace."""
    recorder, kind = RECORDER.get(), type(layer).__name__
    with call_stack.located(layer) as path:
        scope = printable(path or kind)
        if recorder is None:
            callees = forward, args, kwargs, OVERRIDES.get()
            with jax.named_scope(scope), unrecorded_if_built_in(*callees):
                return forward(*args, **kwargs)
        call = Call(path, kind, text(layer), arguments_text(args, kwargs))
        if recorder.rehearsed is not None:
            recorder.rehearsed[call], scope = layer, scope_of(call)
        with jax.named_scope(scope):
            return recorded(recorder, call, partial(forward, *args, **kwargs), (args, kwargs))


def scope_of(call: Call) -> str:
    """The ``jax.named_scope`` that marks this call's equations in a jaxpr."""
    return f"call{id(call)}"


def recorded(recorder: Recorder, call: Call, run: Callable[[], Any], arguments: object) -> Any:
    """Return ``run()``, and record its result, time and finiteness in ``call``."""
    timed = recorder.time and not is_staging()
    if timed:
        _wait(arguments)
    with recorder.inside(call):
        call.start = perf_counter()
        result = run()
        if timed:
            _wait(result)
            call.seconds = perf_counter() - call.start
        call.result = text(result)
        if recorder.finite:
            # As a check it leaves a remat or a scan without changing how either is compiled.
            verdicts = _all_finite(floats_in(result)), _all_finite(floats_in(arguments))
            send(Report(verdicts, partial(_mark, call), is_check=True))
    return result


def _arrays_in(value: object) -> list[Any]:
    """The JAX arrays and NumPy float arrays in a value. It may also hold others, such as dates."""
    packer = Packer(is_leaf=lambda node: hasattr(type(node), "__array__"))
    packer.pack(value)
    return [
        array
        for array in packer.arrays
        if isinstance(array, jax.Array)
        or (type(array) is np.ndarray and jnp.issubdtype(array.dtype, jnp.inexact))
    ]


def _wait(value: object) -> None:
    jax.block_until_ready([a for a in _arrays_in(value) if not isinstance(a, jax.core.Tracer)])


def floats_in(value: object) -> list[jax.Array]:
    """The arrays in a value that hold real or complex numbers."""
    return [array for array in _arrays_in(value) if jnp.issubdtype(array.dtype, jnp.inexact)]


@jax.jit
def _all_finite(arrays: list[jax.Array]) -> jax.Array:
    return jnp.array([jnp.isfinite(array).all() for array in arrays], bool).all()


def _mark(call: Call, result_is_finite: Any, arguments_are_finite: Any) -> None:
    failed = ~np.asarray(result_is_finite)  # with an axis for each vmap or scan
    if failed.any():
        call.nonfinite = True
        call.nonfinite_arguments = not np.asarray(arguments_are_finite)[failed].flat[0]
