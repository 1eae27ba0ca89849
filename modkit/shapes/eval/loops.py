"""Loops: unrolled while that is affordable, and otherwise run to a fixed point."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.objects import RUNS, Instance, Many, Marker, Maybe, Scope
from modkit.shapes.domain.values import Value
from modkit.shapes.eval import expressions, sequences, statements
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import BREAK, CONTINUE, GONE, Landing, Loop
from modkit.shapes.state.heap import WHOLE
from modkit.shapes.state.joins import Joiner, element_of
from modkit.shapes.state.machine import Machine

COMPREHENSION = "<comprehension>"
"""Set in a comprehension's scope: whether it is going through its items one by one."""

_MOST_ROUNDS = 12
_STEPS_TO_REPEAT = 3_000
"""The most steps to spend unrolling a loop that changes no shape, such as a training loop."""
_STEPS_TO_UNROLL = 80_000
"""The most steps to spend unrolling any other loop, unless it builds or visits layers."""

_DRAWS = frozenset({"random", "rand", "uniform"})
_PROGRESS = frozenset({"epoch", "step", "done", "terminated", "truncated", "improved", "is_best"})

Body = Callable[[], Marker | None]


def for_each(
    m: Machine,
    items: list[Value],
    body: Callable[[Value], Marker | None],
    orelse: Body = lambda: None,
) -> Marker | None:
    """A ``for`` loop. Like a statement, it gives the jump by which it is left, if any."""
    over_layers = any(map(_has_layer, items))

    def iterate(loop: Loop) -> Marker | None:
        pending, built = items[::-1], m.built
        while pending:
            item, fuel, mark = pending.pop(), m.fuel, m.heap.branch()
            if type(item) in RUNS:
                _over_run(m, loop, body, item)
                continue
            if (ending := _round(m, loop, partial(body, item))) is not None:
                return ending
            projected = (fuel - m.fuel) * len(pending)
            if len(pending) < 2 or projected < _STEPS_TO_REPEAT:
                continue
            # The first rounds cost more than the others, whose calls are remembered.
            is_early, for_layers = len(items) - len(pending) < 3, over_layers or m.built != built
            worthwhile = for_layers or _makes_progress(m, mark)
            if not worthwhile or (not is_early and projected > _allowance(m, for_layers)):
                pending = [sequences.summarised(m, pending)]
        return None

    return _loop(m, iterate, orelse)


def goes_both_ways(m: Machine, test: ast.expr) -> bool:
    """Whether a training loop takes both sides of an undecided condition, sooner or later.

    Such conditions are like ``step % 100 == 0``, ``loss < best`` and ``random() < epsilon``.
    """
    if m.frame.is_library or not any(frame.loops for frame in m.stack):
        return False
    parts = list(ast.walk(test))
    names = {getattr(part, "attr", getattr(part, "id", "")) for part in parts}
    if not names.isdisjoint({"shape", "ndim", "size", "dim", "isinstance"}):
        return False
    if not names.isdisjoint(_DRAWS):
        return True
    if not m.frame.loops or any(_measures_an_array(m, part) for part in parts):
        return False
    return not names.isdisjoint(_PROGRESS) or any(
        isinstance(part, ast.Mod | ast.Lt | ast.LtE | ast.Gt | ast.GtE) for part in parts
    )


def _measures_an_array(m: Machine, node: ast.AST) -> bool:
    """Whether this is ``len`` of anything but a container that the loop may be filling."""
    match node:
        case ast.Call(func=ast.Name(id="len"), args=[ast.Name() | ast.Attribute() as argument]):
            return type(expressions.evaluate(m, argument)) not in (Instance, list)
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len"


def _has_layer(item: Value) -> bool:
    return type(item) is Instance or (type(item) is tuple and any(map(_has_layer, item)))


def _makes_progress(m: Machine, mark: int) -> bool:
    """Whether the round since a mark has changed a shape, or collected an array."""
    round_ = m.heap.capture(mark)
    for target, key, old in m.heap.trail[mark:]:
        if id(target) in round_.born or target is m.facts.store:
            continue
        if key is WHOLE:
            last = list(target.values() if isinstance(target, dict) else target)[-1:]
            if any(type(x) in (int, tuple) or (type(x) is Array and x.shape) for x in last):
                return True
        elif type(old) is Array and repr(old) != repr(target.get(key)):
            return True
    return False


def _over_run(m: Machine, loop: Loop, body: Callable[[Value], Marker | None], run: Value) -> None:
    """Run a loop's body for an unknown number of rounds.

    A list that grows by the same amount in every round keeps a known length.
    """
    optional = type(run) is Many and run.optional
    grown: dict[int, tuple[list[Value], Dim, set[Dim | None]]] = {}

    def any_round() -> Marker | None:
        mark = len(m.heap.trail)
        ending = body(element_of(run))
        edited = m.heap.edited_lists(mark)
        for key, (items, before) in edited.items():
            start = sequences.length(m, before)
            gains = grown.setdefault(key, (items, start, {None} if rounds else set()))[2]
            gains.add(sequences.length(m, items) - start)
        for key in grown.keys() - edited.keys():
            grown[key][2].add(None)
        rounds.append(ending is None and not loop.continues.states)
        return ending

    rounds: list[bool] = []
    _fixed_point(m, loop, any_round, optional)
    if not all(rounds) or loop.breaks.states:
        return
    for items, start, gains in grown.values():
        gain, runs = gains.pop(), [item for item in items if type(item) is Many]
        if not gains and type(gain) is int and gain > 0 and len(runs) == 1:
            count = start + gain * sequences.length(m, (run,)) - (len(items) - 1)
            # Items of the list's own may stand for some of those that were added.
            if dims.less_equal(len(items) - 1, start):
                m.heap.edit(items)
                items[items.index(runs[0])] = Many(runs[0].element, optional, count)


def until_break(m: Machine, body: Body) -> Marker | None:
    """``while True``."""

    def iterate(loop: Loop) -> Marker | None:
        fuel, built = m.fuel, m.built
        while not (loop.breaks.states or m.frame.returns.states):
            if (ending := _round(m, loop, body)) is not None:
                return ending
            if fuel - m.fuel > _allowance(m, m.built != built) // 16:
                break
        _fixed_point(m, loop, body, optional=True)
        return GONE

    return _loop(m, iterate, lambda: None)


def _allowance(m: Machine, for_layers: bool) -> int:
    return m.fuel // 2 if for_layers else min(m.fuel // 2, _STEPS_TO_UNROLL)


def _loop(m: Machine, iterate: Callable[[Loop], Marker | None], orelse: Body) -> Marker | None:
    frame = m.frame
    loop = Loop(len(m.heap.trail), frame.doubt, frame.routine)

    def run() -> Marker | None:
        frame.loops.append(loop)
        try:
            ending = iterate(loop)
        finally:
            frame.loops.pop()
        return orelse() if ending is None else None if ending is BREAK else ending

    return _arrive(m, loop.breaks, run)


def _round(m: Machine, loop: Loop, body: Body) -> Marker | None:
    m.spend()
    loop.continues.mark = len(m.heap.trail)
    return _arrive(m, loop.continues, lambda: None if (ending := body()) is CONTINUE else ending)


def _arrive(m: Machine, landing: Landing, run: Body) -> Marker | None:
    """Run a body, then merge its path with those that jumped to the landing."""
    try:
        ending = run()
    except Failure:
        if not landing.states:
            raise
        ending = GONE
    if not landing.states:
        return ending
    if ending is None:
        m.wait(landing)
    else:
        m.jump(ending)
    m.land(landing)
    return None


def _fixed_point(m: Machine, loop: Loop, body: Body, optional: bool) -> None:
    since, deferred = dims.now(), len(m.deferred)
    for number in range(_MOST_ROUNDS):
        joiner = Joiner()
        joiner.since = since
        del m.deferred[deferred:]  # An early round may fail where its counter would keep it out.
        _perhaps(m, partial(_round, m, loop, body), optional or number > 0, joiner)
        if not joiner.changed:
            return


def _perhaps(
    m: Machine, run: Callable[[], Value], optional: bool, joiner: Joiner | None = None
) -> None:
    """Run code that may run zero times. Its failure is raised unless it is ``optional``."""
    failures: list[Failure] = []
    assumed: dict[Value, Value] = {}

    def attempt() -> Value:
        try:
            with m.summary(), m.meant(not optional), m.routinely(optional):
                result = run()
        except Failure as failure:
            failures.append(failure)
            raise
        assumed.update({} if optional else m.facts.assumptions())
        return result

    m.fork([lambda: None, attempt], joiner)
    for pair, otherwise in assumed.items():
        m.heap.set(m.facts.store, ("assumed", pair), otherwise)
    if failures and failures[0].reportable and not optional:
        raise failures[0]


def comprehend(
    m: Machine, clauses: Sequence[ast.comprehension], element: Callable[[], Value]
) -> list[Value]:
    """The items of a comprehension."""
    outer = m.frame.scope
    items = sequences.items_of(m, expressions.evaluate(m, clauses[0].iter))
    scope = m.heap.new_store(Scope(outer.module, outer))
    scope[COMPREHENSION] = True

    def summary(make: Callable[[], list[Value]], optional: bool, run: Value = None) -> list[Value]:
        made: list[Value] = []
        scope[COMPREHENSION] = False
        _perhaps(m, lambda: made.extend(make()), optional)
        optional = optional or any(type(item) is Many and item.optional for item in made)
        exact = run is not None and len(made) == 1 and type(made[0]) not in RUNS
        count = sequences.length(m, (run,)) if exact else None
        return [Many(sequences.any_item(made), optional, count)] if made else []

    def one(depth: int, item: Value, passed: int = 0) -> list[Value]:
        m.spend()
        clause = clauses[depth]
        if not passed:
            statements.assign(m, clause.target, element_of(item))
        for number, test in enumerate(clause.ifs[passed:], passed + 1):
            truth = expressions.condition(m, test)
            if isinstance(truth, Maybe):
                return summary(partial(filtered, truth, depth, item, number), optional=True)
            if not truth:
                return []
        if depth + 1 == len(clauses):
            return [element()]
        inner = expressions.evaluate(m, clauses[depth + 1].iter)
        return over(depth + 1, sequences.items_of(m, inner))

    def filtered(truth: Maybe, depth: int, item: Value, passed: int) -> list[Value]:
        m.facts.assume(truth, True)
        return one(depth, item, passed)

    def over(depth: int, items: list[Value]) -> list[Value]:
        results: list[Value] = []
        fuel, built = m.fuel, m.built
        for position, item in enumerate(items):
            if fuel - m.fuel > _allowance(m, m.built != built or _has_layer(item)):
                rest = sequences.summarised(m, items[position:])
                return results + summary(partial(one, depth, rest), False, rest)
            if type(item) in RUNS:
                optional = type(item) is Many and item.optional
                results += summary(partial(one, depth, item), optional, item)
            else:
                results += one(depth, item)
        return results

    with m.inside(scope):
        return over(0, items)
