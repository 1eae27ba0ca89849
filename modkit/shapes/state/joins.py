"""Joins: one abstract value that covers a variable's values on several paths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import cast

from modkit.shapes.domain import dims, dtypes, libraries
from modkit.shapes.domain.arrays import Array, Shape, Variadic, variadic_at
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import (
    ABSENT,
    CONSTANTS,
    OPEN,
    RUNS,
    Box,
    Either,
    Function,
    Instance,
    Iterator,
    Many,
    Maybe,
    OptionalEntries,
    Partial,
    Row,
    Text,
    row,
)
from modkit.shapes.domain.values import UNKNOWN, External, Scalar, Unknown, Value
from modkit.shapes.state.display import display

_MOST_OPTIONS, _DEEPEST = 8, 8
_MUTABLE = frozenset({list, dict, Instance, Partial})


class Joiner:
    """Joins values. A join returns its first operand if that already covers the second.

    ``changed`` becomes true once a result is less precise than its first operand. A loop has
    reached its fixed point when it stays false.
    """

    def __init__(self) -> None:
        self.changed = False
        self.since = "~"
        """A `dims.now` timestamp. Losing a newer symbol, made inside the loop, is no change."""
        self._sizes: dict[tuple[Dim, Dim], Dim] = {}
        self.born: set[int] | None = None
        """The ids of the objects made on the joined paths. If set, older ones are never merged."""

    def join(self, a: Value, b: Value, depth: int = 0) -> Value:
        """A value that covers both."""
        if a is b or isinstance(a, Unknown):
            return a if a is b else UNKNOWN
        if isinstance(b, Unknown) or depth > _DEEPEST:
            return self._wider(UNKNOWN)
        if type(a) is Either or type(b) is Either:
            return self._options(a, b, depth)
        common = self._common(a, b, depth + 1)
        return self._wider(Either((a, b))) if common is ABSENT else common

    def items(self, a: Sequence[Value], b: Sequence[Value], depth: int = 0) -> list[Value]:
        """The items of a sequence that covers both."""
        if list(map(_is_run, a)) == list(map(_is_run, b)):
            return [self._item(x, y, depth) for x, y in zip(a, b, strict=True)]
        shortest = min(len(a), len(b))
        front = back = 0
        while front < shortest and not _is_run(a[front]) and alike(a[front], b[front]):
            front += 1
        while back < shortest - front and not _is_run(a[~back]) and alike(a[~back], b[~back]):
            back += 1
        mine, theirs = a[front : len(a) - back], b[front : len(b) - back]
        self.changed |= not (len(mine) == 1 and _is_run(mine[0]))
        element = self._summary(map(element_of, [*mine, *theirs]), depth)
        return [*a[:front], Many(element, optional=True), *a[len(a) - back :]]

    def entries(self, a: dict[Value, Value], b: dict[Value, Value], depth: int = 0) -> Value:
        """The entries of a dict that covers both."""
        mine, theirs = _optional_entries(a, b), _optional_entries(b, a)
        if mine is not None and theirs is not None and (mine or theirs):
            shared = (key for key in a if key in b and key is not OPEN)
            self.changed |= not (theirs.keys() <= mine.keys() and a.keys() - {OPEN} <= b.keys())
            both = {k: self.join(mine[k], theirs[k], depth) for k in mine if k in theirs}
            certain = {key: self.join(a[key], b[key], depth) for key in shared}
            return certain | {OPEN: OptionalEntries(mine | theirs | both)}
        joined = {key: self.join(a[key], b[key], depth) for key in a if key in b}
        rest = [side[key] for side in (a, b) for key in side if key not in joined]
        if rest:
            self.changed |= OPEN not in a
            rest[:0] = [joined[OPEN]] if OPEN in joined else []
            joined[OPEN] = self._summary(rest, depth)
        return joined

    def _summary(self, values: Iterable[Value], depth: int) -> Value:
        """Join the items of a run. Mutable objects that are alike are merged, however old."""
        born, self.born = self.born, None
        summary = reduce(lambda x, y: self.join(x, y, depth), values)
        self.born = born
        return summary

    def _common(self, a: Value, b: Value, depth: int) -> Value:
        """One description of both, or ``ABSENT`` if they are of different kinds."""
        kind = type(a)
        if kind is type(b) and (kind in CONSTANTS or kind in (External, range)) and a == b:
            return a
        if isinstance(a, Dim) and isinstance(b, Dim) and bool not in (kind, type(b)):
            return self._size(a, b)
        if (scalar := _scalar_kind(a, b)) is not None:
            # A `Maybe` carries its own comparison's facts, so two of them need a new one.
            fresh = Maybe() if scalar is bool else _text(a, b) if scalar is str else Scalar(scalar)
            return fresh if isinstance(a, Scalar) else self._wider(fresh)
        if kind is not type(b) or (kind in _MUTABLE and self._may_be_aliased(a, b)):
            return ABSENT
        match a, b:
            case Array(), Array():
                return self._array(a, b)
            case Box(), Box():
                array = self._array(a.array, b.array)
                return a if array is a.array else type(a)(array, a.kind if a.kind == b.kind else "")
            case DType(), DType():
                dtype = dtypes.either(a, b)
                return a if dtype is a else self._wider(dtype)
            case Row(), Row() if a.cls is not b.cls:
                return ABSENT
            case ((tuple() | list()), (tuple() | list())):
                items = self.items(a, b, depth)
                if len(items) == len(a) and all(x is y for x, y in zip(a, items, strict=True)):
                    return a
                return row(a.cls, items) if type(a) is Row else type(a)(items)
            case dict(), dict():
                return self.entries(a, b, depth)
            case Iterator(), Iterator():
                joined = Iterator(self.items(a.items, b.items, depth))
                joined.watches = tuple({*a.watches, *b.watches})
                return joined
        return a if alike(a, b) else ABSENT

    def _may_be_aliased(self, *objects: Value) -> bool:
        """Whether these objects may have aliases, which a write to a merged copy would miss."""
        ids = [id(each.attrs if type(each) is Instance else each) for each in objects]
        return self.born is not None and self.born.isdisjoint(ids)

    def _options(self, a: Value, b: Value, depth: int) -> Value:
        options = list(options_of(a))
        for new in options_of(b):
            for position, old in enumerate(options):
                common = old if old is new else self._common(old, new, depth + 1)
                if common is not ABSENT or old is new:
                    options[position] = common
                    break
            else:
                self.changed = True
                options.append(new)
        return Either(tuple(options)) if len(options) <= _MOST_OPTIONS else UNKNOWN

    def _item(self, a: Value, b: Value, depth: int) -> Value:
        if not _is_run(a):
            return self.join(a, b, depth)
        if a is b:
            return a
        if type(a) is Variadic and type(b) is Variadic:
            return Variadic()
        optional = any(type(run) is Many and run.optional for run in (a, b))
        count = a.count if type(a) is Many is type(b) and a.count == b.count else None
        return Many(self._summary(map(element_of, (a, b)), depth), optional, count)

    def _size(self, a: Dim, b: Dim) -> Dim:
        if a == b:
            return a
        self.changed |= not (is_vague(a) or dims.is_newer(a, self.since))
        # Sizes that are equal on each path stay equal, as those of a batch's arrays do.
        return self._sizes.get((a, b)) or self._sizes.setdefault((a, b), dims.unknown_int())

    def _array(self, a: Array, b: Array) -> Array:
        dtype = dtypes.either(a.dtype, b.dtype)
        library = libraries.common(a.library, b.library)
        same = a.shape == b.shape and dtype is a.dtype and library is a.library
        if (
            same
            and (a.heads, a.meaning) == (b.heads, b.meaning)
            and (a.deliberate or not b.deliberate)
        ):
            return a
        self.changed |= dtype is not a.dtype
        return Array(
            a.shape if a.shape == b.shape else self._shape(a.shape, b.shape),
            dtype,
            library=library,
            deliberate=a.deliberate or b.deliberate,
        )

    def _shape(self, a: Shape, b: Shape) -> Shape:
        if len(a) == len(b) and variadic_at(a) == variadic_at(b):
            return cast(Shape, tuple(self._item(m, n, 0) for m, n in zip(a, b, strict=True)))
        count = min(len(s) - 1 - (-1 if (at := variadic_at(s)) is None else at) for s in (a, b))
        self.changed |= len(a) != count + 1 or variadic_at(a) != 0
        ends = zip(a[len(a) - count :], b[len(b) - count :], strict=True)
        return cast(Shape, (Variadic(), *(self.join(m, n) for m, n in ends)))

    def _wider(self, value: Value) -> Value:
        self.changed = True
        return value


def join_all(values: Iterable[Value]) -> Value:
    """A value that covers all of these, of which there is at least one."""
    return reduce(Joiner().join, values)


def options_of(value: Value) -> tuple[Value, ...]:
    """The values that this one may be."""
    return value.options if type(value) is Either else (value,)


def one_of(options: Sequence[Value]) -> Value:
    """A value that is one of these, which are of different kinds."""
    return Either(tuple(options)) if len(options) > 1 else options[0] if options else UNKNOWN


def element_of(item: Value) -> Value:
    """Any one of the items that a run stands for; an ordinary item is itself."""
    if type(item) is Variadic:
        return dims.unknown_size()
    return _renewed(item.element, {}) if type(item) is Many else item


@lru_cache(maxsize=4096)
def is_vague(size: Dim) -> bool:
    """Whether a size depends on a symbol with no origin, so that nothing follows from it."""
    return type(size) is Sym and any(dims.origin_of(s) is None for s in dims.symbols(size))


def alike(first: Value, second: Value) -> bool:
    """Whether nothing that is known tells two values apart."""
    pending = [(first, second)]
    seen: dict[tuple[int, int], Value] = {}
    while pending:
        a, b = pair = pending.pop()
        if a is b or seen.setdefault((id(a), id(b)), pair) is not pair:
            continue
        if type(a) is not type(b):
            return False
        mine, theirs = _parts(a), _parts(b)
        if mine is not None and theirs is not None and len(mine) == len(theirs):
            pending += zip(mine, theirs, strict=True)
        elif mine is not None or not _alike_leaves(a, b):
            return False
    return True


def _alike_leaves(a: Value, b: Value) -> bool:
    kind = type(a)
    if kind is Sym and is_vague(a) and is_vague(b):
        return True
    if kind in CONSTANTS or kind in (Sym, External, range):
        return bool(a == b)
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.kind is b.kind
    return type(a) is Variadic and type(b) is Variadic and not a.name and not b.name


def _parts(value: Value) -> Sequence[Value] | None:
    match value:
        case tuple() | list():
            return value
        case dict():
            return [*value, *value.values()]
        case Array():
            return (value.dtype, value.library, *value.shape)
        case Box():
            return (value.kind, value.array)
        case Instance():
            return (value.cls, value.attrs)
        case Many():
            return (value.element,)
        case Either():
            return value.options
        case Partial():
            return (value.function, value.args, value.kwargs)
        case Function():
            return (value.node, str(id(value.scope)), value.defaults)
    return None


def _renewed(value: Value, fresh: dict[Sym, Dim]) -> Value:
    """A copy of a run's element with new symbols, so that two items do not seem equal in size."""
    kind = type(value)
    if type(value) is Sym:
        for symbol in dims.symbols(value):
            origin = dims.origin_of(symbol)
            is_shared = not getattr(origin, "varies", True)
            if symbol not in fresh and not is_shared:
                low = dims.lower_bound(symbol)
                fresh[symbol] = dims.symbol(str(symbol), origin, low)
        return dims.substitute(value, fresh)
    if type(value) is tuple:
        return tuple(_renewed(item, fresh) for item in value)
    if type(value) is dict and any(type(item) is Array for item in value.values()):
        renewed = {key: _renewed(item, fresh) for key, item in value.items()}
        return value if renewed == value else renewed
    if type(value) is Array:
        return value.replace(cast(Shape, _renewed(value.shape, fresh)))
    if type(value) is Variadic and not value.name:
        return Variadic()
    if isinstance(value, Unknown):
        return UNKNOWN
    return Maybe() if kind is Maybe else value


def _optional_entries(
    entries: dict[Value, Value], other: dict[Value, Value]
) -> dict[Value, Value] | None:
    """The entries of a dict that its join with another may lack, if they are all plain options."""
    rest = entries.get(OPEN, OptionalEntries({}))
    own = {key: value for key, value in entries.items() if key not in other and key is not OPEN}
    plain = all(type(v) in CONSTANTS or isinstance(v, Sym | Scalar | Unknown) for v in own.values())
    return rest.entries | own if plain and type(rest) is OptionalEntries else None


def _is_run(item: Value) -> bool:
    return type(item) in RUNS


def _text(a: Value, b: Value) -> Text:
    """Join two strings. If one is empty, the other is an optional hint, and is left out."""
    return Text("") if "" in (display(a), display(b)) else Text()


def _scalar_kind(a: Value, b: Value) -> type | None:
    kinds = {
        v.kind if isinstance(v, Scalar) else int if type(v) is Sym else type(v) for v in (a, b)
    }
    if kinds in ({bool}, {str}):
        return kinds.pop()
    return float if kinds in ({float}, {float, int}) else None
