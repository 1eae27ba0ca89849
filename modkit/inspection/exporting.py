"""``export``: a model as serialised StableHLO, which runs wherever JAX does, without modkit."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit import kernels
from modkit.checkpoints import paths
from modkit.checkpoints.replacing import replacing
from modkit.core.abstract import size_tests
from modkit.core.abstract.call import AbstractCall, trace_abstractly
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.objects import fields
from modkit.core.state import call_stack
from modkit.core.state.arguments import packed
from modkit.core.state.ownership import level
from modkit.core.state.random import Stream
from modkit.core.state.scope import TransformBoundary
from modkit.errors import ArgumentError, ArgumentTypeError, StateError
from modkit.inspection.keywords import for_forward
from modkit.tracing import text
from modkit.tracing.recording import recording
from modkit.types import DenseTensor, TensorType, type_of
from modkit.types.elements import is_key_dtype
from modkit.types.tensor_type import is_symbolic

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_NO_BATCH = (
    "mk.export takes the first axis of an array for the batch. If it is not, pass an mk.TensorType "
    "in the array's place, with a name for each axis that may vary."
)


def export(
    model: Module | ModuleHolder[Module],
    /,
    *inputs: Any,
    path: str | os.PathLike[str] | None = None,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
    kwargs: Mapping[str, Any] | None = None,
    **named: Any,
) -> bytes:
    """Serialise ``model(*inputs, **named)`` with its weights, and write it to ``path`` if given.

    ``jax.export.deserialize(data).call(*arrays)`` runs it. The first axis of the first array takes
    any size, as does that of every array that matches it; a ``TensorType`` names its free axes
    itself. Other arguments are fixed, and the exported function does not take them. A model that
    draws random numbers, writes buffers, or tests a free size for equality or truth is refused.
    ``kwargs`` are more keywords for ``forward``, such as one named ``path``.
    """
    if isinstance(platforms, str) or not platforms or not set(platforms) <= set(_PLATFORMS):
        raise ArgumentError(f"takes platforms out of {_PLATFORMS}, got {platforms!r}", op="export")
    module, target = module_of(model), None if path is None else paths.local(path)
    named, signature = for_forward(module, inputs, named, kwargs, path=path), _Signature(module)
    # jax.export refuses cuDNN's calls, which a later release may not understand.
    with recording(None), kernels.forcing("reference", kernels.Attention):
        (inputs, named), example = _with_batch_axis((inputs, named))
        try:
            call = trace_abstractly(module, inputs, named, signature.learn, example=example)
        except (TypeError, ValueError) as error:
            if inputs and isinstance(inputs[-1], str | os.PathLike):
                error.add_note(f"If {text(inputs[-1])} is the file to write, pass it as path=.")
            elif "batch" in str(error):
                error.add_note(_NO_BATCH)
            raise
        _refuse_effects(module, call)
        signature.check_free_sizes(module, call, example)
        # On the host, a weight is tied to no device of this process.
        weights = {cell: _on_host(cell.value) for cell in call.cells}

        def forward(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = signature.original(args, kwargs)
            values = jax.tree.map(jnp.asarray, list(weights.values()))
            boundary, given = (
                TransformBoundary.from_top("none"),
                dict(zip(weights, values, strict=True)),
            )
            with call_stack.calling(module), boundary.scope(given, stream=Stream(None, level())):
                return _built_in(module(*args, **kwargs), _as_output)

        forward.__name__ = type(module).__name__
        args, keywords = jax.tree.map(call.inputs.__getitem__, signature.positions)
        exported = jax.export.export(jax.jit(forward), platforms=platforms)(*args, **keywords)
    data = bytes(exported.serialize())
    if target is not None:
        with replacing(target) as draft:
            draft.write_bytes(data)
    return data


class _Signature:
    """Translates between the arguments of ``forward`` and those of the exported function."""

    positions: tuple[tuple[Any, ...], dict[str, Any]]
    """The exported arguments, with each array's index among the original ones."""
    _rebuild: Callable[[Sequence[Any]], Any]

    def __init__(self, module: Module) -> None:
        self._packages = {
            k.__module__.partition(".")[0] for m in module.modules() for k in type(m).__mro__
        }
        self._records: dict[object, size_tests.Record] = {}
        """What the user's code did in the first trace of each scope of named axes."""

    def learn(self, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        arrays, self._rebuild = packed((args, kwargs))
        index = {id(array): position for position, array in enumerate(arrays)}
        taken = (
            tuple(arg for arg in args if packed(arg)[0]),
            {name: arg for name, arg in kwargs.items() if packed(arg)[0]},
        )
        self.positions = jax.tree.map(lambda a: index[id(a)], _built_in(taken, lambda _: None))
        record = size_tests.Record(self._packages)
        result = _watched(record, module, *args, **kwargs)
        self._records.setdefault(_scope_of(arrays), record)
        return result

    def check_free_sizes(
        self, module: Module, call: AbstractCall, example: Mapping[str, int]
    ) -> None:
        """Raise if the traced call would be wrong for some size of a free axis."""
        record = self._records[_scope_of(call.inputs)]

        def agrees_at(sizes: Mapping[str, int]) -> bool | None:
            def fixed(array: Any) -> jax.ShapeDtypeStruct:
                shape = [int(size_tests.evaluate(size, sizes)) for size in array.shape]
                return jax.ShapeDtypeStruct(shape, array.dtype, weak_type=array.weak_type)

            again = size_tests.Record(self._packages)
            args, kwargs = self._rebuild(list(map(fixed, call.inputs)))
            try:
                found = trace_abstractly(module, args, kwargs, partial(_watched, again)).outcome
            except Exception:
                return None
            # A size that is returned is an array only while it is free.
            wanted = [fixed(array).shape for array in call.outcome.arrays if array.shape]
            same = wanted == [array.shape for array in found.arrays if array.shape]
            return same and record.agrees_with(again)

        names = {
            name
            for array in call.inputs
            for size in array.shape
            for name in size_tests.axes_in(size)
        }
        size_tests.check(record, sorted(names), call.assumed, example, agrees_at)

    def original(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = zip(jax.tree.leaves(self.positions), jax.tree.leaves((args, kwargs)), strict=True)
        return self._rebuild([array for _, array in sorted(given, key=lambda pair: pair[0])])


def _watched(record: size_tests.Record, module: Module, /, *args: Any, **kwargs: Any) -> Any:
    with record.watching():
        return module(*args, **kwargs)


def _scope_of(arrays: Sequence[Any]) -> object:
    return next((size.scope for array in arrays for size in array.shape if is_symbolic(size)), None)


def _with_batch_axis(arguments: Any) -> tuple[Any, dict[str, int]]:
    """The arguments with a type for each batched array, and the size that their batch has."""

    def tensor_type(value: object) -> object:
        return value if isinstance(value, TensorType) else type_of(value)

    for leaf in jax.tree.leaves(arguments, lambda v: isinstance(tensor_type(v), TensorType)):
        if isinstance(found := tensor_type(leaf), TensorType) and found.kind is not DenseTensor:
            raise ArgumentTypeError(f"takes dense arrays of numbers, got {found}", op="export")
    arrays, rebuild = packed(arguments)
    batch = next((array.shape[:1] for array in arrays if array.ndim), None)
    freed = [
        TensorType(a.dtype, ("batch", *a.shape[1:])) if a.shape[:1] == batch else a for a in arrays
    ]
    return rebuild(freed), {"batch": batch[0]} if batch else {}


def _refuse_effects(module: Module, call: AbstractCall) -> None:
    manifest = call.outcome.manifest
    faults = ["its random numbers would be the same on every call"] if manifest.draws else []
    if manifest.written:
        name = call_stack.path_to(call.cells[manifest.written[0]], module) or "a buffer"
        faults.append(f"what it writes to {name} would be lost")
    if faults:
        cure = "Return the new state from forward, and pass a key for `with mk.rng(key):`."
        if any(layer.training for layer in module.modules()):
            cure = "Call .eval() first, or export it under `with mk.evaluating(model):`."
        raise StateError(
            f"{type(module).__name__} cannot be exported: {', and '.join(faults)}. {cure}"
        )


def _on_host(array: jax.Array) -> Any:
    return array if is_key_dtype(array.dtype) else np.asarray(array)  # NumPy cannot hold a key


def _built_in(value: Any, other: Callable[[Any], Any]) -> Any:
    """The value in tuples, lists and dicts alone, which a reader knows without modkit."""
    if isinstance(value, jax.Array) or value is None:
        return value
    if isinstance(value, list | tuple):
        parts = [_built_in(part, other) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, Mapping):
        return {key: _built_in(part, other) for key, part in value.items()}
    if isinstance(value, np.ndarray | np.generic) or not packed(value)[0]:
        return other(value)
    return _built_in(fields(value), other)


def _as_output(value: Any) -> jax.Array:
    number = isinstance(value, int | float | complex | np.ndarray | np.generic)
    if not (number or is_symbolic(value)):
        raise ArgumentTypeError(
            f"can return only arrays and numbers, got {text(value)}", op="export"
        )
    return jnp.asarray(value)
