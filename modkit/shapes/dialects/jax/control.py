"""The loops and branches of ``jax.lax``. Each body is followed once, as JAX traces it once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from modkit.shapes.dialects.jax.transforms import Mapped
from modkit.shapes.dialects.jax.trees import alike, map_arrays, pair, traced
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.op import Op, sequence
from modkit.shapes.rules.table import rule


def _loop(op: Op, init: Value, step: Callable[[Value], tuple[Value, Value]]) -> tuple[Value, Value]:
    """The final carry, and what else one step gives."""
    carry = traced(op, init)
    types: list[dtypes.DType] = []

    def note_type(array: Array) -> Array:
        types.append(array.dtype)
        return array

    map_arrays(op, note_type, carry)
    # A weak type takes on the type that the body gives it, and the body is traced again.
    for _ in range(1 + any(dtype.weak for dtype in types)):
        result, other = step(carry)
        carry = alike(op, carry, traced(op, result), "its carry in and out", yielding=True)
    return carry, other


@rule(lax="scan")
def scan(
    op: Op,
    f: Value,
    init: Value,
    xs: Value = None,
    length: Value = None,
    reverse: Value = False,
    unroll: Value = 1,
) -> Value:
    steps = Mapped(op, None if length is None else op.size(length))
    x = steps.take(xs, 0)
    carry, y = _loop(op, init, lambda c: pair(op, op.context.call(f, c, x), "(carry, output)"))
    return carry, steps.put(y, 0)


@rule(lax="map")
def sequential_map(op: Op, f: Value, xs: Value, *, batch_size: Value = None) -> Value:
    steps = Mapped(op)
    return steps.put(op.context.call(f, steps.take(xs, 0)), 0)


@rule(lax="fori_loop")
def fori_loop(
    op: Op, lower: Value, upper: Value, body_fun: Value, init_val: Value, *, unroll: Value = None
) -> Value:
    counter = Array((), dtypes.ANY_INT)
    return _loop(op, init_val, lambda c: (op.context.call(body_fun, counter, c), None))[0]


@rule(lax="while_loop")
def while_loop(op: Op, cond_fun: Value, body_fun: Value, init_val: Value) -> Value:
    def step(carry: Value) -> tuple[Value, None]:
        _scalar(op, op.context.call(cond_fun, carry), "b")
        return op.context.call(body_fun, carry), None

    return _loop(op, init_val, step)[0]


def _scalar(op: Op, value: Value, kinds: str) -> None:
    op.operands.clear()
    op.same_shape(op.array(value, kinds).shape, (), "a condition of rank 0")


def _branches(op: Op, branches: Sequence[Value], operands: Sequence[Value]) -> Value:
    operands = [traced(op, operand) for operand in operands]
    result, *others = (traced(op, op.context.call(branch, *operands)) for branch in branches)
    for other in others:
        result = alike(op, result, other, "branches")
    return result


@rule(lax="cond")
def cond(op: Op, pred: Value, true_fun: Value, false_fun: Value, *operands: Value) -> Value:
    _scalar(op, pred, "")
    return _branches(op, [true_fun, false_fun], operands)


@rule(lax="switch")
def switch(op: Op, index: Value, branches: Value, *operands: Value) -> Value:
    _scalar(op, index, "ui")
    op.require(len(sequence(branches)) > 0, "at least one branch")
    return _branches(op, sequence(branches), operands)


@rule(lax="associative_scan")
def associative_scan(
    op: Op, fn: Value, elems: Value, reverse: Value = False, axis: Value = 0
) -> Value:
    steps = Mapped(op)
    steps.take(elems, axis)
    length = steps.size

    def halved(array: Array) -> Array:
        before, size, after = op.axis(array, axis)
        return array.replace((*before, size // 2, *after))

    # The function first sees every second element, and for a single element is never called.
    if length is not None and dims.less(1, length):
        runs = map_arrays(op, halved, elems)
        alike(op, runs, traced(op, op.context.call(fn, runs, runs)), "operands and results")
    return traced(op, elems)
