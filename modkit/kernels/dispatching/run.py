"""Runs an operation with the implementation chosen for the platform that it is compiled for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, overload

import jax
from jax import Array, lax
from jax.extend.backend import backends

from modkit.devices import DeviceContext, device
from modkit.kernels.dispatching import primitive, registry
from modkit.kernels.dispatching.attributes import current_attributes
from modkit.kernels.dispatching.meshes import is_typed_by_mesh, on_mesh
from modkit.kernels.dispatching.operation import Operation, PrimitiveOperation
from modkit.kernels.dispatching.registry import ENGINES
from modkit.kernels.dispatching.request import Request
from modkit.kernels.dispatching.xla_options import jit
from modkit.trace_level import TOP, level
from modkit.tracing import Kernel
from modkit.tracing.recording import RECORDER, recording

# Part of every jit's cache key, so code traced for this machine is never exported for another.
_local = jax.make_user_context(False)


@contextmanager
def running_here() -> Iterator[None]:
    """Declares that the code traced in the block will run on this process's own devices."""
    with _local(True):
        yield


@overload
def dispatch(op: PrimitiveOperation, *operands: Array) -> Array: ...
@overload
def dispatch(op: Operation, *operands: Any) -> Any: ...
def dispatch(op: Operation, *operands: Any) -> Any:
    """Computes ``op`` on ``operands``. The result has the shape ``op.out_shape``."""
    attrs, eager = current_attributes(), level() == TOP
    if eager or isinstance(op, PrimitiveOperation):
        training = not eager and attrs.derivatives == "reverse"
        attrs = replace(attrs, derivatives="none", training=training)
    request = Request(attrs, registry.currently_forced())
    # A refusal is raised now, while the layer that asked is still on the stack.
    if forced := registry.forced_for(op, request.forced):
        request.choose(op, forced.engine_name or "other")
    recorder = RECORDER.get()
    # Outside of every call, traced code is a backward pass or an implementation being lowered.
    if recorder is None or not (eager or recorder.nested):
        return _run(op, request, eager, operands)
    engine = (forced and forced.engine_name) or registry.engine_of(_device_of(operands))
    chosen = registry.REFERENCE if _is_left_to_jax(op, request, operands) else None
    recorder.add(Kernel(op, (chosen or request.choose(op, engine)).name, engine, request))
    with recording(None):
        return _run(op, request, eager, operands)


def _device_of(operands: tuple[Any, ...]) -> DeviceContext | None:
    known = (a for a in jax.tree.leaves(operands) if not isinstance(a, jax.core.Tracer))
    arrays = (array for array in known if isinstance(array, Array))
    return next((device(next(iter(array.devices()))) for array in arrays), None)


def _is_left_to_jax(op: Operation, request: Request, operands: tuple[Any, ...]) -> bool:
    """Whether the reference runs, because implementations do not track a mesh in types."""
    free = not isinstance(op, PrimitiveOperation) and not registry.forced_for(op, request.forced)
    return free and any(map(is_typed_by_mesh, jax.tree.leaves(operands)))


def _run(op: Operation, request: Request, eager: bool, operands: tuple[Any, ...]) -> Any:
    if isinstance(op, PrimitiveOperation):
        return on_mesh(partial(primitive.bind, request, op), op, operands)
    return _compiled(op, request, eager)(*operands)


@lru_cache(maxsize=1024)
def _compiled(op: Operation, request: Request, eager: bool) -> Callable[..., Any]:
    """One function for each operation, so that JAX traces and differentiates like layers once."""

    def kernel(*operands: Any) -> Any:
        return _trace_choices(request, op, eager or _local.value, operands)

    kernel.__name__ = type(op).__name__
    return jit(kernel) if eager else jax.jit(kernel)


def _trace_choices(request: Request, op: Operation, local: bool, operands: tuple[Any, ...]) -> Any:
    """For an operation that JAX differentiates through its implementation."""
    forced = registry.forced_for(op, request.forced)
    if forced and forced.engine_name:
        engines = [forced.engine_name]
    elif _is_left_to_jax(op, request, operands):
        return request.run(registry.REFERENCE, op, *operands)
    else:
        engines = _engines_here() if local else list(ENGINES)
    choices = {engine: request.choose(op, engine) for engine in engines}
    branches = {chosen: partial(request.run, chosen, op) for chosen in choices.values()}
    if len(branches) == 1 and not (forced and forced.engine_name):
        return branches[choices[engines[0]]](*operands)
    by_platform = {
        platform: branches[chosen]
        for engine, chosen in choices.items()
        for platform in ENGINES[engine] or ["default"]
    }
    return lax.platform_dependent(*operands, **by_platform)


def _engines_here() -> list[str]:
    names = {platform: engine for engine, platforms in ENGINES.items() for platform in platforms}
    return [names.get(platform, "other") for platform in backends()]
