"""The ways to run a traced function: as it is, with spare memory, or with prepared weights."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from modkit.core.jit import disk_cache
from modkit.core.jit.digests import Digest
from modkit.core.jit.executables import Executable, executable
from modkit.kernels.cpu.passes import scratch, weight_cache
from modkit.kernels.cpu.passes.dataflow import Graph


class Trace:
    """One trace of ``function(*args)``, as a jaxpr from the leaves of one to those of the other."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.name: str = getattr(function, "__name__", "program")
        structures = []

        # JAX keeps a trace and its executables while the function lives, so each gets its own.
        def flat(*args: Any) -> list[Any]:
            leaves, structure = jax.tree.flatten(function(*args))
            structures.append(structure)
            return leaves

        flat.__name__ = flat.__qualname__ = self.name
        # As a single call, the jaxpr can go into another function without being traced again.
        self.closed = jax.make_jaxpr(jax.jit(flat))(*args)
        self.structure: Any = structures.pop()

    @cached_property
    def digest(self) -> Digest:
        return Digest(self.closed)

    def key(self, *details: object) -> str | None:
        """The key of a program that is made from this trace, if the digest is good for that."""
        return repr((self.digest.value, *details)) if self.digest.complete else None

    def evaluate(self, *args: Any) -> list[Any]:
        return list(jaxpr_as_fun(self.closed)(*jax.tree.leaves(args)))


class Runner:
    """A trace, compiled for one signature of arguments."""

    executable: Executable

    def __init__(self, trace: Trace, args: Sequence[Any], donated: Sequence[int]) -> None:
        self._compile(trace, trace.evaluate, args, donated, trace.key())

    def _compile(
        self,
        trace: Trace,
        function: Callable[..., list[Any]],
        inputs: Sequence[Any],
        donated: Sequence[int],
        key: str | None,
    ) -> None:
        def named(*inputs: Any) -> list[Any]:
            return function(*inputs)

        named.__name__ = named.__qualname__ = trace.name
        self.executable = executable(named, inputs, donated, key)
        self._unflatten = trace.structure.unflatten

    def inputs(self, args: Sequence[Any]) -> Sequence[Any]:
        """The executable's arguments."""
        return args

    def result(self, outputs: list[Any]) -> Any:
        """The function's result, from the executable's. Calling it twice does no harm."""
        return self._unflatten(outputs)


class WithScratch(Runner):
    """A training step that gets spare arrays for its temporaries: see ``scratch``.

    The function takes the parameters first, and returns them first.
    """

    def __init__(
        self,
        workspace: scratch.Workspace,
        trace: Trace,
        args: Sequence[Any],
        donated: Sequence[int],
    ) -> None:
        self._workspace = workspace
        sizes = self._sizes = workspace.sizes_for(_slots(trace))
        last = len(args[0]) - 1

        def step(spare: list[jax.Array], *args: Any) -> list[Any]:
            outputs = trace.evaluate(*args)
            return [*scratch.overwritten(spare, outputs[last]), *outputs]

        inputs, moved = self.inputs(args), [0, *(position + 1 for position in donated)]
        self._compile(trace, step, inputs, moved, trace.key("scratch", sizes))
        workspace.take_back(sizes, inputs[0])

    def inputs(self, args: Sequence[Any]) -> Sequence[Any]:
        return self._workspace.lend(self._sizes, args[0][0]) if self._sizes else [], *args

    def result(self, outputs: list[Any]) -> Any:
        if count := len(self._sizes):
            self._workspace.take_back(self._sizes, outputs[:count])
            outputs = outputs[count:]
        return self._unflatten(outputs)


def with_scratch(
    workspace: scratch.Workspace, trace: Trace, args: Sequence[Any], donated: Sequence[int]
) -> Runner:
    """``WithScratch`` where the parameters are on one CPU device, and else a plain runner."""
    devices = {device for parameter in args[0] for device in parameter.devices()}
    if [device.platform for device in devices] == ["cpu"]:
        return WithScratch(workspace, trace, args, donated)
    return Runner(trace, args, donated)


def _slots(trace: Trace) -> list[int]:
    """``scratch.slots_of``, kept on disk: it traces every kernel, as lowering does."""
    key = trace.key("slots")
    if key and (stored := disk_cache.read(key)):
        return list(json.loads(stored))
    slots = scratch.slots_of(trace.closed)
    if key:
        disk_cache.write(key, json.dumps(slots).encode())
    return slots


class WithPreparedWeights(Runner):
    """A holder's call on ``(weights, random_state, arrays)``: see ``weight_cache``.

    ``steady`` are the positions of the weights that are worth preparing, and ``donated`` those of
    the ``arrays`` whose memory may be reused.
    """

    def __init__(
        self,
        store: weight_cache.Store,
        steady: Collection[int],
        trace: Trace,
        args: Sequence[Any],
        donated: Sequence[int],
    ) -> None:
        graph = Graph(trace.closed, steady, store.pool) if steady else None
        self._store, self._plan = store, graph and store.plan(graph)
        if self._plan and not self._plan.values:
            self._plan = None
        rest = graph and self._plan and weight_cache.remainder(graph, self._plan.values)

        def call(prepared: list[jax.Array], weights: list[Any], *others: Any) -> list[Any]:
            return rest(prepared, *weights, *others) if rest else trace.evaluate(weights, *others)

        inputs = self.inputs(args)
        if rest:  # which values are prepared depends on the room that other plans have left
            trace, structure = Trace(call, inputs), trace.structure
            trace.structure, call = structure, trace.evaluate  # type: ignore[assignment]
        moved = [3 + index for index in _reusable(donated, args[2], trace)]
        self._compile(trace, call, inputs, moved, trace.key())

    def inputs(self, args: Sequence[Any]) -> Sequence[Any]:
        weights, random_state, arrays = args
        prepared = self._store.fetch(self._plan, weights) if self._plan else []
        return prepared, weights, random_state, *arrays


def _reusable(donated: Sequence[int], arrays: Sequence[Any], trace: Trace) -> list[int]:
    """The positions of the donated arrays whose memory a result of the same type can take."""
    if not donated:
        return []
    wanted, found = Counter((each.shape, each.dtype) for each in trace.closed.out_avals), []
    for index in donated:
        if index < len(arrays) and wanted[form := (arrays[index].shape, arrays[index].dtype)]:
            wanted[form] -= 1
            found.append(index)
    return found
