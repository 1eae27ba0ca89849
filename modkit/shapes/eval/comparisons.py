"""Truth, comparison and ``isinstance``: decided where that is certain, and otherwise a `Maybe`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from modkit.shapes import rules
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import (
    ABSENT,
    CONSTANTS,
    RUNS,
    Box,
    Class,
    Descriptor,
    Either,
    Function,
    Instance,
    Iterator,
    Maybe,
    Members,
    Namespace,
    Partial,
    Row,
    Truth,
    has_run,
    unboxed,
)
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Native, Scalar, Unknown, Value
from modkit.shapes.eval import attributes, container_methods, external, sequences
from modkit.shapes.state.display import is_literal
from modkit.shapes.state.facts import depends_on_data, role_of
from modkit.shapes.state.joins import element_of, is_vague, one_of
from modkit.shapes.state.unknowns import NamedUnknown

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

SIGNS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_OBJECTS = frozenset({Class, Descriptor, Function, Iterator, Namespace, Native, Partial})
_MEASURES = frozenset({int, Sym, tuple, DType})


class RankNeeded(Exception):
    """Raised when library code needs the number of ``axes``. The caller then tries each rank."""

    def __init__(self, axes: Variadic) -> None:
        self.axes = axes


def truth(m: Machine, value: Value) -> Truth:
    """``bool(value)``."""
    if type(value) is bool or type(value) is Maybe:
        return value
    if isinstance(value, Dim):
        m.frame.measured = True
        return negated(_sizes_equal(m, value, 0))
    kind = type(value)
    if kind in CONSTANTS or kind is range:
        return bool(value)
    if isinstance(value, tuple | list):
        return any(type(item) not in RUNS for item in value) or (bool(value) and Maybe())
    if kind is dict:
        return truth(m, sequences.items_of(m, value))
    if type(value) is NamedUnknown and value.is_config:
        return m.facts.resolve(value.truth)
    if type(value) is Either:
        return for_options(value, lambda option: truth(m, option))
    if kind is Instance:
        for name in ("__bool__", "__len__"):
            if (method := attributes.special(m, value, name)) is not ABSENT:
                return truth(m, m.call(method))
        return True
    return _is_object(value) or Maybe()


def _is_object(value: Value) -> bool:
    """Whether this is surely a function, a class or the like, and so no constant."""
    if type(value) is External:
        return value.name.startswith(dialect_of(value.name).objects)
    return type(value) in _OBJECTS or isinstance(value, Native | Box)


def negated(test: Truth) -> Truth:
    """``not test``."""
    if not isinstance(test, Maybe):
        return not test
    return Maybe(((test, False, True), *test.if_false), ((test, True, True), *test.if_true))


def all_of(tests: Iterable[Truth]) -> Truth:
    """Whether all are true."""
    undecided = []
    for test in tests:
        if test is False:
            return False
        if isinstance(test, Maybe):
            undecided.append(test)
    if len(undecided) < 2:
        return undecided[0] if undecided else True
    return Maybe(tuple(fact for test in undecided for fact in test.if_true))


def any_of(tests: Iterable[Truth]) -> Truth:
    """Whether any is true."""
    return negated(all_of(map(negated, tests)))


def for_options(value: Either, test: Callable[[Value], Truth]) -> Truth:
    """Apply a test to each option of an `Either`. Assuming the outcome narrows the options."""
    outcomes = [(option, test(option)) for option in value.options]
    passing = [option for option, outcome in outcomes if outcome is not False]
    failing = [option for option, outcome in outcomes if outcome is not True]
    if not passing or not failing:
        return bool(passing)
    return Maybe(((value, one_of(passing), True),), ((value, one_of(failing), True),))


def compare(m: Machine, op: type, a: Value, b: Value) -> Value:
    """``a < b`` and its like, which for arrays is an array."""
    if op is ast.Is or op is ast.IsNot:
        same = m.facts.resolve(identical(a, b))
        return same if op is ast.Is else negated(same)
    if type(a) in _MEASURES:
        m.frame.measured = True
    if op is ast.In or op is ast.NotIn:
        found = contains(m, b, a)
        return found if op is ast.In else negated(found)
    sign, apply = SIGNS[op]
    if type(a) in CONSTANTS and type(b) in CONSTANTS:
        return container_methods.compute(apply, a, b)
    if type(unboxed(a)) is Array or type(unboxed(b)) is Array:
        return external.run(m, rules.binary, sign, a, b)
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return _compare_unknown(m, op, a, b)
    if op is ast.Eq or op is ast.NotEq:
        return equal(m, a, b) if op is ast.Eq else negated(equal(m, a, b))
    if isinstance(a, Dim) and isinstance(b, Dim):
        return _ordered(m, op, a, b)
    return container_methods.compute(apply, a, b) if is_literal(a) and is_literal(b) else Maybe()


def _compare_unknown(m: Machine, op: type, a: Value, b: Value) -> Value:
    """Compare with an unknown value. Two settings compare as sizes; others may be arrays."""
    a, b = (x.as_size() if type(x) is NamedUnknown and x.is_config else x for x in (a, b))
    if op not in (ast.Eq, ast.NotEq) or not (isinstance(a, Dim) and isinstance(b, Dim)):
        return UNKNOWN
    same = _sizes_equal(m, a, b) or Maybe()
    return same if op is ast.Eq else negated(same)


def identical(a: Value, b: Value) -> Truth:
    """``a is b``."""
    if type(b) is Either:
        a, b = b, a
    if type(a) is Either:
        return for_options(a, lambda option: identical(option, b))
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a.is_none if type(a) is NamedUnknown and b is None else Maybe()
    if a is None or b is None:
        other = b if a is None else a
        return Maybe() if type(other) is External and not _is_object(other) else other is None
    if type(a) is type(b) and type(a) in (bool, type(...), Class, Function):
        return a is b
    if type(a) is External and type(b) is External:
        return a == b or (not a.name.startswith("builtins.") and Maybe())
    if type(a) is Instance and type(b) is Instance:
        # One instance may stand for all the like items of a list.
        return a is b and (a.cls.frozen or Maybe())
    definite = (CONSTANTS | {tuple, list, dict, Instance, Class, Function}) >= {type(a), type(b)}
    return Maybe() if type(a) is type(b) or not definite else False


def equal(m: Machine, a: Value, b: Value) -> Truth:
    """``a == b``, for values that are not arrays."""
    if type(b) is Either:
        a, b = b, a
    left, right = type(a), type(b)
    if type(a) is Either:
        return for_options(a, lambda option: equal(m, option, b))
    if left in CONSTANTS and right in CONSTANTS:
        return bool(a == b)
    if isinstance(a, Dim) and isinstance(b, Dim):
        return _sizes_equal(m, a + 0, b + 0)
    if left is DType or right is DType:
        return truth(m, rules.binary(m, "==", a, b))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list) and Members not in (left, right):
        return isinstance(a, list) == isinstance(b, list) and _sequences_equal(m, a, b)
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return Maybe()
    if a is None or b is None or (left is right and left in (Class, Function, External)):
        return identical(a, b) if Array not in (left, right) else Maybe()
    if type(a) is Instance and right is Instance and a.cls.fields is None:
        return Maybe() if a.cls.find("__eq__") is not ABSENT else identical(a, b)
    kinds = {_family(a), _family(b)}
    return Maybe() if None in kinds or len(kinds) == 1 else False


def _family(value: Value) -> str | None:
    """A value's family, such as ``number``, or None. Values of two families are never equal."""
    kind = value.kind if isinstance(value, Scalar) else type(value)
    if kind in (int, bool, float, Sym):
        return "number"
    if type(value) is Instance and value.cls.find("__eq__") is ABSENT:
        return "object"
    return "tuple" if kind is Row else kind.__name__ if kind in (str, tuple, list, dict) else None


def _sizes_equal(m: Machine, a: Dim, b: Dim) -> Truth:
    if type(a) is int and type(b) is int:
        return a == b
    if m.frame.is_library and 1 in (a, b) and depends_on_data(a - b) and _spells_one(m):
        return False
    result = m.facts.equal(a, b)
    if isinstance(result, Maybe):
        _ask_for_rank(m, a, b)
        if not m.frame.is_library:
            m.findings.related.add(frozenset((a, b)))
            m.findings.compared.add(frozenset(dims.symbols(a - b)))
    elif result is False and _may_be_small(m, a, b):
        return Maybe()
    return result


def _spells_one(m: Machine) -> bool:
    """Whether the comparison is with a literal 1, as for broadcasting, and not a layer's size."""
    node = m.frame.node
    sides = [node.left, *node.comparators] if type(node) is ast.Compare else []
    parts = (part for side in sides for part in getattr(side, "elts", [side]))
    return any(type(part) is ast.Constant and part.value == 1 for part in parts)


def _ordered(m: Machine, op: type, a: Dim, b: Dim) -> Truth:
    if is_vague(a) or is_vague(b) or _may_be_small(m, a, b):
        return Maybe()
    low, high = (a + 0, b + 0) if op in (ast.Lt, ast.LtE) else (b + 0, a + 0)
    result = dims.less(low, high) if op in (ast.Lt, ast.Gt) else dims.less_equal(low, high)
    if result is None:
        _ask_for_rank(m, a, b)
    return Maybe() if result is None else result


def _may_be_small(m: Machine, a: Dim, b: Dim) -> bool:
    """Whether a symbol here is only guessed to be a size, and so may be zero or negative."""
    roles = ("argument",) if m.frame.is_library else ("argument", "field", "length", "setting")
    return any(role_of(symbol) in roles for symbol in dims.symbols(a) ^ dims.symbols(b))


def _ask_for_rank(m: Machine, a: Dim, b: Dim) -> None:
    constant = a if type(a) is int else b
    if m.frame.splits and type(constant) is int and abs(constant) > 1:
        axes = m.facts.counted_by(a - b)
        if axes is not None and axes not in m.unsplit:
            raise RankNeeded(axes)


def _sequences_equal(m: Machine, a: Sequence[Value], b: Sequence[Value]) -> Truth:
    m.spend()
    tests = []
    for end in (0, -1):
        while a and b and (a[end] is b[end] or not has_run((a[end], b[end]))):
            if type(a[end]) not in RUNS:
                tests.append(equal(m, a[end], b[end]))
            elif type(a[end]) is not Variadic:
                tests.append(Maybe())
            a, b = (a[1:], b[1:]) if end == 0 else (a[:-1], b[:-1])
    if not has_run(a):
        a, b = b, a
    if not has_run(a):
        return not (a or b) and all_of(tests)
    if not has_run(b) and sum(type(item) not in RUNS for item in a) > len(b):
        return False
    learnable = len(a) == 1 and all(type(item) in (int, Sym, Variadic) for item in b)
    rest = Maybe(((a[0], tuple(b), True),)) if learnable and m.facts.is_open(a[0]) else Maybe()
    return all_of([*tests, rest])


def contains(m: Machine, container: Value, item: Value) -> Truth:
    """``item in container``."""
    match container:
        case dict():
            found, certain = sequences.lookup(container, item)
            return found is not ABSENT if certain else Maybe()
        case str() | range() if type(item) in (str, int):
            return truth(m, container_methods.compute(container.__contains__, item))
        case tuple() | list() | Iterator():
            items = container.items if isinstance(container, Iterator) else container
            return any_of(
                all_of([equal(m, element_of(other), item), Maybe()])
                if type(other) in RUNS
                else equal(m, other, item)
                for other in items
            )
    method = attributes.special(m, container, "__contains__")
    if isinstance(container, Custom) and not isinstance(container, Unknown):
        method = container.attribute(m, "__contains__")
    return Maybe() if method is ABSENT else truth(m, m.call(method, item))
