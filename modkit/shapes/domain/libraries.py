"""Array libraries: how JAX's, NumPy's and other libraries' arrays differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.dtypes import DType

if TYPE_CHECKING:
    from modkit.shapes.domain.arrays import Array


class ArrayLibrary:
    """The behaviour of one kind of array. The defaults are JAX's, and a subclass overrides them."""

    methods = "jax.Array"
    """The method ``x.f`` is the rule named ``{methods}.f``."""
    properties: Mapping[str, str] = {
        "T": "jax.numpy.transpose",
        "mT": "jax.numpy.matrix_transpose",
        **{name: f"jax.numpy.{name}" for name in ("real", "imag", "size")},
    }
    """The rule for each attribute that is not called, besides ``shape``, ``ndim`` and ``dtype``."""
    operators: Mapping[str, str] = {}
    """Rules that replace the shared ones, by sign: ``+``, ``+=``, ``-x``, ``[]``, ``[]=``."""
    hidden: frozenset[str] = frozenset()
    """Attributes about which nothing is known, although there is a rule of that name."""
    reshaping: frozenset[str] = frozenset()
    """Methods that change the array's shape in place. The variable then holds their result."""
    telltales: frozenset[str] = frozenset({"shape", "ndim", "reshape"})
    """Attributes whose use shows that an unannotated parameter is an array."""
    shaping: frozenset[str] = frozenset({"reshape"})
    """Methods whose arguments give the shape of the result, whatever the array is."""
    like_numpy = False
    """Whether lists count as arrays, indices are checked, and items can be assigned."""
    holds_objects = False
    """Whether an element may be any Python object."""
    has_scalars = False
    """Whether a result of rank 0 may be a scalar and not an array, as in NumPy."""
    priority = 2
    """An operator between arrays of two libraries runs in the one with the higher priority."""

    def stored(self, dtype: DType) -> DType:
        """The type that this library uses when it is asked for ``dtype``."""
        return dtype if self.like_numpy else dtype.canonical

    def adopt(self, array: Array) -> Array:
        """Any library's array, converted to this library."""
        if array.library is self:
            return array
        return array.replace(dtype=self.stored(array.dtype), library=self)

    def finish(self, result: Array, operands: Sequence[Array], requested: DType | None) -> Array:
        """Correct a result that a shared rule computed with JAX's promotion.

        By default only the kind of its dtype is kept, unless the call named the dtype or all
        operands have it.
        """
        dtype = result.dtype
        native = dtype.kind == "f" and dtype.name != "bfloat16"
        certain = dtype is requested or (native and {x.dtype for x in operands} == {dtype})
        return result.replace(dtype=dtype if certain else dtypes.loosen(dtype), library=self)


class _NumPy(ArrayLibrary):
    like_numpy = holds_objects = has_scalars = True
    reshaping = frozenset({"resize"})
    hidden = frozenset({"at", "resize"})
    priority = 0


class _Unsure(ArrayLibrary):
    like_numpy = has_scalars = True
    hidden = frozenset(
        {"dot", "flatten", "max", "min", "nonzero", "repeat", "size", "sort", "squeeze", "std"}
        | {"take", "trace", "transpose", "var"}
    )
    priority = 1


JAX = ArrayLibrary()
NUMPY: ArrayLibrary = _NumPy()
UNSURE: ArrayLibrary = _Unsure()
"""Stands for a library that is not known. It has only what all libraries agree on."""


def common(a: ArrayLibrary, b: ArrayLibrary) -> ArrayLibrary:
    """The library of an array that is in one library on one path, and in another on the other."""
    return a if a is b else JAX if {a, b} == {JAX, NUMPY} else UNSURE


def is_instance(array: Array, library: ArrayLibrary) -> bool | None:
    """Whether an array is an instance of a library's array class, if that is known."""
    if array.library is UNSURE or (array.library is JAX and array.dtype is dtypes.ANY):
        return None  # It may be only a guess that this is an array.
    if array.library is NUMPY and (library is JAX or (library is NUMPY and not array.rank)):
        return None  # A compiled function converts it, and a scalar is no ndarray.
    return array.library is library
