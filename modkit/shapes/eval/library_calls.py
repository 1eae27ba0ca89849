"""Calls into a library's source: remembered where they are pure, and tried rank by rank."""

from __future__ import annotations

import ast
from functools import partial
from typing import TypeGuard, cast

from modkit.shapes.domain.arrays import Array, Variadic, variadic_at
from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import ABSENT, Box, Function, Instance, has_run, is_entry
from modkit.shapes.domain.values import UNKNOWN, External, Scalar, Unknown, Value
from modkit.shapes.eval import calls, rank_memo
from modkit.shapes.eval.comparisons import RankNeeded
from modkit.shapes.state.machine import Machine
from modkit.shapes.state.modules import likely_arrays

_HIGHEST_RANK, _MOST_SPLITS = 5, 2


def call(m: Machine, function: Function, args: list[Value], kwargs: calls.Keywords) -> Value:
    """Call a function in a library's source."""
    if watcher := dialect_of(function.module.name).watchers.get(function.name):
        names = (arg.arg for arg in function.node.args.args)
        if message := watcher(dict(zip(names, args, strict=False)) | kwargs):
            m.findings.suspect(m.chain(), message)
    if not m.frame.is_library or (args and is_entry(function, args[0])):
        args = _with_arrays(function, args)
        arrays = (arg for arg in args if type(arg) is Array)
        ranks = {axes for array in arrays for axes in array.shape if type(axes) is Variadic}
        if len(ranks) > _MOST_SPLITS and function.owner is None:
            return UNKNOWN  # Trying ranks would take long and settle nothing.
        if ranks:
            args = _opened(m, args)
            run = partial(_by_rank, m, function, args, kwargs, _MOST_SPLITS)
            return rank_memo.call(m, (function, args, kwargs), run)
    if function.name == "__init__" and args and type(args[0]) is Instance and not args[0].attrs:
        return _construct(m, function, args, kwargs)
    key = _memo_key(function, args, kwargs)
    if key in m.memo:
        return m.memo[key]
    lessons = m.facts.lessons
    result = calls.invoke(m, function, args, kwargs, splits=m.frame.splits)
    if key is not None and lessons == m.facts.lessons and _frozen(result) is not ABSENT:
        m.memo[key] = result
    return result


def _construct(m: Machine, function: Function, args: list[Value], kwargs: calls.Keywords) -> Value:
    """Run a layer's constructor, or copy the attributes of a layer that was built just like it."""
    layer, lessons = cast(Instance, args[0]), m.facts.lessons
    given = _frozen((*args[1:], *kwargs, *kwargs.values()))
    key = (function, layer.cls, len(args), given)
    if key in m.memo:
        for name, value in m.memo[key].items():
            m.heap.set(layer.attrs, name, value)
        return None
    result = calls.invoke(m, function, args, kwargs, splits=m.frame.splits)
    is_pure = lessons == m.facts.lessons and layer.cls.scope.module.is_library
    if is_pure and ABSENT not in (given, _frozen(tuple(layer.attrs.values()))):
        m.memo[key] = dict(layer.attrs)
    return result


def _memo_key(function: Function, args: list[Value], kwargs: calls.Keywords) -> Value:
    """The memo key for a call of a plain function on immutable arguments, or else None."""
    if function.owner is not None or function.scope.parent is not None:
        return None
    key = _frozen((*args, *kwargs, *kwargs.values()))
    return None if key is ABSENT else (function, len(args), key)


def _frozen(value: Value) -> Value:
    kind = type(value)
    if kind in (int, str, Sym, DType, External) or value is None:
        return value
    if type(value) is tuple:
        items = tuple(map(_frozen, value))
        return ABSENT if any(item is ABSENT for item in items) else items
    if type(value) is Scalar:
        return kind, value.kind
    if isinstance(value, Box):
        return kind, _frozen(value.array)
    if type(value) is Array:
        return kind, value, value.deliberate, value.heads, value.meaning
    return (kind, value) if kind in (bool, float) else ABSENT


def _with_arrays(function: Function, args: list[Value]) -> list[Value]:
    """Turn each unknown argument whose parameter is annotated as an array into an array."""
    if not any(isinstance(arg, Unknown) for arg in args) or has_run(args):
        return args
    declared = [_first_option(arg.annotation) for arg in function.node.args.args]
    library = dialect_of(function.module.name).arrays or likely_arrays(function.module)
    is_array = {i for i, name in enumerate(declared) if name in ("Array", "Operand")}
    return [
        library.adopt(a.as_array()) if isinstance(a, Unknown) and i in is_array else a
        for i, a in enumerate(args)
    ]


def _first_option(annotation: ast.expr | None) -> str:
    """The name in an annotation, or the first name in ``Operand | Sparse``."""
    if isinstance(annotation, ast.BinOp) and not isinstance(annotation.right, ast.Constant):
        return _first_option(annotation.left)
    return annotation.id if isinstance(annotation, ast.Name) else ""


def _has_open_rank(value: Value) -> TypeGuard[Array]:
    return type(value) is Array and variadic_at(value.shape) is not None


def _opened(m: Machine, args: list[Value]) -> list[Value]:
    """The arguments, with lost axes replaced by ones that the callee's guards can pin down."""
    fresh: dict[Variadic, Variadic] = {}

    def opened(size: Dim | Variadic) -> Dim | Variadic:
        if type(size) is not Variadic or m.facts.is_open(size):
            return size
        return fresh.get(size) or fresh.setdefault(size, m.facts.new_axes())

    return [a.replace(map(opened, a.shape)) if _has_open_rank(a) else a for a in args]


def _by_rank(
    m: Machine, function: Function, args: list[Value], kwargs: calls.Keywords, splits: int
) -> Value:
    """Call a library's function, with each rank in turn if it needs to know one."""
    mark = m.heap.branch()
    try:
        return calls.invoke(m, function, args, kwargs, splits=splits > 0)
    except RankNeeded as need:
        axes = need.axes
    m.heap.rewind(mark)
    sizes, rest = m.facts.new_sizes("?" * (_HIGHEST_RANK + 1)), m.facts.new_axes()
    m.unsplit.add(rest)
    survivors: list[tuple[Value, ...]] = []
    unchanged: list[bool] = []

    def case(shape: tuple[Value, ...]) -> Value:
        m.facts.learn(axes, shape)
        result = m.facts.resolve(_by_rank(m, function, args, kwargs, splits - 1))
        survivors.append(shape)
        unchanged.append(type(result) is Array and result.shape == m.facts.resolve(first.shape))
        return result

    first = next(filter(_has_open_rank, args))
    shapes = [*(sizes[len(sizes) - rank :] for rank in range(len(sizes))), (rest, *sizes)]
    result = m.fork([partial(case, shape) for shape in shapes])
    if len(survivors) > 1 and survivors[0]:
        m.facts.learn(axes, (m.facts.new_axes(), *survivors[0]))
    return result.replace(first.shape) if all(unchanged) and type(result) is Array else result
