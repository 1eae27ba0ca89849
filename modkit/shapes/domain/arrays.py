"""The abstract array: what is known of its dimensions and its element type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import ANY, DType
from modkit.shapes.domain.libraries import JAX, ArrayLibrary


class Variadic:
    """An unknown number of axes, perhaps none, and at most ``most``.

    Two instances stand for the same axes only if they are the same object.
    """

    __slots__ = ("most", "name")

    def __init__(self, name: str = "", most: int | None = None) -> None:
        self.name, self.most = name, most

    def __repr__(self) -> str:
        return f"*{self.name}" if self.name else "..."


Shape: TypeAlias = tuple[Dim | Variadic, ...]
"""Sizes, with at most one `Variadic` among them."""


class Array:
    """An array whose elements are not known. Never changed once it is made.

    ``library`` is its owner. The other fields serve ``[shape-suspect]``, and two arrays
    that differ only in them are equal:

    - ``deliberate``: broadcasting ``(n, 1)`` against ``(n,)`` is meant, because the unit axis was
      added on purpose, or because this is a parameter or a range and not a value per example.
    - ``heads``: the axis, counted from the end, that a reshape split off the features.
    - ``meaning``: what the elements are. The values are listed in ``rules/suspects.py``.
    """

    __slots__ = ("deliberate", "dtype", "heads", "library", "meaning", "shape")

    def __init__(
        self,
        shape: Iterable[Dim | Variadic],
        dtype: DType = ANY,
        *,
        library: ArrayLibrary = JAX,
        deliberate: bool = False,
        heads: int | None = None,
        meaning: str = "",
    ) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype, self.library, self.deliberate, self.heads = dtype, library, deliberate, heads
        self.meaning = meaning

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Array)
            and self.shape == other.shape
            and self.dtype is other.dtype
            and self.library is other.library
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"{self.dtype}{show(self.shape)}"

    @property
    def rank(self) -> int | None:
        """The number of axes, unless some are variadic."""
        return len(self.shape) if variadic_at(self.shape) is None else None

    def replace(
        self,
        shape: Iterable[Dim | Variadic] | None = None,
        dtype: DType | None = None,
        library: ArrayLibrary | None = None,
        meaning: str | None = None,
    ) -> Array:
        """A copy with some fields changed. It keeps ``deliberate`` and ``heads``."""
        return Array(
            self.shape if shape is None else shape,
            dtype or self.dtype,
            library=library or self.library,
            deliberate=self.deliberate,
            heads=self.heads,
            meaning=self.meaning if meaning is None else meaning,
        )


def unknown_array(dtype: DType = ANY, library: ArrayLibrary = JAX) -> Array:
    """An array of any shape."""
    return Array((Variadic(),), dtype, library=library)


def variadic_at(shape: Shape) -> int | None:
    """The position of a shape's variadic part, if it has one."""
    for position, size in enumerate(shape):
        if type(size) is Variadic:
            return position
    return None


def show(shape: Iterable[object]) -> str:
    """A shape as messages give it, such as ``(batch, 3)``."""
    return str(tuple(shape))
