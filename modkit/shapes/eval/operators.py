"""Arithmetic and subscripts, on every kind of value."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence, Sized
from typing import TYPE_CHECKING, Any

from modkit.shapes import rules
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import (
    ABSENT,
    PLAIN_NUMBERS,
    Box,
    Class,
    Either,
    Error,
    Generic,
    Instance,
    Many,
    Maybe,
    Members,
    Text,
    has_run,
    unboxed,
)
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Scalar, Unknown, Value
from modkit.shapes.eval import (
    attributes,
    classes,
    container_methods,
    external,
    sequences,
    unknown_values,
)
from modkit.shapes.rules import dispatch
from modkit.shapes.state.display import is_literal
from modkit.shapes.state.escape import escape
from modkit.shapes.state.facts import role_of
from modkit.shapes.state.joins import is_vague
from modkit.shapes.state.unknowns import NamedUnknown

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

BINARY: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "add"),
    ast.Sub: ("-", "sub"),
    ast.Mult: ("*", "mul"),
    ast.Div: ("/", "truediv"),
    ast.FloorDiv: ("//", "floordiv"),
    ast.Mod: ("%", "mod"),
    ast.Pow: ("**", "pow"),
    ast.MatMult: ("@", "matmul"),
    ast.LShift: ("<<", "lshift"),
    ast.RShift: (">>", "rshift"),
    ast.BitAnd: ("&", "and"),
    ast.BitOr: ("|", "or"),
    ast.BitXor: ("^", "xor"),
}
"""Each operator's sign, and the name of its special method."""

APPLY: dict[type, Callable[[Any, Any], Any]] = {
    kind: getattr(operator, f"__{name}__") for kind, (_, name) in BINARY.items()
}
_UNARY: dict[type, tuple[str, str]] = {
    ast.USub: ("-", "neg"),
    ast.UAdd: ("+", "pos"),
    ast.Invert: ("~", "invert"),
}
_NUMBERS = frozenset({int, bool, float, complex})
POLYNOMIAL = frozenset({ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod})
_TYPES = frozenset({Class, External, Generic, type(None)})
_LARGEST = 2**128


def binary(m: Machine, op: type, a: Value, b: Value) -> Value:
    """``a + b`` and its like."""
    a, b = unboxed(a), unboxed(b)
    left, right = type(a), type(b)
    if left in _NUMBERS and right in _NUMBERS:
        return _numbers(m, op, a, b)
    if type(a) is Either:
        return m.each_option(a, lambda option: binary(m, op, option, b))
    if type(b) is Either:
        return m.each_option(b, lambda option: binary(m, op, a, option))
    sign, name = BINARY[op]
    if isinstance(a, Custom) and not isinstance(a, Unknown | Box):
        return m.call(a.attribute(m, f"__{name}__"), b)
    if left is Instance or right is Instance:
        return _overloaded(m, name, a, b)
    if left is Array or right is Array:
        return external.run(m, rules.binary, sign, a, b)
    if (
        NamedUnknown in (left, right)
        and op is not ast.BitOr
        and not (isinstance(a, tuple | list | str) or isinstance(b, tuple | list | str))
    ):
        return unknown_values.binary(m, op, a, b)
    if isinstance(a, Dim) and isinstance(b, Dim):
        if op in (ast.Add, ast.Sub) and not m.frame.is_library:
            return APPLY[op](a + 0, b + 0)  # Kept exact, so that (i + n) - i is n.
        # Arithmetic on unnamed axes inside a layer could decide nothing later, so is skipped.
        unnamed = m.frame.is_library and "?" in (_bare_name(a), _bare_name(b))
        return dims.unknown_int() if unnamed and op is not ast.Div else _sizes(op, a, b)
    if (left_kind := _number_kind(a)) and (right_kind := _number_kind(b)):
        if op is ast.Div or float in (left_kind, right_kind):
            floats = (x for x in (a, b) if _number_kind(x) is float)
            whole = op is not ast.Div and all(type(x) is Scalar and x.may_be_int for x in floats)
            return Scalar(float, whole)
        logical = left_kind is right_kind is bool and op in (ast.BitAnd, ast.BitOr, ast.BitXor)
        return Maybe() if logical else dims.unknown_int()
    if op is ast.BitOr and _TYPES.intersection((left, right)):
        return Generic(None, (a, b))
    return _collections(m, op, a, b)


def _numbers(m: Machine, op: type, a: Any, b: Any) -> Value:
    if op in (ast.Pow, ast.LShift) and type(b) is int and type(a) is int and b > 128:
        return dims.unknown_int()
    try:
        result = APPLY[op](a, b)
    except ZeroDivisionError:
        raise m.failure(Error(ZeroDivisionError), reportable=False) from None
    except (ArithmeticError, TypeError, ValueError):
        return UNKNOWN
    return dims.unknown_int() if type(result) is int and abs(result) > _LARGEST else result


def _bare_name(size: Value) -> str:
    return str(size) if role_of(size) == "axis" else ""


def _sizes(op: type, a: Dim, b: Dim) -> Value:
    if op is ast.Div:
        return Scalar(float)
    if is_vague(a) or is_vague(b):
        return dims.unknown_int() if op is not ast.Pow or type(b) is int else UNKNOWN
    if op in POLYNOMIAL:
        return APPLY[op](a + 0, b + 0)
    if op is ast.Pow and type(b) is int:
        return Scalar(float) if b < 0 else math.prod([a] * b) if b < 8 else dims.unknown_int()
    return dims.unknown_int()


def _number_kind(value: Value) -> type | None:
    kind = value.kind if isinstance(value, Scalar) else int if type(value) is Sym else type(value)
    return kind if kind in (int, bool, float) else None


def _overloaded(m: Machine, name: str, a: Value, b: Value) -> Value:
    for owner, method_name, other in ((a, f"__{name}__", b), (b, f"__r{name}__", a)):
        if (method := attributes.special(m, owner, method_name)) is not ABSENT:
            return m.call(method, other)
    return UNKNOWN


def _collections(m: Machine, op: type, a: Value, b: Value) -> Value:
    if type(a) is Members or type(b) is Members:
        return UNKNOWN
    if op is ast.Mult and isinstance(b, tuple | list | str):
        a, b = b, a
    if isinstance(a, str | Text):
        if not (is_literal(a) and is_literal(b)) or (op is ast.Mult and _too_long(str(a), b)):
            return Text()
        return container_methods.compute(APPLY[op], a, b)
    if op is ast.BitOr and type(a) is dict:
        pairs = [
            *container_methods.pairs_of(m, a),
            *container_methods.pairs_of(m, container_methods.entries_of(m, b)),
        ]
        return container_methods.new_dict(m, pairs)
    if (
        op is ast.Mult
        and isinstance(a, tuple | list)
        and (_number_kind(b) or (type(b) is NamedUnknown and b.is_config))
    ):
        return _like(m, a, _repeated(m, a, b))
    if op is ast.Add and isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return _like(m, a, [*a, *b])
    return UNKNOWN


def _repeated(m: Machine, items: Sequence[Value], count: Value) -> list[Value]:
    if isinstance(count, int) and not _too_long(items, count):
        return list(items) * count
    count = count.as_size() if isinstance(count, Unknown) else count
    total = None
    if isinstance(count, Dim) and not is_vague(count):
        # No sequence of a batch is longer than the longest.
        is_padding = "padded" in map(role_of, dims.symbols(count))
        total = (count if is_padding else dims.not_negative(count)) * sequences.length(m, items)
    return [Many(sequences.any_item(items), count=total)] if items else []


def _too_long(items: Sized, count: Value) -> bool:
    return isinstance(count, int) and len(items) * count > sequences.LONGEST


def _like(m: Machine, model: Value, items: list[Value]) -> Value:
    if len(items) > 4 * sequences.LONGEST:
        items = [sequences.summarised(m, items)]
    return m.heap.new(items) if isinstance(model, list) else tuple(items)


def in_place(m: Machine, op: type, a: Value, b: Value) -> Value:
    """``a += b`` and its like."""
    if (type(a) is list and op is ast.Add) or (type(a) is dict and op is ast.BitOr):
        m.call(attributes.get(m, a, "extend" if type(a) is list else "update"), b)
        return a
    if type(a) is list and op is ast.Mult and type(repeated := binary(m, op, a, b)) is list:
        sequences.store(m, a, slice(None), repeated)
        return a
    if isinstance(a, list) and op is not ast.Add and type(unboxed(b)) is not Array:
        return escape(m, a)
    if type(a) is Array and (sign := f"{BINARY[op][0]}=") in a.library.operators:
        return external.run(m, dispatch.in_place, sign, a, b)
    method = attributes.special(m, a, f"__i{BINARY[op][1]}__")
    return binary(m, op, a, b) if method is ABSENT else m.call(method, b)


def unary(m: Machine, op: type, a: Value) -> Value:
    """``-a``, ``+a`` and ``~a``."""
    sign, name = _UNARY[op]
    if type(unboxed(a)) is Array:
        return external.run(m, rules.unary, sign, a)
    if type(a) in _NUMBERS:
        return container_methods.compute(getattr(operator, name), a)
    if _number_kind(a):
        return a if op is ast.UAdd else binary(m, ast.Sub, 0 if op is ast.USub else -1, a)
    method = attributes.special(m, a, f"__{name}__")
    return UNKNOWN if method is ABSENT else m.call(method)


def subscript(m: Machine, value: Value, key: Value) -> Value:
    """``value[key]``."""
    match value:
        case tuple() | list():
            return sequences.index(m, value, key)
        case dict():
            found, _ = sequences.lookup(value, key)
            if found is ABSENT:
                raise m.failure(Error(KeyError), reportable=False)
            return found
        case str() | range():
            parts = [key.start, key.stop, key.step] if type(key) is slice else [key]
            return (
                container_methods.compute(value.__getitem__, key) if is_literal(parts) else UNKNOWN
            )
        case Either():
            return m.each_option(value, lambda option: subscript(m, option, key))
        case Instance():
            method = attributes.special(m, value, "__getitem__")
            if method is not ABSENT:
                return m.call(method, key)
            # The specimen stands for subclasses too, which may have the method.
            if value.cls.is_module and not value.cls.opaque and value is not m.specimen:
                m.fail(f"cannot index the module {value.cls.name}")
            return UNKNOWN
        case _ if type(value) in PLAIN_NUMBERS:
            m.fail(f"cannot index the number {value}")
        case NamedUnknown() if unknown_values.is_array_index(value, key):
            return subscript(m, value.as_array(), key)
        case Class() | External():
            return classes.parameterised(m, value, key if type(key) is tuple else (key,))
    return external.run(
        m, rules.index, value, UNKNOWN if type(key) is tuple and has_run(key) else key
    )
