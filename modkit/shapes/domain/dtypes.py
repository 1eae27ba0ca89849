"""Element types, as far as they are known, and JAX's promotion between them."""

from __future__ import annotations


class DType:
    """An element type. There is one instance of each, so compare with ``is``.

    ``kind`` is NumPy's letter (b, u, i, f, c), ``k`` for a random key, or ``?``. ``bits`` is 0
    where only the kind is known. A weak type is that of a Python scalar: it yields to the other
    operand.
    """

    __slots__ = ("bits", "kind", "name", "weak")

    def __init__(self, name: str, kind: str, bits: int = 0, weak: bool = False) -> None:
        self.name, self.kind, self.bits, self.weak = name, kind, bits, weak

    def __repr__(self) -> str:
        return self.name

    @property
    def strong(self) -> DType:
        """The same type without its weakness."""
        return NAMED[self.name] if self.weak else self

    @property
    def canonical(self) -> DType:
        """What JAX stores for this type: 32 bits in place of 64."""
        return _NARROWED.get(self.name, self)


NAMED = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "b", 8),
        DType("bfloat16", "f", 16),
        *(DType(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64)),
        *(DType(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64)),
        *(DType(f"float{bits}", "f", bits) for bits in (16, 32, 64)),
        *(DType(f"complex{bits}", "c", bits) for bits in (64, 128)),
    )
}
BOOL, INT32, UINT32 = NAMED["bool"], NAMED["int32"], NAMED["uint32"]
FLOAT32, COMPLEX64 = NAMED["float32"], NAMED["complex64"]
KEY = DType("key", "k", 64)

WEAK_INT = DType("int32", "i", 32, weak=True)
WEAK_FLOAT = DType("float32", "f", 32, weak=True)
WEAK_COMPLEX = DType("complex64", "c", 64, weak=True)

ANY = DType("unknown", "?")
ANY_INT = DType("integer", "i")
"""Signed or unsigned."""
ANY_FLOAT = DType("floating", "f")
ANY_COMPLEX = DType("complex", "c")

_NARROWED = {"int64": INT32, "uint64": UINT32, "float64": FLOAT32, "complex128": COMPLEX64}
_OF_KIND = {"b": BOOL, "u": ANY_INT, "i": ANY_INT, "f": ANY_FLOAT, "c": ANY_COMPLEX}
_HEIGHT = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def loosen(dtype: DType) -> DType:
    """The dtype of unknown width that has the same kind, such as ``ANY_FLOAT``."""
    return _OF_KIND.get(dtype.kind, ANY)


def either(a: DType, b: DType) -> DType:
    """What is known of a value that has one type or the other."""
    if a is b:
        return a
    return loosen(a) if loosen(a) is loosen(b) else ANY


def same(a: DType, b: DType) -> bool | None:
    """Whether two types are equal, weakness aside; None if that is not known."""
    if a.bits and b.bits:
        return a.name == b.name
    return None if ANY in (a, b) or loosen(a) is loosen(b) else False


def same_in_any_mode(a: DType, b: DType) -> bool | None:
    """Like `same`, but None if the answer depends on whether JAX's 64-bit mode is on."""
    return None if a.strong is not b.strong and same(a.canonical, b.canonical) else same(a, b)


def promote(*dtypes: DType) -> DType:
    """The type in which JAX combines values of these types."""
    result = dtypes[0]
    for dtype in dtypes[1:]:
        result = _promote(result, dtype)
    return result


def _promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.kind not in _HEIGHT or b.kind not in _HEIGHT:
        return ANY
    low, high = sorted((a, b), key=lambda dtype: (_HEIGHT[dtype.kind], not dtype.weak))
    if _HEIGHT[low.kind] < _HEIGHT[high.kind]:
        if high.kind == "c" and low.kind == "f" and not low.weak:
            return high.strong
        return high
    if low.weak:
        return high
    if not (low.bits and high.bits):
        return FLOAT32 if FLOAT32 in (a, b) else loosen(a)
    if a.kind == b.kind:
        return FLOAT32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    signed, unsigned = (a, b) if a.kind == "i" else (b, a)
    return NAMED[f"int{min(max(signed.bits, 2 * unsigned.bits), 32)}"]


def inexact(dtype: DType) -> DType:
    """The type of a result that needs fractions, such as a sine or a quotient."""
    if dtype.kind in "bui":
        return WEAK_FLOAT if dtype.weak else FLOAT32
    return dtype


def numeric(dtype: DType) -> DType:
    """The type for arithmetic: int32 for a boolean, and otherwise the type itself."""
    return INT32 if dtype is BOOL else dtype


def real(dtype: DType) -> DType:
    """The type of the real part."""
    if dtype.kind != "c":
        return dtype
    return WEAK_FLOAT if dtype.weak else FLOAT32 if dtype is COMPLEX64 else ANY_FLOAT
