"""Splits arguments and results into arrays, to be traced, and a hashable layout for the rest."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import jax

from modkit.core.objects import ATOMS, fields, is_open
from modkit.core.state.cells import PARTS
from modkit.core.state.host_arrays import as_numpy, host_copy
from modkit.core.state.string_ids import EncodedStrings, WordTable
from modkit.types import StringTensor, Tensor, type_info

Layout: TypeAlias = tuple[Any, ...]
ARRAY: Layout = ("array",)
OBJECT: Layout = ("object",)

Tables: TypeAlias = Callable[[], Sequence[WordTable]]
"""Gives the vocabularies in which to look up an array of strings, once one is met."""


class Packer:
    """Collects the arrays of a value, and the objects in it that are not plain data.

    Unlike JAX's flattening it keeps the order of dicts, and finds arrays in any dataclass.
    An object for which ``is_leaf`` is true goes into ``arrays`` as it is. Numbers, strings and
    built-in containers are not put to ``is_leaf``.
    """

    def __init__(
        self,
        trace_floats: bool = False,
        tables: Tables = tuple,
        is_leaf: Callable[[Any], bool] | None = None,
    ) -> None:
        self.arrays: list[Any] = []
        self.objects: list[Any] = []
        self.strings: list[EncodedStrings] = []
        self._trace_floats, self._tables, self._is_leaf = trace_floats, tables, is_leaf
        self._inside: set[int] = set()

    def pack(self, node: Any) -> Layout:
        kind = type(node)
        if isinstance(node, jax.Array) or (kind is float and self._trace_floats):
            self.arrays.append(node)
            return ARRAY
        if kind is float:
            return "float", node.hex()  # NaN is unequal to itself, and 0.0 equal to -0.0
        if kind in ATOMS:
            return "atom", kind, node
        if kind is tuple or kind is list:
            return "sequence", kind, self._each(node)
        if kind is dict:
            return "dict", tuple(node), self._each(node.values())
        if self._is_leaf and self._is_leaf(node):
            self.arrays.append(node)
            return ARRAY
        if isinstance(node, PARTS):
            self.objects.append(node)
            return OBJECT
        if kind is EncodedStrings:
            self.strings.append(node)
        elif hasattr(kind, "__array__"):
            array = as_numpy(node)
            if array.dtype.kind not in "OSUT":
                self.arrays.append(host_copy(node))
                return ARRAY
            if StringTensor.classof(array) and (tables := self._tables()):
                return self.pack(EncodedStrings.of(array, tables))
        if layout := self._opened(node):
            return layout
        self.objects.append(node)
        return OBJECT

    def _each(self, parts: Iterable[Any]) -> tuple[Layout, ...]:
        return tuple(map(self.pack, parts))

    def _opened(self, node: Any) -> Layout | None:
        if jax.tree_util.is_tree_node(type(node)):
            parts, tree = jax.tree.flatten(node, is_leaf=lambda part: part is not node)
            return "tree", tree, self._each(parts)
        if not is_open(node) or id(node) in self._inside:
            return None
        self._inside.add(id(node))
        arrays, objects, found = len(self.arrays), len(self.objects), fields(node)
        layout = "record", type(node), tuple(found), self._each(found.values())
        self._inside.remove(id(node))
        if len(self.arrays) > arrays:
            return layout
        del self.objects[objects:]
        return None


def is_tensor(node: object) -> bool:
    """Whether the node is a tensor of any kind, which may be a pytree of several arrays."""
    kind = type_info(node).kind or object
    return isinstance(node, jax.ShapeDtypeStruct) or issubclass(kind, Tensor)


def tensors_in(value: object) -> list[Any]:
    """The tensors of every kind in a value."""
    packer = Packer(is_leaf=is_tensor)
    packer.pack(value)
    return packer.arrays


def unpack(layout: Layout, arrays: Sequence[Any], objects: Sequence[Any]) -> Any:
    """The inverse of ``Packer.pack``."""
    return _build(layout, iter(arrays).__next__, iter(objects).__next__)


def _build(layout: Any, array: Callable[[], Any], other: Callable[[], Any]) -> Any:
    tag = layout[0]
    if tag == "array":
        return array()
    if tag == "object":
        return other()
    if tag == "atom":
        return layout[2]
    if tag == "float":
        return float.fromhex(layout[1])
    parts = [_build(part, array, other) for part in layout[-1]]
    if tag == "sequence":
        return layout[1](parts)
    if tag == "dict":
        return dict(zip(layout[1], parts, strict=True))
    if tag == "tree":
        return layout[1].unflatten(parts)
    record = layout[1].__new__(layout[1])
    for name, part in zip(layout[2], parts, strict=True):
        object.__setattr__(record, name, part)
    return record


def plain_values(layout: Layout) -> list[Layout]:
    """The parts of a layout that hold a number, a string or None."""
    if layout[0] in ("atom", "float"):
        return [layout]
    return [value for part in layout[-1] for value in plain_values(part)] if layout[1:] else []


def array_count(layout: Layout) -> int:
    """How many arrays a layout has places for."""
    if layout[0] in ("atom", "float") or not layout[1:]:
        return int(layout == ARRAY)
    return sum(map(array_count, layout[-1]))


def packed(value: Any) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """A value's arrays, and a function that rebuilds it around others."""
    packer = Packer()
    layout, objects = packer.pack(value), packer.objects
    return packer.arrays, lambda arrays: unpack(layout, arrays, objects)


def signature_of(value: object) -> tuple[Layout, tuple[Hashable, ...]]:
    """All that a trace depends on in a value: its layout, and its arrays' shapes and dtypes."""
    packer = Packer()
    return packer.pack(value), tuple((array.shape, array.dtype) for array in packer.arrays)
