"""The interpreter's state, and how it follows several paths at once."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NoReturn

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Shape, Variadic
from modkit.shapes.domain.context import Mismatch, Node
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.objects import (
    ABSENT,
    Class,
    Either,
    Error,
    Function,
    Instance,
    Marker,
    Maybe,
    Scope,
    Site,
    Store,
    Truth,
)
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.state import trees
from modkit.shapes.state.coverage import Coverage
from modkit.shapes.state.facts import Facts, depends_on_data, parameter_pair
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.findings import Findings
from modkit.shapes.state.frames import BREAK, GONE, RETURN, Frame, Landing
from modkit.shapes.state.heap import WHOLE, Heap, State
from modkit.shapes.state.joins import Joiner, is_vague, join_all
from modkit.shapes.state.modules import Modules
from modkit.shapes.state.settings import Settings


class OutOfFuel(Exception):
    """Raised when an entry point has used up its budget of steps."""


class Machine:
    """The state of one check. It is also the `Context` that rules are given."""

    def __init__(
        self, modules: Modules, findings: Findings, settings: Settings, call: Callable[..., Value]
    ) -> None:
        subject = modules.subject
        self.modules, self.findings, self.subject, self._call = modules, findings, subject, call
        self.settings = settings
        self.heap = Heap()
        self.open_rules = 0
        """How many rules are running. One that calls back, as ``vmap`` does, may hide an axis."""
        self.deferred: list[Failure] = []
        """Failures in some rounds of a loop. A fixed point keeps only those of its last round."""
        self.views: dict[int, tuple[Value, Instance]] = {}
        """For each dict that ``vars`` gave, the object that a write to it changes."""
        self.views_of: dict[Instance, list[dict[Value, Value]]] = {}
        """For each object, the latest dicts that ``vars`` gave, which follow its attributes."""
        self.facts = Facts(self.heap, self._on_equal)
        self.frame = Frame(subject.scope, 0)
        self.stack = [self.frame]
        self.fuel = 0
        self.definitions: list[Function | Class] = []
        """What the checked module has defined at its top level, before any decorator."""
        self.coverage = Coverage()
        self.memo: dict[object, Any] = {}
        self.outer_reads: list[tuple[Scope, str]] = []
        """Each variable of an outer scope that the user's code has read, in order."""
        self.attribute_reads: list[tuple[Store, str]] | None = None
        """While a generator runs, each attribute that the user's code has read."""
        self.declarations: dict[ast.expr, Any] = {}
        self.orders: dict[int, tuple[Value, list[Value]]] = {}
        """By id, each library dict whose keys are unknown, with its items in order."""
        self.meetings: dict[frozenset[Dim], Failure] | None = None
        """If set, collects the sizes that had to equal a number, with the failure otherwise."""
        self.unsplit: set[Value] = set()
        self.specimen: Instance | None = None
        """The instance that is being checked with symbolic arguments."""
        self.built = self.recursions = 0
        self._refusal: Failure | None = None

    @property
    def summarising(self) -> int:
        """How many loops of unknown length are open, in all frames."""
        return self.facts.summarising

    def spend(self) -> None:
        """Use one step of the budget. Raises `OutOfFuel` if none is left."""
        self.fuel -= 1
        if self.fuel < 0:
            raise OutOfFuel

    def failure(self, error: Error, reportable: bool = True) -> Failure:
        """A `Failure` for an error that the program raises at the current line."""
        return Failure(self, error, reportable)

    def chain(self) -> tuple[Site, ...]:
        """The user's lines that led here, from the innermost root."""
        sites = []
        for frame in reversed(self.stack):
            if not frame.is_library and frame.node is not None:
                sites.append(Site(frame.scope.module.source.path, frame.node))
            if frame.root:
                break
        return tuple(reversed(sites))

    def site(self) -> Site | None:
        """The innermost line of the user's code that is running."""
        return next(reversed(self.chain()), None)

    def fail(self, message: str, *operands: Value, reportable: bool = True) -> NoReturn:
        """Raise a `Failure` at the current line, of no particular exception class."""
        failure = Failure(self, Error(None, message), reportable)
        failure.operands = operands
        raise failure

    def is_routine(self) -> bool:
        """Whether a script's loop is sure to get here in some round, outside any ``try``."""
        in_loop = False
        for frame in reversed(self.stack):
            in_loop = in_loop or bool(frame.loops)
            if frame.catching or frame.is_library or frame.layer is not None:
                return False
            expected = frame.loops[0].serious_doubt if frame.root and frame.loops else 0
            if any(loop.unsure for loop in frame.loops) or (frame.unsure and not frame.root):
                return False
            if frame.doubt - frame.routine > expected and (frame.loops or not frame.root):
                return False
            if frame.root:
                return in_loop
        return False

    def defer(self, failure: Failure) -> None:
        """Keep a failure for reporting later, if some round of a loop is sure to take its path."""
        frame = self.frame
        if failure.reportable and (frame.loops or frame.has_forked) and self.is_routine():
            self.deferred.append(failure)

    def undefer(self, failure: Failure) -> None:
        """Withdraw a failure in a generator, which may never be read that far."""
        self.deferred[:] = [other for other in self.deferred if other is not failure]

    @contextmanager
    def routinely(self, active: bool) -> Iterator[None]:
        """If ``active``, mark the fork inside as one whose paths are all taken in some round."""
        frame = self.frame
        frame.routine += active
        frame.has_forked |= active
        try:
            yield
        finally:
            frame.routine -= active

    @contextmanager
    def summary(self) -> Iterator[None]:
        """Mark the code inside as running once in place of any number of a loop's rounds."""
        frame = self.frame
        frame.summarising += 1
        self.facts.summarising += 1
        try:
            yield
        finally:
            frame.summarising -= 1
            self.facts.summarising -= 1

    def push(self, frame: Frame) -> None:
        """Enter a frame."""
        self.stack.append(frame)
        self.frame = frame

    def pop(self) -> None:
        """Leave the present frame."""
        self.stack.pop()
        self.frame = self.stack[-1]

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Run in another scope of the present frame."""
        frame, before = self.frame, self.frame.scope
        frame.scope = scope
        try:
            yield
        finally:
            frame.scope = before

    @contextmanager
    def catching(self, active: bool) -> Iterator[None]:
        """If ``active``, mark the code inside as code whose exceptions the program may catch."""
        frame = self.frame
        frame.catching += active
        try:
            yield
        finally:
            frame.catching -= active

    @contextmanager
    def meant(self, active: bool) -> Iterator[None]:
        """If ``active``, treat this path of a fork as certain, so that its failures count."""
        frame = self.frame
        frame.doubt -= active
        try:
            yield
        finally:
            frame.doubt += active

    def branch(self, test: Truth, then: Callable[[], Value], other: Callable[[], Value]) -> Value:
        """Take the side that a condition decides, or else both."""
        if not isinstance(test, Maybe):
            return then() if test else other()

        def side(outcome: bool, run: Callable[[], Value]) -> Value:
            self.facts.assume(test, outcome)
            return run()

        return self.fork([partial(side, True, then), partial(side, False, other)])

    def each_option(self, value: Either, run: Callable[[Value], Value]) -> Value:
        """Run an operation on each option of an `Either`, except None, and join the results."""
        options = [option for option in value.options if option is not None]
        if len(options) == 1:
            return run(options[0])
        return self.fork([partial(run, option) for option in options])

    def fork(self, paths: Sequence[Callable[[], Value]], joiner: Joiner | None = None) -> Value:
        """Run each path from the current state, and merge the states of those that do not fail.

        A path returns a value or a jump. The fork fails only if every path fails.
        """
        frame, heap = self.frame, self.heap
        mark = heap.branch()
        states: list[State] = []
        values: list[Value] = []
        failures: list[tuple[int, Failure]] = []
        self._refusal = None
        frame.doubt += 1
        try:
            for path in paths:
                heap.rewind(mark)
                fuel = self.fuel
                try:
                    value = path()
                except Failure as failure:
                    failures.append((fuel - self.fuel, failure))
                    self._refusal = failure
                    continue
                if type(value) is Marker and value is not ABSENT:
                    self.jump(value)
                elif not values and path is paths[-1]:
                    return value
                else:
                    values.append(self.facts.resolve(value) if type(value) is Either else value)
                    states.append(heap.capture(mark))
        finally:
            frame.doubt -= 1
            self._refusal = None
        if len(failures) == len(paths):
            # The path that got furthest passed the most guards, so its failure says the most.
            raise max(failures, key=lambda entry: entry[0])[1]
        if not values:
            return GONE
        return self._merge(mark, states, values, joiner or Joiner())

    def jump(self, signal: Marker) -> None:
        """Suspend the current path at the `Landing` that its jump leads to."""
        frame = self.frame
        if signal is RETURN:
            frame.unsure |= frame.doubt > frame.routine
            self.wait(frame.returns, frame.result)
        elif signal is not GONE:
            # Any one of many like items gets past a filter, but a particular item may not.
            loop = frame.loops[-1]
            loop.unsure |= (
                frame.doubt - frame.routine > loop.serious_doubt and not frame.summarising
            )
            self.wait(loop.breaks if signal is BREAK else loop.continues)

    def wait(self, landing: Landing, value: Value = None) -> None:
        """Add the present path to those that meet at a landing."""
        landing.states.append(self.heap.capture(landing.mark))
        landing.values.append(value)
        self.fuel -= (len(self.heap.trail) - landing.mark) // 4

    def land(self, landing: Landing) -> Value:
        """Merge the paths that wait at a landing, and return the join of their values."""
        states, values = landing.states, landing.values
        landing.states, landing.values = [], []
        return self._merge(landing.mark, states, values, Joiner())

    def _merge(self, mark: int, states: list[State], values: list[Value], joiner: Joiner) -> Value:
        """Make the heap what is known after any of these states, and join their values."""
        self.fuel -= sum(len(state.slots) + len(state.born) // 4 for state in states)
        joiner.born = set().union(*(state.born for state in states))
        self.heap.merge(mark, states, partial(self._combine, joiner))
        return reduce(joiner.join, values)

    def _combine(
        self, joiner: Joiner, target: Value, key: Value, candidates: list[tuple[State, Value]]
    ) -> Value:
        values = [value for _, value in candidates]
        if target is self.facts.store:
            assumed = type(key) is tuple and key[0] == "assumed"
            agreed = all(v is not ABSENT and (assumed or v == values[0]) for v in values)
            return values[0] if agreed else ABSENT
        if key is WHOLE:
            join: Callable[..., Value] = (
                joiner.items if isinstance(target, list) else joiner.entries
            )
            return reduce(join, values)
        for position, (state, value) in enumerate(candidates):
            if type(value) is Either:
                values[position] = state.slots.get((id(self.facts.store), value), (0, value))[1]
        if type(target) is Scope:
            values = [value for value in values if value is not ABSENT] or [ABSENT]
        return reduce(joiner.join, values)

    def _on_equal(self, a: Dim, b: Dim) -> None:
        self._note_meeting(a, b, self._refusal or "")
        if self.frame.is_library:
            self.assumes(a, b, self._refusal or "")

    def _note_meeting(self, a: Dim, b: Dim, otherwise: Failure | str) -> None:
        if self.meetings is not None and int in (type(a), type(b)):
            if isinstance(otherwise, str):
                otherwise = self.failure(Error(None, otherwise))
            self.meetings.setdefault(frozenset((a, b)), otherwise)

    def assumes(self, a: Dim, b: Dim, otherwise: Failure | str) -> None:
        """Record that this path works only if ``a == b``, for ``[shape-assumes]``.

        A merge keeps the assumption only if every path makes it.
        """
        pair = parameter_pair(a, b) or ((a, b) if self.settings.refutes(a, b) else None)
        if pair is not None and ("assumed", pair) not in self.facts.store:
            self.facts.lessons += 1
            if isinstance(otherwise, str):
                otherwise = self.failure(Error(None, otherwise))
            self.heap.set(self.facts.store, ("assumed", pair), otherwise)

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Call any function value."""
        return self._call(self, function, list(args), kwargs)

    def require_equal(self, a: Dim, b: Dim, message: str) -> Dim:
        """Require ``a == b``: raise `Mismatch` or record the equality, and return the size."""
        a, b = self.facts.resolve(a), self.facts.resolve(b)
        equal = self.facts.equal(a, b)
        if equal is False:
            raise Mismatch(message)
        if equal is not True:
            self._note_meeting(a, b, message)
            self.assumes(a, b, message)
            self.facts.learn(a, b)
        return self.facts.resolve(b if is_vague(a) or isinstance(b, int) else a)

    def broadcast(self, a: Dim, b: Dim, message: str) -> Dim:
        """Require ``a == b`` or that either is 1, and return the broadcast size."""
        a, b = self.facts.resolve(a), self.facts.resolve(b)
        equal = self.facts.equal(a, b)
        if equal is True:
            return a
        fixed = [size for size in (a, b) if self.is_never_one(size)]
        if equal is False and len(fixed) == 2:
            raise Mismatch(message)
        self.assumes(a, b, message)
        self._note_meeting(a, b, message)
        self.findings.related.add(frozenset((a, b)))
        if a == 1 or b == 1:
            return a * b
        return min(fixed, key=lambda size: not isinstance(size, int), default=dims.unknown_size())

    def is_never_one(self, size: Dim) -> bool:
        """Whether a working program cannot count on broadcasting along an axis of this size."""
        return self.facts.equal(size, 1) is False or depends_on_data(size)

    def name_axes(self, axes: Value, count: int) -> tuple[Dim, ...]:
        """Record that some unknown axes are exactly ``count``, and return symbols for them."""
        sizes = self.facts.new_sizes("?" * count)
        self.facts.learn(axes, sizes)
        return sizes

    def expose_axes(self, axes: Variadic, before: int, after: int) -> Shape:
        """Split unknown axes into ``before`` sizes, an unknown middle, and ``after`` sizes."""
        if not self.facts.is_open(axes):
            sizes: Shape = tuple(dims.unknown_size() for _ in range(before + after))
            return (*sizes[:before], Variadic(), *sizes[before:])
        sizes = self.facts.new_sizes("?" * (before + after))
        most = None if axes.most is None else axes.most - len(sizes)
        rest = () if most == 0 else (self.facts.new_axes(most=most),)
        shape = (*sizes[:before], *rest, *sizes[before:])
        self.facts.learn(axes, shape)
        return shape

    def suspect(self, message: str) -> None:
        """Report an operation that runs, and is almost surely wrong."""
        if not self.frame.is_library:
            self.findings.suspect(self.chain(), message)

    def join(self, a: Value, b: Value) -> Value:
        """What is known of a value that is either ``a`` or ``b``."""
        joined = join_all((a, b))
        return UNKNOWN if type(joined) is Either else joined

    def flatten_object(self, value: Value) -> Node | None:
        """One level of a named tuple or of a registered pytree. Anything else gives None."""
        return trees.flatten_object(self, value)

    def map_leaves(self, function: Callable[..., Value], tree: Value, *rest: Value) -> Value:
        """``jax.tree.map``. An unknown part, or one whose structures differ, is a leaf."""
        return trees.map_leaves(self, function, tree, rest)
