"""Remembers a library's call on arrays of unknown rank, which is slow because each rank is tried.

Such calls seldom have the very same symbols, so they are compared with their symbols numbered.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import Instance, Maybe
from modkit.shapes.domain.values import Value
from modkit.shapes.eval import layer_memo
from modkit.shapes.state.facts import role_of

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_Unknown = Sym | Variadic


def call(m: Machine, given: Value, run: Callable[[], Value]) -> Value:
    """Run a call, or reuse the result and the facts of one that differs only in its symbols."""
    parts = layer_memo.snapshot(m, [given])
    if parts is None:
        return run()
    unknowns: dict[_Unknown, int] = {}
    key = tuple(_numbered(m, part, unknowns) for part in parts)
    if key in m.memo:
        old, lessons, result = m.memo[key]
        renamed = dict(zip(old, unknowns, strict=True))
        for unknown, lesson in lessons.items():
            m.facts.learn(renamed[unknown], _renamed(m, lesson, renamed))
        return _renamed(m, result, renamed)
    mark = m.heap.branch()
    result = m.facts.resolve(run())
    lessons = {
        unknown: m.facts.resolve((unknown,) if type(unknown) is Variadic else unknown)
        for unknown in unknowns
        if unknown in m.facts.store
    }
    # What is learnt of a parameter or a setting may be a finding, which names its own line.
    is_quiet = {"parameter", "setting"}.isdisjoint(map(role_of, lessons))
    if is_quiet and layer_memo.can_repeat(m, mark, result) and not m.facts.assumed_since(mark):
        m.memo[key] = (list(unknowns), lessons, result)
    return result


def _numbered(m: Machine, part: object, unknowns: dict[_Unknown, int]) -> object:
    match part:
        case Array():
            return part.dtype, part.library, *(_numbered(m, n, unknowns) for n in part.shape)
        case Variadic():
            return unknowns.setdefault(part, len(unknowns)), part.most, m.facts.is_open(part)
        case Sym():
            found = sorted(dims.symbols(part), key=str)
            numbers = [unknowns.setdefault(symbol, len(unknowns)) for symbol in found]
            return str(part), *numbers, *map(role_of, found), *map(dims.lower_bound, found)
        case Instance():
            return part.cls
        case Maybe() if not (part.if_true or part.if_false):
            return Maybe
    return part


def _renamed(m: Machine, value: Value, renamed: dict[_Unknown, _Unknown]) -> Value:
    """Rewrite a remembered value in this call's symbols. Symbols that the call made are new."""
    match value:
        case Array():
            return value.replace(cast(Shape, _renamed(m, value.shape, renamed)))
        case tuple():
            return tuple(_renamed(m, item, renamed) for item in value)
        case Variadic():
            fresh = m.facts.new_axes(most=value.most) if m.facts.is_open(value) else Variadic()
            return renamed.setdefault(value, fresh)
        case Sym():
            for symbol in dims.symbols(value) - renamed.keys():
                is_lost, low = dims.origin_of(symbol) is None, dims.lower_bound(symbol)
                renamed[symbol] = (
                    dims.symbol("?", None, low) if is_lost else m.facts.new_sizes("?")[0]
                )
            return dims.substitute(value, cast(dict[Sym, Dim], renamed))
    return value
