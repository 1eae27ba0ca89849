"""Diffrax: ``diffeqsolve`` follows the vector field once, and stacks the states that it saves."""

from __future__ import annotations

from dataclasses import dataclass

from modkit.shapes.dialects.jax.transforms import Mapped
from modkit.shapes.dialects.jax.trees import traced
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval.native import implements
from modkit.shapes.rules.op import Op
from modkit.shapes.rules.suspects import LAST_STATE
from modkit.shapes.rules.table import rule

_TIME = Array((), dtypes.ANY_FLOAT)


@dataclass(eq=False)
class _Term(Custom):
    """Vector fields. A drift's result must broadcast to the state; a controlled one's need not."""

    drifts: tuple[Value, ...] = ()
    controlled: tuple[Value, ...] = ()


@dataclass(eq=False)
class _SaveAt(Custom):
    count: Dim
    fn: Value = None


@dataclass(eq=False)
class _Solution(Custom):
    ts: Value
    ys: Value

    def attribute(self, m: object, name: str) -> Value:
        return {"ts": self.ts, "ys": self.ys}.get(name, UNKNOWN)


implements("diffrax", "ODETerm")(lambda m, vector_field: _Term(drifts=(vector_field,)))
implements("diffrax", "ControlTerm")(lambda m, vector_field, control: _Term((), (vector_field,)))


@implements("diffrax", "MultiTerm")
def _multi_term(m: object, *terms: Value) -> _Term:
    known = [term for term in terms if isinstance(term, _Term)]
    return _Term(sum((t.drifts for t in known), ()), sum((t.controlled for t in known), ()))


@rule(diffrax="SaveAt")
def save_at(
    op: Op,
    *,
    t0: Value = False,
    t1: Value = False,
    ts: Value = None,
    steps: Value = False,
    fn: Value = None,
    subs: Value = None,
    **options: Value,
) -> Value:
    if subs is not None or (t0 is t1 is steps is False and ts is None):
        return UNKNOWN
    times = 0 if ts is None else op.ranked(op.converted(ts), 1)[0]
    if isinstance(t0, bool) and isinstance(t1, bool) and steps is False:
        return _SaveAt(times + int(t0) + int(t1), fn)
    return _SaveAt(dims.unknown_size(), fn)


@rule(diffrax="diffeqsolve")
def solve(
    op: Op,
    terms: Value,
    solver: Value,
    t0: Value,
    t1: Value,
    dt0: Value,
    y0: Value,
    args: Value = None,
    *,
    saveat: Value = None,
    **options: Value,
) -> Value:
    for time in t0, t1, dt0:
        if isinstance(time, Array):
            op.operands[:] = [time]
            op.same_shape(time.shape, (), "one number each for t0, t1 and dt0")
    state = traced(op, y0)

    def fits(y: Value, slope: Value) -> Value:
        if isinstance(y, Array) and isinstance(slope, Array):
            field = Op(op.context, "the result of diffeqsolve's vector field")
            field.broadcast_to(field.array(slope).shape, y.shape)
        return y

    if isinstance(terms, _Term):
        for drift in terms.drifts:
            op.context.map_leaves(fits, state, op.context.call(drift, _TIME, state, args))
        for function in terms.controlled:
            op.context.call(function, _TIME, state, args)
    # A solve that runs until an event is meant to give one state, such as an equilibrium.
    may_lack_times = saveat is None and options.get("event") is None
    saveat = _SaveAt(1) if saveat is None else saveat
    if not isinstance(saveat, _SaveAt):
        return UNKNOWN
    saved = state if saveat.fn is None else op.context.call(saveat.fn, _TIME, state, args)
    times = Mapped(op, saveat.count)
    ys = times.put(saved, 0)
    if may_lack_times:
        ys = op.context.map_leaves(_as_last_state, ys)
    return _Solution(times.put(_TIME, 0), ys)


def _as_last_state(y: Value) -> Value:
    return y.replace(meaning=LAST_STATE) if isinstance(y, Array) and y.shape.count(1) == 1 else y


DIALECT = Dialect(arrays=JAX, read_only=("diffrax.",), callers=("diffrax.",), objects=("diffrax.",))
