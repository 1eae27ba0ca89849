"""Symbolic integers: sums of products, with floor division, minimum and maximum.

A size is a plain ``int`` whenever it is constant, and otherwise a `Sym` in a normal form, so that
``==`` means "the same expression". `equal`, `less` and `less_equal` answer for every value of the
symbols, or give None.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias
from weakref import WeakValueDictionary

_serials = itertools.count()
# Equal expressions are one object, so that comparing and hashing them runs no Python code.
_SIZES: WeakValueDictionary[frozenset[tuple[_Monomial, int]], Sym] = WeakValueDictionary()
_OPERATIONS: WeakValueDictionary[str, _Atom] = WeakValueDictionary()


class _Atom:
    """A factor of a product: a symbol, or an operation that does not distribute over sums."""

    __slots__ = ("__weakref__", "key", "low", "name", "operands", "origin")

    def __init__(
        self, name: str, key: str, low: int | None, operands: tuple[Dim, ...] = ()
    ) -> None:
        self.name, self.key, self.low, self.operands = name, key, low, operands
        self.origin: object = None

    def __lt__(self, other: _Atom) -> bool:
        return self.key < other.key

    def __str__(self) -> str:
        if not self.operands:
            return self.name
        a, b = self.operands
        return f"{_grouped(a)}//{_grouped(b)}" if self.name == "//" else f"{self.name}({a}, {b})"


_Monomial: TypeAlias = tuple[_Atom, ...]
_Terms: TypeAlias = dict[_Monomial, int]


class Sym:
    """An integer that depends on symbols. Build one from `symbol` with Python's operators."""

    __slots__ = ("__weakref__", "symbols", "terms", "text")

    terms: _Terms
    symbols: frozenset[Sym] | None
    text: str

    def __new__(cls, terms: _Terms) -> Sym:
        key = frozenset(terms.items())
        size = _SIZES.get(key)
        if size is None:
            size = _SIZES[key] = super().__new__(cls)
            size.terms, size.symbols, size.text = terms, None, ""
        return size

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _build(terms)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        terms: _Terms = {}
        for left, m in self.terms.items():
            for right, n in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + m * n
        return _build(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        if text := self.text:
            return text
        for monomial, factor in sorted(self.terms.items(), key=lambda t: (t[1] < 0, not t[0], t)):
            alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and text))
            parts = [f"({a})" if a.name == "//" and not alone else str(a) for a in monomial]
            if abs(factor) != 1 or not parts:
                parts.insert(0, str(abs(factor)))
            text += ("-" if factor < 0 else "+" if text else "") + "*".join(parts)
        self.text = text
        return text


Dim: TypeAlias = int | Sym

# Repeated squaring would otherwise build expressions without end.
_MOST_TERMS, _MOST_FACTORS, _LONGEST_KEY = 24, 8, 600


def symbol(name: str, origin: object = None, low: int | None = 1) -> Sym:
    """A new symbol, distinct from every other, that is at least ``low`` (None: any integer)."""
    atom = _Atom(name, now(), low)
    atom.origin = origin
    return Sym({(atom,): 1})


def now() -> str:
    """A timestamp for `is_newer`. Every symbol gets one when it is made."""
    return f"{next(_serials):09}"


def is_newer(size: Dim, moment: str) -> bool:
    """Whether a size depends on a symbol that was made after this timestamp from `now`."""
    return any(atom.key > moment for bare in symbols(size) for (atom,) in bare.terms)


def is_older(first: Sym, second: Sym) -> bool:
    """Whether one bare symbol was made before another."""
    return min(first.terms) < min(second.terms)


def origin_of(bare: Sym) -> object:
    """What was given as ``origin`` when this symbol was made."""
    ((atom,),) = bare.terms
    return atom.origin


def unknown_size() -> Sym:
    """A size about which nothing is known; it may be zero."""
    return symbol("?", low=0)


def unknown_int() -> Sym:
    """An integer about which nothing is known; it may be negative."""
    return symbol("?", low=None)


def is_symbol(size: object) -> bool:
    """Whether this is one bare symbol."""
    return isinstance(size, Sym) and symbols(size) == {size}


def symbols(size: Dim) -> frozenset[Sym]:
    """The symbols on which a size depends."""
    if isinstance(size, int):
        return frozenset()
    if size.symbols is None:
        found: set[Sym] = set()
        for atom in itertools.chain.from_iterable(size.terms):
            if atom.operands:
                found.update(*map(symbols, atom.operands))
            else:
                found.add(Sym({(atom,): 1}))
        size.symbols = frozenset(found)
    return size.symbols


def substitute(size: Dim, values: Mapping[Sym, Dim]) -> Dim:
    """Replace symbols, all at once."""
    if isinstance(size, int) or not values:
        return size

    def replace(atom: _Atom) -> Dim:
        if not atom.operands:
            bare = Sym({(atom,): 1})
            return values.get(bare, bare)
        a, b = (substitute(operand, values) for operand in atom.operands)
        return {"//": _floor, "min": minimum, "max": maximum}[atom.name](a, b)

    return sum(n * math.prod(map(replace, monomial)) for monomial, n in size.terms.items())


def solve(a: Dim, b: Dim, unknown: Sym) -> Dim | None:
    """The value of ``unknown`` that makes ``a == b``, where that is linear and divides exactly."""
    rest = substitute(a - b, {unknown: 0})
    slope = divide_exactly(a - b - rest, unknown)
    if slope is None or slope == 0 or unknown in symbols(slope):
        return None
    return divide_exactly(-rest, slope)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    """``a / b`` rounded up, for a positive ``b``."""
    return (a + b - 1) // b


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """``a / b``, if ``a`` is a multiple of ``b`` as a polynomial."""
    if b == 0:
        return None
    quotient: Dim = 0
    lead, lead_factor = _leading(b)
    for _ in range(_MOST_TERMS):
        if a == 0:
            return quotient
        monomial, factor = _leading(a)
        rest = _without(monomial, lead)
        if rest is None or factor % lead_factor:
            break
        step = _build({rest: factor // lead_factor})
        quotient, a = quotient + step, a - step * b
    return None


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes."""
    if less_equal(a, b):
        return a
    if less_equal(b, a):
        return b
    m, n = lower_bound(a), lower_bound(b)
    low = None if m is None or n is None else min(m, n)
    return _operation("min", low, *sorted((a, b), key=_key))


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of two sizes."""
    if less_equal(a, b):
        return b
    if less_equal(b, a):
        return a
    low = max((n for n in map(lower_bound, (a, b)) if n is not None), default=None)
    return _operation("max", low, *sorted((a, b), key=_key))


def not_negative(size: Dim) -> Dim:
    """``max(size, 0)``, written as ``a - min(a, b)`` so that it cancels against a truncation."""
    positive = _build({monomial: n for monomial, n in _terms(size).items() if n > 0})
    return positive - minimum(positive, positive - size)


def equal(a: Dim, b: Dim) -> bool | None:
    """True if the sizes are always equal, False if never, and otherwise None."""
    if a == b:
        return True
    difference = a - b
    if isinstance(difference, int):
        return False
    step = math.gcd(*(n for monomial, n in difference.terms.items() if monomial))
    if difference.terms.get((), 0) % step or less(a, b) or less(b, a):
        return False
    return None


def less(a: Dim, b: Dim) -> bool | None:
    """Whether ``a < b``: always, never, or None."""
    return less_equal(a + 1, b)


def less_equal(a: Dim, b: Dim) -> bool | None:
    """Whether ``a <= b``: always, never, or None."""
    gap = b - a
    if isinstance(gap, int):
        return gap >= 0
    low, high = lower_bound(gap), upper_bound(gap)
    if low is not None and low >= 0:
        return True
    return False if high is not None and high < 0 else None


def upper_bound(size: Dim) -> int | None:
    """A number that the size never exceeds, if one is evident."""
    low = lower_bound(-size)
    return None if low is None else -low


@lru_cache(maxsize=4096)
def lower_bound(size: Dim) -> int | None:
    """A number that the size never falls below, if one is evident."""
    if isinstance(size, int):
        return size
    bounds = [_bound_by_factors(size), *_bounds_by_relaxing(size)]
    return max((bound for bound in bounds if bound is not None), default=None)


def _bound_by_factors(size: Sym) -> int | None:
    """A lower bound, from writing each factor as its minimum plus a non-negative excess.

    The constant term is a bound if no product of excesses has a negative coefficient.
    """
    shifted: _Terms = {}
    for monomial, factor in size.terms.items():
        expansion: list[tuple[_Monomial, int]] = [((), factor)]
        for atom in monomial:
            if atom.low is None:
                return None
            constant = [(excess, n * atom.low) for excess, n in expansion if atom.low]
            expansion = constant + [((*excess, atom), n) for excess, n in expansion]
        for excess, n in expansion:
            shifted[excess] = shifted.get(excess, 0) + n
    least = shifted.pop((), 0)
    return least if all(n >= 0 for n in shifted.values()) else None


def _bounds_by_relaxing(size: Sym) -> Iterable[int | None]:
    """Lower bounds, from replacing one ``//``, ``min`` or ``max`` by a term that is no larger."""
    for monomial, factor in size.terms.items():
        if len(monomial) != 1 or not monomial[0].operands:
            continue
        name, (a, b) = monomial[0].name, monomial[0].operands
        rest = size - _build({monomial: factor})
        if name == "//" and isinstance(b, int):
            low = lower_bound(b * rest + factor * (a - b + 1 if factor > 0 else a))
            return [None if low is None else -(-low // b)]
        if name == ("max" if factor > 0 else "min") and len(size.terms) <= 4:
            return [lower_bound(rest + factor * a), lower_bound(rest + factor * b)]
    return []


def _floor(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return unknown_int()
    if isinstance(b, int):
        return a // b if isinstance(a, int) else _floor_by_constant(a, b)
    exact = divide_exactly(a, b)
    if exact is not None:
        return exact
    for atom in set(next(iter(b.terms))):
        p, q = (divide_exactly(n, Sym({(atom,): 1})) for n in (a, b))
        if p is not None and q is not None:
            return _floor(p, q)
    natural = less_equal(0, a) and less_equal(0, b)
    return _operation("//", 0 if natural else None, a, b)


def _floor_by_constant(a: Sym, b: int) -> Dim:
    if b < 0:
        return _floor(-a, -b)
    whole = _build({monomial: n // b for monomial, n in a.terms.items()})
    rest = _build({monomial: n % b for monomial, n in a.terms.items()})
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *(n for monomial, n in rest.terms.items() if monomial))
    rest, b = Sym({m: n // common for m, n in rest.terms.items() if n >= common}), b // common
    for monomial, n in rest.terms.items():
        if n == 1 and len(monomial) == 1 and monomial[0].name == "//":
            inner, divisor = monomial[0].operands
            if isinstance(divisor, int):
                others = rest - Sym({monomial: 1})
                return whole + _floor(inner + others * divisor, divisor * b)
    low = lower_bound(rest)
    return whole + _operation("//", None if low is None else low // b, rest, b)


def _operation(name: str, low: int | None, *operands: Dim) -> Dim:
    key = f"~{name}({','.join(map(_key, operands))})"
    if len(key) > _LONGEST_KEY:
        return symbol("?", low=low)
    return Sym({(_OPERATIONS.setdefault(key, _Atom(name, key, low, operands)),): 1})


def _terms(size: Dim) -> _Terms:
    return size.terms if isinstance(size, Sym) else {(): size}


def _build(terms: _Terms) -> Dim:
    terms = {monomial: n for monomial, n in terms.items() if n}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) > _MOST_TERMS or max(map(len, terms)) > _MOST_FACTORS:
        return unknown_int()
    return Sym(terms)


def _leading(size: Dim) -> tuple[_Monomial, int]:
    return max(_terms(size).items(), key=lambda term: (len(term[0]), term[0]))


def _without(monomial: _Monomial, divisor: _Monomial) -> _Monomial | None:
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _key(size: Dim) -> str:
    terms = sorted(_terms(size).items())
    return "+".join("*".join([str(n), *(atom.key for atom in m)]) for m, n in terms)


def _grouped(size: Dim) -> str:
    return str(size) if isinstance(size, int) or is_symbol(size) else f"({size})"
