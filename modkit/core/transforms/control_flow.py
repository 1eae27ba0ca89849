"""``jax.lax``'s loops and ``cond``, for functions that write buffers or draw random keys."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.typing import ArrayLike

from modkit.core.jit.eager_loops import as_variable, run_loop
from modkit.core.state.cells import Cell
from modkit.core.state.host_reports import Report, send_by_callback
from modkit.core.state.ownership import is_eager
from modkit.core.state.scope import TransformBoundary, commit
from modkit.core.transforms.loop_state import (
    LoopState,
    TraceAgain,
    flattened,
    for_each_pass,
    matching_leaves,
    passing,
    refuse_captures,
)
from modkit.core.transforms.module_args import StandIns, as_input, is_part, shelled_modules
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError

Carry = TypeVar("Carry")
X = TypeVar("X")
Y = TypeVar("Y")

_FIRST = np.uint32(0)


def _check_functions(op: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentTypeError(
                f"takes a function, such as a lambda, got {type(function).__name__}", op=op
            )


def scan(
    f: Callable[[Carry, X], tuple[Carry, Y]],
    init: Carry,
    xs: X | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Carry, Y]:
    """``jax.lax.scan``, in which each pass draws its own keys and sees earlier passes' writes.

    ``f(carry, x)`` returns ``(carry, y)``, for each ``x`` along the first axis of ``xs``, or else
    ``length`` times. The result is the last carry and the stacked ``y``. A module in ``xs`` is a
    stack of layers, each of which writes its own buffers.
    """
    _check_functions("mk.scan", f)
    if length is not None and length < 0:
        raise ArgumentError(f"takes a length of 0 or more, got {length}", op="mk.scan")
    state, (start, rebuild) = LoopState(), flattened(init)
    stacked = shelled_modules(xs, lambda _: True, 0)
    sliced: list[Cell] = []

    def loop(arrays: list[jax.Array]) -> Any:
        def body(passed: Any, x: Any) -> Any:
            count, arrays, leaves = passed
            stand_ins = StandIns()
            with state.iteration(arrays, count) as scope:
                result = f(rebuild(leaves), stand_ins.open(x))
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise ArgumentTypeError(
                        f"needs a body that returns (carry, y), got {jax.tree.structure(result)}",
                        op="mk.scan",
                    )
                leaves = matching_leaves(rebuild(leaves), result[0], "mk.scan")
            sliced[:] = [cell for cell, _, _ in stand_ins.written()]
            rows = [array for _, array, _ in stand_ins.written()]
            reports = for_each_pass(scope.reports, count, reverse)
            return (count + 1, arrays, leaves), (result[1], rows, reports)

        return jax.lax.scan(body, (_FIRST, arrays, start), stacked, length, reverse, unroll)

    (_, arrays, end), (ys, rows, reports) = state.settle(loop)
    state.commit(arrays, reports)
    commit(zip(sliced, rows, strict=True), ())
    return rebuild(end), ys


def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[jax.Array, Carry], Carry],
    init_val: Carry,
    *,
    unroll: int | bool | None = None,
) -> Carry:
    """``jax.lax.fori_loop``: ``carry = body_fun(i, carry)`` for ``i`` in ``range(lower, upper)``.

    It carries keys and buffers as ``mk.scan`` does. It has a gradient unless a bound is traced.
    """
    _check_functions("mk.fori_loop", body_fun)
    for bound in lower, upper:
        if np.shape(bound) != () or not jnp.issubdtype(
            getattr(bound, "dtype", type(bound)), jnp.integer
        ):
            raise ArgumentTypeError(f"takes integers as bounds, got {bound!r}", op="mk.fori_loop")

    def step(state: tuple[Any, Carry]) -> tuple[Any, Carry]:
        index, carry = state
        new = body_fun(index, carry)
        matching_leaves(carry, new, "mk.fori_loop")
        return index + 1, new

    start: tuple[Any, Carry] = (lower, init_val)
    if not any(isinstance(bound, jax.core.Tracer) for bound in (lower, upper)):
        length = max(operator.index(upper) - operator.index(lower), 0)  # type: ignore[arg-type]
        return scan(lambda s, _: (step(s), None), start, None, length, unroll=unroll or 1)[0][1]
    if unroll not in (None, False, 1) or unroll is True:
        raise ArgumentTypeError("can unroll only between bounds that are known", op="mk.fori_loop")
    return while_loop(lambda state: state[0] < upper, step, start)[1]


def while_loop(
    cond_fun: Callable[[Carry], ArrayLike], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """``jax.lax.while_loop``: ``carry = body_fun(carry)`` for as long as ``cond_fun(carry)``.

    It carries keys and buffers as ``mk.scan`` does, and ends at the first check that fails. Like
    JAX's, it has no reverse-mode gradient.
    """
    _check_functions("mk.while_loop", cond_fun, body_fun)
    state, (start, rebuild) = LoopState(), flattened(init_val)
    checks: list[Report] = []
    observed: list[Report] = []

    def goes_on(carry: Carry) -> jax.Array:
        answer = jnp.asarray(cond_fun(carry))
        if answer.shape != () or answer.dtype != bool:
            raise ShapeError(
                f"needs a condition that gives one bool, got {jax.typeof(answer).str_short()}",
                op="mk.while_loop",
            )
        return answer

    def loop(arrays: list[jax.Array]) -> Any:
        def body(passed: Any) -> Any:
            _, count, arrays, leaves, _ = passed
            with state.iteration(arrays, count) as scope:
                carry = body_fun(rebuild(leaves))
                leaves = matching_leaves(rebuild(leaves), carry, "mk.while_loop")
                again = goes_on(carry)  # here, since JAX's condition can have no effects
            refuse_captures(scope.reports, "mk.while_loop")
            found = [report for report in scope.reports if report.is_check]
            known, checks[:] = len(checks), found
            if len(found) != known:
                raise TraceAgain
            for report in scope.reports:
                if report.is_check:
                    again &= report.arrays[0].all()
                else:  # the number of passes is not known, so no output could hold them all
                    send_by_callback(report)
                    observed.append(report)
            return again, count + 1, arrays, leaves, [list(check.arrays) for check in found]

        passed = (first, _FIRST, arrays, start, list(map(passing, checks)))
        return jax.lax.while_loop(lambda passed: passed[0], body, passed)

    first = goes_on(rebuild(map(jnp.asarray, start)))
    _, _, arrays, end, last = state.settle(loop)
    if observed and is_eager():
        jax.effects_barrier()  # so that the hooks have run
    state.commit(arrays, [replace(c, arrays=a) for c, a in zip(checks, last, strict=True)])
    result: Carry = rebuild(end)
    return result


@dataclass
class _Branch:
    """One side of ``cond``, traced. ``run()`` gives its result, its writes and its reports."""

    run: Callable[[], Any]
    result: Any
    cells: list[Cell]
    reports: list[Report]


def _traced(function: Callable[..., Any], operands: Sequence[Any]) -> _Branch:
    boundary, scopes = TransformBoundary(), []

    def body() -> Any:
        with boundary.scope() as scope:
            result = function(*jax.tree.map(_as_operand, operands, is_leaf=is_part))
        refuse_captures(scope.reports, "mk.cond")
        scopes.append(scope)
        return result, list(scope.written.values()), [list(r.arrays) for r in scope.reports]

    jaxpr, types = jax.make_jaxpr(body, return_shape=True)()
    tree, scope = jax.tree.structure(types), scopes[-1]
    reports = [replace(r, arrays=a) for r, a in zip(scope.reports, types[2], strict=True)]
    return _Branch(
        lambda: jax.tree.unflatten(tree, jaxpr_as_fun(jaxpr)()),
        types[0],
        list(scope.written),
        reports,
    )


def _as_variable(leaf: Any) -> Any:
    return leaf if is_part(leaf) else as_variable(as_input(leaf))


def _as_operand(leaf: Any) -> Any:
    return leaf if is_part(leaf) else jnp.asarray(leaf)


def _if_taken(deliver: Callable[..., None], taken: Any, *arrays: Any) -> None:
    if np.any(taken):  # it has an axis for each vmap around the cond
        deliver(*arrays)


def cond(
    pred: ArrayLike, true_fun: Callable[..., Y], false_fun: Callable[..., Y], *operands: Any
) -> Y:
    """``jax.lax.cond``: ``true_fun(*operands)`` if ``pred``, or else ``false_fun(*operands)``.

    Both must return the same shapes and dtypes. Only the branch that is taken writes buffers,
    runs hooks and fails checks.
    """
    _check_functions("mk.cond", true_fun, false_fun)
    if np.shape(pred) != ():
        raise ShapeError(
            f"takes one bool, got shape {np.shape(pred)}. To choose by element, use jnp.where",
            op="mk.cond",
        )
    pred, operands = jax.tree.map(_as_variable, (pred, operands), is_leaf=is_part)
    branches = _traced(true_fun, operands), _traced(false_fun, operands)
    forms = [jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", _bare(b.result)) for b in branches]
    if forms[0] != forms[1]:
        raise ShapeError(
            f"needs branches that return alike, got {forms[0]} and {forms[1]}", op="mk.cond"
        )
    cells = list(dict.fromkeys(cell for branch in branches for cell in branch.cells))
    before = {cell: cell.value for cell in cells}

    def take(taken: _Branch) -> Any:
        result, written, reported = taken.run()
        after = before | dict(zip(taken.cells, written, strict=True))
        arrays = [
            reported if branch is taken else list(map(passing, branch.reports))
            for branch in branches
        ]
        return result, list(after.values()), arrays, [branch is taken for branch in branches]

    result: Y
    choose = partial(jax.lax.cond, pred, *(partial(take, branch) for branch in branches))
    result, after, arrays, flags = run_loop(choose)
    reports = [
        replace(report, arrays=values)
        if report.is_check
        else Report([flag, *values], partial(_if_taken, report.deliver))
        for branch, reported, flag in zip(branches, arrays, flags, strict=True)
        for report, values in zip(branch.reports, reported, strict=True)
    ]
    commit(zip(cells, after, strict=True), reports)
    return result


def _bare(result: Any) -> Any:
    """The result, with a list of its arrays in place of each module."""
    return jax.tree.map(lambda n: jax.tree.leaves(n) if is_part(n) else n, result, is_leaf=is_part)
