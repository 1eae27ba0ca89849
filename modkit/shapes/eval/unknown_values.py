"""Operations on unknown values, which keep what identity they can."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, cast

from modkit.shapes import rules
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import OPEN, Partial
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.eval import external, operators
from modkit.shapes.eval.native import Builtin
from modkit.shapes.rules.op import read_dtype, scalar_dtype
from modkit.shapes.state.escape import escape, forget
from modkit.shapes.state.modules import likely_arrays
from modkit.shapes.state.unknowns import NamedUnknown

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_SAME_SHAPE = frozenset({"astype", "copy"})


class AnyItem(Unknown):
    """The value under each unknown key of a dict that was made from an unknown mapping."""

    def __init__(self, mapping: NamedUnknown) -> None:
        self.mapping = mapping


def under(value: Value, key: Value) -> Value:
    """The value of one key, given ``value``, the dict's entry for all of its unknown keys."""
    return value.mapping.field(key) if type(value) is AnyItem and type(key) is str else UNKNOWN


def entries_of(value: Value) -> dict[Value, Value]:
    """``dict(value)``, for a value that is not known."""
    return {OPEN: AnyItem(value) if type(value) is NamedUnknown else UNKNOWN}


def attribute(m: Machine, value: Unknown, name: str) -> Value:
    """``value.name``."""
    library = likely_arrays(m.frame.scope.module)
    if name in library.shaping:
        # Whatever it is, the result has the shape that is asked for.
        array = value.as_array().replace(library=library)
        return external.run(m, rules.attribute, array, name)
    if type(value) is not NamedUnknown:
        return UNKNOWN
    if name == "shape" and not value.is_config:
        return value.as_array().shape
    if name == "get":
        return Partial(Builtin(_get), value)
    if name in _SAME_SHAPE and not value.is_config:
        return Partial(Builtin(_converted), value)
    return value.field(name)


def is_array_index(value: NamedUnknown, key: Value) -> bool:
    """Whether this key shows that the value is an array. pandas' ``loc`` and ``iloc`` do not."""
    if value.is_config or value.name in ("loc", "iloc", "at"):
        return False
    if type(key) is Array:
        return value.array is not None and bool(key.rank)
    parts = key if type(key) is tuple else (key,)
    has_slice = any(type(part) is slice for part in parts)
    is_evident = has_slice and (type(key) is tuple or value.array is not None)
    return is_evident or any(part is None or part is ... for part in parts)


def _get(m: Machine, mapping: NamedUnknown, key: Value, default: Value = None, /) -> Value:
    if type(key) is not str:
        return UNKNOWN
    if not mapping.is_config or default is None:
        return mapping.field(key)
    if type(default) in (int, float):
        path, node = m.chain()[-1]
        m.settings.used(f"get {key}", path, node.lineno, f"{key} is given its default, {default}")
        return mapping.field(key, default)
    return mapping.field(key)


def _converted(m: Machine, value: NamedUnknown, dtype: Value = None, **options: Value) -> Value:
    result = _like(m, value)
    if dtype is not None:
        result.array = result.as_array().replace(dtype=read_dtype(dtype))
    return result


def _like(m: Machine, value: NamedUnknown) -> NamedUnknown:
    """Another unknown value, which has the same shape if it is an array."""
    result = NamedUnknown(m, value.name)
    result.site, result.array = value.site, value.as_array()
    return result


def call(m: Machine, function: NamedUnknown, given: list[Value]) -> Value:
    """Call an unknown function or method."""
    if function.parent is not None:
        function.parent.length = None
    if not function.read_only:
        return escape(m, *given)
    forget(m, *filter(external.is_function, given))
    return read_only(m, function.name)


def read_only(m: Machine, name: str) -> NamedUnknown:
    """The result of a library's function, whose methods leave their arguments unchanged too."""
    result = NamedUnknown(m, name)
    result.read_only, result.site = True, m.site()
    return result


def binary(m: Machine, op: type, a: Value, b: Value) -> Value:
    """Arithmetic on an unknown value. The result keeps an exact size, in case it is an integer."""
    unknown = a if type(a) is NamedUnknown else b
    assert type(unknown) is NamedUnknown
    other = b if unknown is a else a
    result = _like(m, unknown) if scalar_dtype(other) else NamedUnknown(m, unknown.name)
    if result.array is not None:
        result.array = result.array.replace(dtype=dtypes.ANY)
    if op in operators.POLYNOMIAL and type(other) in (int, Sym, NamedUnknown):
        sizes = [x.as_size() if type(x) is NamedUnknown else x for x in (a, b)]
        if op not in (ast.FloorDiv, ast.Mod) or sizes[1] != 0:
            result.size = cast(Dim, operators.binary(m, op, *sizes))
        result.is_product = op is ast.Mult and type(other) is not int
        result.is_product |= any(getattr(x, "is_product", False) for x in (a, b))
    return result


def to_int(value: Unknown) -> Dim:
    """``int(value)``. A product may have a fraction in it, as ``width * ratio`` does."""
    return dims.unknown_int() if getattr(value, "is_product", False) else value.as_size()


def length(m: Machine, value: Value) -> Dim:
    """``len(value)``, for a value whose length is not known."""
    if m.frame.is_library:
        return dims.unknown_size()
    if type(value) is not NamedUnknown:
        return m.facts.new_length("length")
    if value.length is None:
        value.length = m.facts.new_length(f"len({value.name})")
    return m.facts.resolve(value.length)
