"""Compiles ``function(module, *args)`` and keeps it fresh, for a holder or a Trainer."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

from modkit import kernels
from modkit.core.graph.dependencies import Dependencies
from modkit.core.graph.walk import Ignored
from modkit.core.jit import side_effects
from modkit.core.jit.recompile_log import RecompileLog
from modkit.core.module import error_hints
from modkit.core.module.attribute_checks import check_attribute
from modkit.core.objects import HolderBase, ModuleBase
from modkit.core.state import call_stack
from modkit.core.state.arguments import ARRAY, Layout, Packer, unpack
from modkit.core.state.cells import PARTS, Cell
from modkit.core.state.host_reports import Report
from modkit.core.state.ownership import LOCK, TraceNotes, level
from modkit.core.state.random import Stream
from modkit.core.state.row_lookups import Lookups
from modkit.core.state.scope import TransformBoundary
from modkit.core.state.string_ids import WordTable
from modkit.devices.storage import stored_like
from modkit.errors import StateError
from modkit.tracing.recording import muted

_MOST_STRUCTURES = 16
_MOST_SIGNATURES = 256

Payload = TypeVar("Payload")
Result = TypeVar("Result")


class Retrace(Exception):
    """The trace learnt something that it needed beforehand, such as another input: call again."""


@dataclass(eq=False)
class Manifest:
    """What a trace found out about its outputs."""

    layout: Layout
    objects: list[Any]
    """The result's other objects. A number stands for that item of ``Binding.nodes``."""
    written: list[int]
    draws: int
    inbox: list[Callable[[], None]] | None


@jax.tree_util.register_dataclass
@dataclass
class Outcome:
    """A call's result and effects, as they leave the compiled code."""

    arrays: list[jax.Array]
    written: list[jax.Array]
    reports: list[Report]
    manifest: Manifest = field(metadata={"static": True})

    def sealed(self) -> dict[Any, Any]:
        """As built-in containers, which JAX rebuilds with no bytecode for Ctrl-C to stop."""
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
    """The live cells behind the programs for one structure, valid while its survey is current."""

    payload: Payload

    def __init__(self, survey: Dependencies, objects: Sequence[Any]) -> None:
        self.survey, self.objects, self.cells = survey, objects, survey.cells
        self.nodes: list[Any] = [*survey.cells, *survey.modules, *objects]
        self.programs: dict[Hashable, Callable[..., Any]] = {}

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

    ``build(compiler, layout)`` makes a program around ``compiler.trace``. ``prepare`` computes a
    binding's ``payload``, and ``also`` lists further objects on which the program depends.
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
        self._programs: dict[Hashable, dict[Hashable, Callable[..., Any]]] = {}
        self._reached: list[weakref.ref[Any]] = []
        self._ignored: dict[Any, Any] = {}
        self._vocabularies: tuple[Dependencies, list[WordTable]] | None = None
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
        while True:
            program = self._program(layout, objects)
            try:
                return attempt(program, self.binding, *args)
            except Retrace:
                continue

    def _program(self, layout: Layout | None, objects: Sequence[Any]) -> Any:
        """What ``build`` makes for such a call. It takes the cells of ``self.binding``."""
        key = tuple(map(id, objects)) if objects else ()
        binding = self._bindings.get(key)
        if binding is None or not binding.survey.current():
            binding = self._bind(objects)
            _remember(self._bindings, key, binding, most=4)
        self.binding = binding
        program = binding.programs.get(layout)
        if program is None:
            # JAX's caches keep the program's closure, which must not keep the model alive.
            program = self._build(weakref.proxy(self), layout)
            _remember(binding.programs, layout, program, _MOST_SIGNATURES)
        return program

    def tables(self) -> list[WordTable]:
        """The words of each vocabulary that the function can reach."""
        with LOCK:
            if self._vocabularies is None or not self._vocabularies[0].current():
                survey = self._survey(()).survey
                found = (node for _, node in survey.opaque if isinstance(node, WordTable))
                self._vocabularies = survey, list(dict.fromkeys(found))
            return self._vocabularies[1]

    def _survey(self, objects: Sequence[Any]) -> Binding[Payload]:
        reached = [node for ref in self._reached if (node := ref()) is not None]
        self._reached = list(map(weakref.ref, reached))
        roots = [("", self.module), ("", self._function), *self._also]
        roots += [(f"argument {type(node).__name__}", node) for node in objects]
        survey = Dependencies(roots, self._ignored)
        if others := [(type(n).__name__, n) for n in reached if id(n) not in survey.numbers]:
            survey = Dependencies(roots + others, self._ignored)
        return Binding(survey, objects)

    def _bind(self, objects: Sequence[Any]) -> Binding[Payload]:
        binding = self._survey(objects)
        fingerprint = binding.survey.fingerprint
        binding.programs = self._programs.get(fingerprint, {})
        _remember(self._programs, fingerprint, binding.programs, _MOST_STRUCTURES)
        binding.payload = self._prepare(binding)
        return binding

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
        survey = binding.survey
        for module in survey.modules:  # a list may have been given a bare array since
            for name, value in vars(module).items():
                check_attribute(module, name, value)
        args, kwargs = unpack(layout, arrays, binding.objects) if layout else (tuple(arrays), {})
        trace = TraceNotes(set(survey.numbers), lookups)
        stream = Stream(jnp.asarray(random_state), level())  # it is NumPy's under disable_jit
        given = dict(zip(binding.cells, values, strict=True))
        with (
            side_effects.forbid_side_effects(survey, (args, kwargs)) as harmless,
            call_stack.calling(self.module),
            error_hints.advising(),
            muted(),  # a trace has seen the replay
            TransformBoundary.from_top(derivatives).scope(
                given, stream=stream, trace=trace
            ) as scope,
        ):
            packer = Packer()
            result_layout = packer.pack(self._function(self.module, *args, **kwargs))
        if harmless or trace.reached:
            self._learn(harmless, trace.reached.values())
        self.log.record(survey.fingerprint, args, kwargs)

        for strings in packer.strings:
            strings.refuse()
        numbers = {id(node): number for number, node in enumerate(binding.nodes)}
        objects = [numbers.get(id(node), node) for node in packer.objects]
        if any(isinstance(node, PARTS) for node in objects):
            raise StateError(
                "compiled code cannot return a module that it made. Return its arrays."
            )
        written = [numbers[id(cell)] for cell in scope.written]
        manifest = Manifest(result_layout, objects, written, stream.drawn, trace.inbox)
        new = [stored_like(array, given[cell]) for cell, array in scope.written.items()]
        return Outcome(packer.arrays, new, scope.reports, manifest)

    def _learn(self, harmless: Ignored, reached: Iterable[Any]) -> None:
        """Survey again, knowing what a trace changed and which other modules it used."""
        self._ignored.update(harmless)
        self._reached += map(weakref.ref, reached)
        self._bindings.clear()
        fresh, old = self._survey(self.binding.objects), self.binding
        if list(map(id, fresh.nodes)) != list(map(id, old.nodes)):
            raise Retrace
        self._programs.pop(old.survey.fingerprint, None)
        self._programs[fresh.survey.fingerprint] = old.programs


def _remember(cache: dict[Any, Any], key: Hashable, value: object, most: int) -> None:
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]
