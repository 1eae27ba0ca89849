"""Compiles ``function(module, *args)`` and keeps it fresh, for a holder or a Trainer."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

from modkit import kernels
from modkit.core.graph.dependencies import Dependencies
from modkit.core.graph.recording import Recording, record, resume
from modkit.core.graph.records import Record
from modkit.core.graph.watches import WHOLE, Watch
from modkit.core.jit import side_effects
from modkit.core.jit.program import Program, remember
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.jit.runners import Runner, Trace, with_scratch
from modkit.core.jit.variants import Retrace, Roots, Variant, Variants
from modkit.core.module import error_hints
from modkit.core.module.attribute_checks import check_attribute
from modkit.core.objects import HolderBase, ModuleBase
from modkit.core.state import call_stack, numpy_constants
from modkit.core.state.arguments import ARRAY, Layout, Packer, plain_values, unpack
from modkit.core.state.cells import PARTS, Cell
from modkit.core.state.host_reports import Report
from modkit.core.state.ownership import LOCK, SCOPE, Scope, TraceNotes, level
from modkit.core.state.random import Stream
from modkit.core.state.row_lookups import Lookups
from modkit.core.state.scope import TransformBoundary
from modkit.core.state.string_ids import WordTable
from modkit.devices.storage import stored_like
from modkit.errors import StateError
from modkit.kernels.cpu.passes.scratch import Workspace
from modkit.tracing.recording import muted

_MOST_LAYOUTS = 256

_variant = jax.make_user_context(None)
"""The variant that is being traced, and which of its traces this is: a key of JAX's caches."""

Payload = TypeVar("Payload")
Result = TypeVar("Result")


@dataclass(eq=False)
class Manifest:
    """What a trace found out about its outputs: all of an ``Outcome`` that is not an array."""

    layout: Layout
    objects: list[Any]
    """The result's other objects. A number stands for that item of ``Binding.nodes``."""
    written: list[int]
    """The positions in ``Binding.cells`` of the cells that the call writes."""
    draws: int
    """How many random keys it takes."""
    inbox: list[Callable[[], None]] | None
    """Where checks and hooks under a plain JAX transform post their reports, if there are any."""


@jax.tree_util.register_dataclass
@dataclass
class Outcome:
    """A call's result and effects, as they leave the compiled code."""

    arrays: list[jax.Array]
    written: list[jax.Array]
    reports: list[Report]
    manifest: Manifest = field(metadata={"static": True})

    def sealed(self) -> dict[Any, Any]:
        """The outcome as built-in containers, whose rebuilding Ctrl-C cannot interrupt."""
        reports = tuple((report.deliver, report.is_check) for report in self.reports)
        parts = self.arrays, self.written, [report.arrays for report in self.reports]
        return {(self.manifest, reports): parts}

    @classmethod
    def unsealed(cls, sealed: dict[Any, Any]) -> Outcome:
        (((manifest, reports), (arrays, written, reported)),) = sealed.items()
        pairs = zip(reported, reports, strict=True)
        return cls(arrays, written, [Report(values, *how) for values, how in pairs], manifest)

    def has_effects(self) -> bool:
        manifest = self.manifest
        return bool(self.written or self.reports or manifest.draws or manifest.inbox is not None)

    def empty_inbox(self) -> None:
        """Wait for the reports from under bare transforms, and deliver them."""
        if (inbox := self.manifest.inbox) is not None:
            jax.block_until_ready(self.arrays)
            jax.effects_barrier()
            posted, inbox[:] = inbox[:], []
            for delivery in posted:
                delivery()

    def check(self) -> None:
        """Raise if one of the call's checks failed."""
        self.empty_inbox()
        for report in self.reports:
            if report.is_check:
                report.deliver(*report.arrays)

    def run_hooks(self) -> None:
        for report in self.reports:
            if not report.is_check:
                report.deliver(*report.arrays)


class Binding(Generic[Payload]):
    """The cells that a variant's programs take, for as long as ``dependencies`` are current."""

    payload: Payload

    def __init__(
        self, dependencies: Dependencies, objects: Sequence[Any], variant: Variant
    ) -> None:
        self.dependencies, self.objects, self.cells = dependencies, objects, dependencies.cells
        self.nodes: list[Any] = [*dependencies.cells, *dependencies.modules, *objects]
        self.variant = variant

    def write(self, outcome: Outcome) -> None:
        cells = [self.cells[index] for index in outcome.manifest.written]
        Cell.commit(cells, outcome.written)

    def result(self, outcome: Outcome) -> Any:
        manifest = outcome.manifest
        objects = [self.nodes[o] if type(o) is int else o for o in manifest.objects]
        return unpack(manifest.layout, outcome.arrays, objects)


def pack_call(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    compiler: Compiler[Any] | None = None,
    trace_floats: bool = False,
) -> tuple[Layout | None, Sequence[Any], Sequence[Any]]:
    """A call's layout, arrays and other objects. The layout is None for a call on arrays alone."""
    if not kwargs:
        for arg in args:
            if not isinstance(arg, jax.Array):
                break
        else:
            return None, args, ()
    packer = Packer(trace_floats, compiler.tables if compiler else tuple)
    layout = packer.pack((args, kwargs))
    if not kwargs and layout[2][0][2] == (ARRAY,) * len(args):
        return None, tuple(packer.arrays), ()
    return layout, tuple(packer.arrays), packer.objects


class Compiler(Generic[Payload]):
    """Finds the program for the present state of a module. Use it under ``LOCK``.

    ``build(compiler, layout)`` makes a program, by ``compiler.jit`` of a function that calls
    ``compiler.trace``. ``prepare`` computes a binding's ``payload``, and ``also`` lists further
    objects on which the program depends.
    """

    def __init__(
        self,
        module: ModuleBase | HolderBase,
        function: Callable[..., Any],
        build: Callable[[Compiler[Payload], Layout | None], Callable[..., Any]],
        log: RecompileLog,
        prepare: Callable[[Binding[Payload]], Payload],
        also: Sequence[tuple[str, object]] = (),
    ) -> None:
        self.module, self._function, self._build, self.log = module, function, build, log
        self._prepare, self._also = prepare, also
        self._bindings: dict[tuple[int, ...], Binding[Payload]] = {}
        self._variants, self._workspace = Variants(), Workspace()
        self._vocabularies: tuple[Dependencies, list[WordTable]] | None = None
        self._results: list[object] | None = None
        """While a program is traced: the plain values among the results of ``trace``."""
        self.binding: Binding[Payload]
        """The binding of the call that is under way, which its program passes to ``trace``."""

    def run(
        self,
        layout: Layout | None,
        objects: Sequence[Any],
        attempt: Callable[..., Result],
        *args: Any,
    ) -> Result:
        """Call ``attempt(program, binding, *args)``, and again whenever it raises ``Retrace``."""
        key = tuple(map(id, objects)) if objects else ()
        while True:
            binding = self._bindings.get(key)
            if binding is None or not binding.dependencies.current():
                binding = self._bind(objects)
                remember(self._bindings, key, binding, most=4)
            self.binding, built = binding, binding.variant.built
            if (program := built.get(layout)) is None:
                # JAX's caches may keep the program's closure, which must not keep the model alive.
                program = self._build(weakref.proxy(self), layout)
                remember(built, layout, program, _MOST_LAYOUTS)
            try:
                return attempt(program, binding, *args)
            except Retrace:
                continue

    def tables(self) -> list[WordTable]:
        """The words of each vocabulary that the function can reach. Strings are encoded first."""
        with LOCK:
            if self._vocabularies is None or not self._vocabularies[0].current():
                dependencies = Dependencies.reachable(self._roots(()))
                found = (node for _, node in dependencies.opaque if isinstance(node, WordTable))
                self._vocabularies = dependencies, list(dict.fromkeys(found))
            return self._vocabularies[1]

    def _roots(self, objects: Sequence[Any]) -> Roots:
        arguments = [(f"argument {type(node).__name__}", node) for node in objects]
        return [("", self.module), ("", self._function), *self._also, *arguments]

    def _bind(self, objects: Sequence[Any]) -> Binding[Payload]:
        variant, dependencies = self._variants.find(self._roots(objects))
        for program in variant.programs:
            program.look_again()
        binding: Binding[Payload] = Binding(dependencies, objects, variant)
        binding.payload = self._prepare(binding)
        return binding

    def jit(
        self,
        function: Callable[..., Any],
        donate_argnums: Sequence[int] = (),
        scratch: bool = False,
        runner: Callable[[Trace, Sequence[Any], Sequence[int]], Runner] = Runner,
    ) -> Program:
        """Compile a function whose last argument is the sequence of the call's arrays.

        All the Python that it runs while it is traced counts among the dependencies. With
        ``scratch`` it is a training step, which takes the parameters first and returns them first.
        """
        if scratch:
            runner = partial(with_scratch, self._workspace)
        tracer = partial(Compiler._checked_trace, weakref.proxy(self))
        program = Program(function, donate_argnums, tracer, runner, batched=True)
        self.binding.variant.programs.add(program)
        return program

    def _checked_trace(self, function: Callable[..., Any], args: Sequence[Any]) -> Trace:
        """Trace a program, learn what it depends on, and refuse it if it would freeze a value."""
        seen = Recording()
        try:
            first, results, moved = self._trace_once(function, args, seen)
        finally:  # even after a failure, JAX's caches have some of what ran
            has_other_inputs = self._learn(self.binding.variant.record.after(seen))
        watches = self.binding.dependencies.watches
        was_stale = numpy_constants.track(watch.owner for watch in watches if watch.key is WHOLE)
        if has_other_inputs or (was_stale and not moved):
            self.log.abandon()
            raise Retrace
        dependencies, variant = self.binding.dependencies, self.binding.variant
        if moved or side_effects.may_differ(dependencies) or jax.check_tracer_leaks.value:
            digest = first.digest  # now, since the two traces share their NumPy constants
            with self.log.paused():
                second, again, moving = self._trace_once(function, args, None)
            numpy_constants.refresh()
            harmless = side_effects.harmless_changes(moving, dependencies)
            if second.digest.value != digest.value or again != results:
                raise side_effects.frozen_value(second.digest.first_difference(digest))
            ignored = {**variant.record.ignored, **harmless}
            if harmless and self._learn(replace(variant.record, ignored=ignored)):
                raise Retrace
            if any(side_effects.replaces_value(watch, ignored) for watch in moved):
                for program in variant.programs:  # those traced before have the old value
                    program.clear()
        return first

    def _trace_once(
        self, function: Callable[..., Any], args: Sequence[Any], seen: Recording | None
    ) -> tuple[Trace, list[object], list[Watch]]:
        """A trace, the plain values among its results, and the watches on what it changed."""
        binding, outer = self.binding, self._results
        results: list[object] = []
        self._results = results
        try:
            with (
                _variant((binding.variant.number, "first" if seen else "second")),
                side_effects.forbid_side_effects(binding.dependencies) as moved,
            ):
                if seen is None:
                    return Trace(function, args), results, moved
                with jax.check_tracer_leaks(False):  # a recording holds frames, and so tracers
                    return record(partial(Trace, function, args), seen), results, moved
        finally:
            self._results = outer

    def _learn(self, record: Record) -> bool:
        """Bring the binding up to date with a fuller record. Return whether its cells changed."""
        binding, variant = self.binding, self.binding.variant
        dependencies = variant.learn(self._roots(binding.objects), record)
        nodes = [*dependencies.cells, *dependencies.modules, *binding.objects]
        self._bindings.clear()
        if list(map(id, nodes)) != list(map(id, binding.nodes)):
            variant.built.clear()
            return True
        binding.dependencies = dependencies
        self._bindings[tuple(map(id, binding.objects))] = binding
        return False

    @contextmanager
    def _scope(
        self,
        values: Mapping[Cell, jax.Array],
        derivatives: kernels.Derivatives,
        stream: Stream | None = None,
        lookups: Lookups | None = None,
    ) -> Iterator[Scope]:
        """The outermost scope of a program. If it meets unknown cells, they become inputs."""
        binding = self.binding
        notes, token = TraceNotes(set(binding.dependencies.numbers), lookups), SCOPE.set(None)
        try:
            with ExitStack() as stack:
                if self._results is None:  # on types alone, or replayed: nothing is recorded
                    stack.enter_context(_variant((binding.variant.number, "unrecorded")))
                    stack.enter_context(side_effects.forbid_side_effects(binding.dependencies))
                boundary = TransformBoundary.from_top(derivatives)
                yield stack.enter_context(boundary.scope(values, stream=stream, trace=notes))
        finally:
            SCOPE.reset(token)
        if notes.reached and self._learn(binding.variant.record.using(notes.reached.values())):
            raise Retrace

    @contextmanager
    def reading(self, values: Mapping[Cell, jax.Array]) -> Iterator[None]:
        """Let a program read these values of cells outside of ``trace``, as a schedule may."""
        with self._scope(values, "any") as scope:
            yield
        if scope.written:
            raise StateError("an optimizer or a schedule can read a Buffer, but not write one")

    def trace(
        self,
        binding: Binding[Payload],
        layout: Layout | None,
        values: Sequence[jax.Array],
        random_state: jax.Array,
        arrays: Sequence[Any],
        derivatives: kernels.Derivatives,
        lookups: Lookups | None = None,
    ) -> Outcome:
        """Run the function on tracers for the binding's cells and for the arguments."""
        resume()  # an optimizer may run the loss again
        for module in binding.dependencies.modules:  # a list may have been given a bare array since
            for name, value in vars(module).items():
                check_attribute(module, name, value)
        args, kwargs = unpack(layout, arrays, binding.objects) if layout else (tuple(arrays), {})
        stream = Stream(jnp.asarray(random_state), level())  # it is NumPy's under disable_jit
        given = dict(zip(binding.cells, values, strict=True))
        with (
            self._scope(given, derivatives, stream, lookups) as scope,
            side_effects.forbid_changes_to((args, kwargs)),
            call_stack.calling(self.module),
            error_hints.advising(),
            muted(),  # a trace has seen the replay
        ):
            packer = Packer()
            result_layout = packer.pack(self._function(self.module, *args, **kwargs))
        self.log.record(binding.variant.causes, args, kwargs)
        if self._results is not None:
            self._results += plain_values(result_layout)

        for strings in packer.strings:
            strings.refuse()
        numbers = {id(node): number for number, node in enumerate(binding.nodes)}
        objects = [numbers.get(id(node), node) for node in packer.objects]
        if any(isinstance(node, PARTS) for node in objects):
            raise StateError(
                "compiled code cannot return a module that it made. Return its arrays."
            )
        written = [numbers[id(cell)] for cell in scope.written]
        inbox = scope.trace.inbox if scope.trace else None
        manifest = Manifest(result_layout, objects, written, stream.drawn, inbox)
        new = [stored_like(array, given[cell]) for cell, array in scope.written.items()]
        return Outcome(packer.arrays, new, scope.reports, manifest)
