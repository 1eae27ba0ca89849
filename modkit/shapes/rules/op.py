"""`Op`, through which a rule reads its arguments, states its requirements and reports errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NoReturn

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic, show, unknown_array, variadic_at
from modkit.shapes.domain.context import Context, Mismatch
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.libraries import JAX, ArrayLibrary
from modkit.shapes.domain.values import External, Scalar, Unknown, Value

_SCALARS = {
    bool: dtypes.BOOL,
    int: dtypes.WEAK_INT,
    Sym: dtypes.WEAK_INT,
    float: dtypes.WEAK_FLOAT,
    complex: dtypes.WEAK_COMPLEX,
}
_DTYPE_ALIASES = {
    **dict.fromkeys(("float", "float_", "double"), "float64"),
    **dict.fromkeys(("int", "int_", "intp"), "int64"),
    **dict.fromkeys(("complex", "complex_", "cdouble"), "complex128"),
    "bool_": "bool",
    "single": "float32",
    "half": "float16",
    "csingle": "complex64",
}
_DTYPE_HOMES = ("builtins", "numpy", "jax.numpy", "jax.dtypes")
_KIND_NAMES = {"b": "boolean", "i": "integer", "f": "floating", "c": "complex", "k": "key"}

_LONGEST_RANGE = 2048
"""The longest range whose items a rule goes through."""


class GiveUp(Exception):
    """Raised when too little is known of the arguments to say anything."""


class NotAnInteger(Exception):
    """Raised for an array that stands where an axis or a count must."""


class Op:
    """The operation that a rule is checking. ``library`` is the one that runs it."""

    __slots__ = ("context", "library", "like_numpy", "name", "operands", "requested")

    def __init__(self, context: Context, name: str, library: ArrayLibrary = JAX) -> None:
        self.context, self.name, self.library = context, name, library
        self.like_numpy = library.like_numpy
        self.operands: list[Array] = []
        self.requested: DType | None = None

    def message(self, need: str, got: object) -> str:
        """What the operation needs and what it got, with the shapes of its arguments."""
        shapes = [show(array.shape) for array in self.operands[:6]]
        listed = " and ".join(filter(None, [", ".join(shapes[:-1]), *shapes[-1:]]))
        found = " in ".join(filter(None, ["" if got is None else str(got), listed]))
        return f"{self.name} needs {need}, got {found}" if found else f"{self.name} needs {need}"

    def fail(self, need: str, got: object = None) -> NoReturn:
        """Raise `Mismatch`, saying what the operation needs and what it got."""
        raise Mismatch(self.message(need, got))

    def require(self, condition: bool | None, need: str, got: object = None) -> None:
        """Fail if the condition is known to be false."""
        if condition is False:
            self.fail(need, got)

    def same(self, a: Dim, b: Dim, need: str) -> Dim:
        """Require two sizes to be equal, and return the size."""
        if a == b:
            return a
        return self.context.require_equal(a, b, self.message(need, f"{a} and {b}"))

    def same_shape(self, a: Shape, b: Shape, need: str = "equal shapes") -> Shape:
        """Require two shapes to be equal, and return the shape."""
        if a == b:
            return a
        if variadic_at(a) is not None and variadic_at(b) is not None:
            for m, n in zip(tail(a)[::-1], tail(b)[::-1], strict=False):
                self.same(m, n, need)
            return max(a, b, key=len)
        rank = len(a if variadic_at(a) is None else b)
        pairs = zip(self._ranked(a, rank, need), self._ranked(b, rank, need), strict=True)
        return tuple(self.same(m, n, need) for m, n in pairs)

    def broadcast(self, *shapes: Shape) -> Shape:
        """The shape to which all of these broadcast."""
        result: Shape = ()
        for shape in shapes:
            result = self._broadcast(result, shape) if result and result != shape else shape
        return result

    def broadcast_to(self, shape: Shape, target: Shape) -> None:
        """Require that a shape stretches to a target which stays as it is."""
        need = f"a shape that broadcasts to {show(target)}"
        if variadic_at(target) is None:
            self.require(least_rank(shape) <= len(target), need)
        for size, wanted in zip(tail(shape)[::-1], tail(target)[::-1], strict=False):
            if self.context.is_never_one(size):
                self.same(size, wanted, need)

    def array(self, value: Value, kinds: str = "") -> Array:
        """An argument that must be an array or a scalar, perhaps of certain kinds."""
        if isinstance(value, Array):
            array = self.library.adopt(value)
        elif (dtype := scalar_dtype(value)) is not None:
            return self.of_kind(Array((), dtype), kinds)
        elif self.like_numpy and isinstance(value, tuple | list | range):
            array = self._nested(value)
        elif not self.like_numpy and (
            value is None or isinstance(value, tuple | list | dict | str)
        ):
            raise Mismatch(f"{self.name} needs an array, got {describe(value)}")
        elif isinstance(value, Unknown):
            array = self.library.adopt(value.as_array())
        else:
            array = unknown_array()
        self.operands.append(array)
        return self.of_kind(array, kinds)

    def converted(self, value: Value, kinds: str = "") -> Array:
        """An argument that goes through ``asarray``, so that nested sequences will do."""
        if isinstance(value, tuple | list | range):
            value = self._nested(value)
        return self.array(value, kinds)

    def arrays(self, values: Value) -> list[Array]:
        """An argument that is a sequence of arrays."""
        self.require(type(values) not in (int, float), "a sequence of arrays", describe(values))
        if not isinstance(values, tuple | list):
            raise GiveUp
        self.require(len(values) > 0, "at least one array", "none")
        return [self.array(value) for value in values]

    def of_kind(self, array: Array, kinds: str) -> Array:
        """Require one of these kinds of element, given as NumPy's letters."""
        if kinds and not self.like_numpy and not may_be(array.dtype, kinds):
            names = [name for kind, name in _KIND_NAMES.items() if kind in kinds]
            wanted = " or ".join(names or ["unsigned"])
            raise Mismatch(f"{self.name} needs {wanted} elements, got {array}")
        return array

    def same_dtype(self, *arrays: Array) -> DType:
        """The one element type that `jax.lax` requires of its operands."""
        for array in arrays[1:]:
            if dtypes.same(arrays[0].dtype, array.dtype) is False:
                raise Mismatch(f"{self.name} needs equal dtypes, got {arrays[0]} and {array}")
        return dtypes.promote(*(array.dtype for array in arrays))

    def dtype(self, value: Value, default: DType) -> DType:
        """A ``dtype`` argument."""
        if value is None:
            return default
        self.require(not isinstance(value, int | Sym), "a dtype", value)
        dtype = read_dtype(value)
        self.requested = self.library.stored(dtype)
        return self.requested

    def size(self, value: Value) -> Dim:
        """An argument that is one integer, which may be symbolic or negative."""
        if isinstance(value, int | Sym):
            return value + 0
        may_be_int = isinstance(value, Scalar) and value.may_be_int
        if scalar_dtype(value) is dtypes.WEAK_FLOAT and not may_be_int:
            self.fail("integer sizes", describe(value))
        if isinstance(value, tuple | list) or (
            isinstance(value, Array) and least_rank(value.shape)
        ):
            self.fail("one integer for a size", describe(value))
        return value.as_size() if isinstance(value, Unknown) else dims.unknown_int()

    def shape(self, value: Value) -> Shape:
        """An argument that is a shape, or one size."""
        if isinstance(value, int | Sym | float | Scalar):
            value = (value,)
        if isinstance(value, Array):
            self.require(may_be(value.dtype, "bui"), "integer sizes", value)
        if not isinstance(value, tuple | list):
            return (Variadic(),)
        return tuple(item if isinstance(item, Variadic) else self.size(item) for item in value)

    def new_shape(self, value: Value) -> Shape:
        """An argument that is the shape of a new array."""
        shape = self.shape(value)
        for size in shape:
            if not isinstance(size, Variadic):
                self.require(dims.less_equal(0, size), "sizes of 0 or more", show(shape))
        return shape

    def ranked(self, array: Array, rank: int) -> tuple[Dim, ...]:
        """The sizes of an array that must have exactly this many axes."""
        return self._ranked(array.shape, rank, f"an array of rank {rank}")

    def last(self, array: Array, count: int) -> tuple[Shape, tuple[Dim, ...]]:
        """The leading shape and the last sizes of an array that needs at least ``count`` axes."""
        shape = self.exposed(array, 0, count)
        start = len(shape) - count
        return shape[:start], sizes(shape[start:])

    def exposed(self, array: Array, front: int, back: int) -> Shape:
        """An array's shape, whose first ``front`` and last ``back`` axes are plain sizes."""
        shape = array.shape
        at = variadic_at(shape)
        if at is None:
            self.require(front + back <= len(shape), f"a rank of {front + back} or more")
            return shape
        head, rest = shape[:at], shape[at + 1 :]
        if front <= len(head) and back <= len(rest):
            return shape
        most = getattr(shape[at], "most", None)
        if len(shape) == 1 and front + back == most:
            return self.context.name_axes(shape[0], most)
        axes = shape[at]
        if type(axes) is Variadic and not ((back or rest) and (front or head)):
            more = self.context.expose_axes(axes, max(front - at, 0), max(back - len(rest), 0))
            return (*head, *more, *rest)
        head, rest = head + _unknowns(front - len(head)), _unknowns(back - len(rest)) + rest
        return (*head[:front], Variadic(), *rest[len(rest) - back :])

    def axes(self, array: Array, axes: Value) -> tuple[Shape, list[int]]:
        """An array's shape, and the positions in it of one or several distinct axes."""
        wanted = integers(axes)
        shape = array.shape
        if self.like_numpy and not shape and wanted:
            # NumPy lets some functions treat a scalar as a vector.
            raise GiveUp
        if array.rank is None:
            front, back = max([-1, *wanted]) + 1, -min([0, *wanted])
            shape = self.exposed(array, front, back)
            if front and back and shape != array.shape:
                raise GiveUp
        for axis in wanted:
            if not -len(shape) <= axis < len(shape):
                self.fail(f"an array with an axis {axis}")
        positions = [axis % len(shape) for axis in wanted]
        self.require(len(set(positions)) == len(positions), "distinct axes", axes)
        return shape, positions

    def axis(self, array: Array, axis: Value) -> tuple[Shape, Dim, Shape]:
        """The shape before one axis, its size, and the shape after it."""
        shape, (at,) = self.axes(array, integer(axis))
        return shape[:at], sizes(shape[at : at + 1])[0], shape[at + 1 :]

    def _ranked(self, shape: Shape, rank: int, need: str) -> tuple[Dim, ...]:
        at = variadic_at(shape)
        self.require(len(shape) == rank if at is None else len(shape) - 1 <= rank, need)
        if at is not None:
            shape = shape[:at] + _unknowns(rank - len(shape) + 1) + shape[at + 1 :]
        return sizes(shape)

    def _broadcast(self, a: Shape, b: Shape) -> Shape:
        common = min(len(tail(a)), len(tail(b)))
        ends = zip(sizes(a[len(a) - common :]), sizes(b[len(b) - common :]), strict=True)
        end = tuple(self._broadcast_axis(m, n) for m, n in ends)
        a, b = a[: len(a) - common], b[: len(b) - common]
        if not a or not b or a == b:
            return (a or b) + end
        # A size that meets a variadic part survives only if it cannot be stretched.
        kept: list[Dim] = []
        for size in reversed(tail(a) or tail(b)):
            kept.insert(0, size if dims.equal(size, 1) is False else dims.unknown_size())
        return (Variadic(), *kept, *end)

    def _broadcast_axis(self, a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        return self.context.broadcast(a, b, self.message("shapes that broadcast", f"{a} and {b}"))

    def _nested(self, value: Value) -> Array:
        if isinstance(value, range):
            return Array((dims.unknown_size() if value[2**31 :] else len(value),), dtypes.INT32)
        if isinstance(value, Array):
            return self.library.adopt(value)
        if not isinstance(value, tuple | list):
            dtype = scalar_dtype(value)
            return Array((), dtype) if dtype else unknown_array()
        if any(isinstance(item, Variadic) for item in value):
            return Array((dims.unknown_size(),), dtypes.INT32)
        items = [self._nested(item) for item in value] or [Array((), dtypes.FLOAT32)]
        shape = items[0].shape
        for item in items[1:]:
            if item.shape != shape:
                need = f"items of one shape, {show(shape)}, and not {show(item.shape)}"
                shape = self.same_shape(shape, item.shape, need)
        dtype = promoted(items).strong
        return Array((len(value), *shape), dtypes.loosen(dtype) if self.like_numpy else dtype)


def scalar_dtype(value: Value) -> DType | None:
    """The type that JAX gives to a Python number; None for anything else."""
    return _SCALARS.get(value.kind if isinstance(value, Scalar) else type(value))


def read_dtype(value: Value) -> DType:
    """The element type that a value names."""
    if isinstance(value, External):
        home, _, name = value.name.rpartition(".")
        value = name if home in _DTYPE_HOMES else None
    if isinstance(value, str):
        return dtypes.NAMED.get(_DTYPE_ALIASES.get(value, value), dtypes.ANY)
    return value.strong if isinstance(value, DType) else dtypes.ANY


def may_be(dtype: DType, kinds: str) -> bool:
    """Whether a type could be of one of these kinds."""
    return dtype.kind in kinds or dtype is dtypes.ANY or (dtype is dtypes.ANY_INT and "u" in kinds)


def promoted(arrays: Iterable[Array]) -> DType:
    """The type in which JAX combines these arrays."""
    return dtypes.promote(*(array.dtype for array in arrays))


def describe(value: Value) -> str:
    """A value, for a message."""
    if isinstance(value, Array):
        return f"an array {show(value.shape)}"
    if isinstance(value, tuple | list | dict):
        return f"a {type(value).__name__} of {len(value)}"
    return "a float" if isinstance(value, Scalar) and value.kind is float else repr(value)


def integer(value: Value) -> int:
    """Return an argument that is a known integer, or raise `GiveUp`."""
    if isinstance(value, Array) and least_rank(value.shape) > may_be(value.dtype, "ui"):
        raise NotAnInteger(describe(value))
    if not isinstance(value, int):
        raise GiveUp
    return value


def integers(value: Value) -> list[int]:
    """One known integer, or a sequence of them."""
    if isinstance(value, range) and value[_LONGEST_RANGE:]:
        raise GiveUp
    return [
        integer(item) for item in (value if isinstance(value, tuple | list | range) else [value])
    ]


def flag(value: Value) -> bool:
    """Return an argument's truth if that is known, or raise `GiveUp`."""
    if not isinstance(value, int | None):
        raise GiveUp
    return bool(value)


def sequence(value: Value) -> Sequence[Value]:
    """Return an argument that is a sequence of known length, or raise `GiveUp`."""
    if isinstance(value, range) and value[_LONGEST_RANGE:]:
        raise GiveUp
    if not isinstance(value, tuple | list | range) or any(isinstance(v, Variadic) for v in value):
        raise GiveUp
    return value


def sizes(shape: Shape) -> tuple[Dim, ...]:
    """Return a shape's sizes if its rank is known, or raise `GiveUp`."""
    plain = tuple(size for size in shape if not isinstance(size, Variadic))
    if len(plain) != len(shape):
        raise GiveUp
    return plain


def tail(shape: Shape) -> tuple[Dim, ...]:
    """The sizes after the variadic part, or all of them."""
    at = variadic_at(shape)
    return sizes(shape if at is None else shape[at + 1 :])


def least_rank(shape: Shape) -> int:
    """The number of axes outside the variadic part."""
    return len(shape) - (variadic_at(shape) is not None)


def count(shape: Shape) -> Dim:
    """The number of elements."""
    return math.prod(dims.unknown_size() if isinstance(n, Variadic) else n for n in shape)


def _unknowns(number: int) -> Shape:
    return tuple(dims.unknown_size() for _ in range(number))
