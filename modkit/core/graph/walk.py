"""Walks a model to find its cells and modules, and to fingerprint everything else in it."""

from __future__ import annotations

import array
import copy
import enum
import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from modkit.core.graph.functions import bound_parts, closure, defaults
from modkit.core.graph.watches import (
    NAMES,
    WHOLE,
    Watch,
    attribute_reader,
    item_reader,
    names_reader,
)
from modkit.core.objects import (
    ATOMS,
    SEQUENCES,
    HolderBase,
    ModuleBase,
    code_origin,
    fields,
    is_open,
    is_record,
    join,
)
from modkit.core.state.cells import PARTS, Cell
from modkit.core.state.host_arrays import as_numpy
from modkit.core.state.invalidation import Epoch
from modkit.core.state.overrides import OVERRIDES, attributes_of

Ignored = Mapping[tuple[int, object], tuple[object, tuple[Any, ...]]]
"""For each ``(id(owner), key)``: the owner, and which of a dict's items still count."""

_LONG = 100


class ReachedBy(enum.Enum):
    """How a node is reached."""

    HELD = enum.auto()
    """By a model or as an argument. All of it counts, and compiled code may not change it."""
    FOREIGN = enum.auto()
    """Inside a library's object. All of it counts, since that library's code is not read."""
    READ = enum.auto()
    """By code. Only the attributes that some code names count."""


class Same:
    """Compares an object by identity, and keeps it alive so that its id is not reused."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


class Structure:
    """The cells and modules under ``root``, a fingerprint of the rest, and watches on it.

    Two models with equal fingerprints differ only in their arrays. ``current()`` tells cheaply
    whether the model has changed since the walk.
    """

    def __init__(self, root: object) -> None:
        self._walk([("", root)])

    def _walk(self, roots: Iterable[tuple[str, object]], ignored: Ignored | None = None) -> None:
        self.epoch, self.overrides = Epoch.structure, OVERRIDES.get()
        self.cells: list[Cell] = []
        self.paths: list[str] = []
        self.modules: list[Any] = []
        self.functions: list[FunctionType] = []
        self.opaque: list[tuple[str, Any]] = []
        self.watches: list[Watch] = []
        self.numbers: dict[int, int] = {}
        self._ignored = ignored or {}
        self._tokens: list[tuple[str, Hashable]] = []
        self._visited: list[object] = []
        self._later: deque[tuple[str, object, ReachedBy]] = deque()
        self._packages: set[str] = set()

        self.owned: frozenset[int] = frozenset()
        """The ids of what the roots hold without going through a function or a plain object."""
        for path, root in roots:
            if isinstance(root, FunctionType | MethodType | partial):
                self._adopt(getattr(root, "func", root).__module__)
            self._visit(path, root, ReachedBy.HELD)
        self.owned = frozenset(self.numbers)
        while self._later or self._find_more():
            while self._later:
                self._visit_reached(*self._later.popleft())
        self.fingerprint = tuple(self._tokens)
        self._reads = [watch.read for watch in self.watches]
        self._expected = [watch.expected for watch in self.watches]

    def current(self) -> bool:
        """Whether nothing has changed since."""
        try:
            return (
                self.epoch == Epoch.structure
                and self.overrides is OVERRIDES.get()
                and (
                    not self._reads
                    or all(map(operator.is_, map(operator.call, self._reads), self._expected))
                )
            )
        except (LookupError, ValueError):
            return False

    def _adopt(self, module_name: str | None) -> None:
        """Treat an installed package as the user's own, since the model or the loss is from it."""
        if module_name and code_origin(module_name) == "installed":
            self._packages.add(module_name.partition(".")[0])

    def _is_users(self, module_name: str | None) -> bool:
        return (
            code_origin(module_name) == "own"
            or str(module_name).partition(".")[0] in self._packages
        )

    def _note(self, path: str, *token: Any) -> None:
        self._tokens.append((path, token))

    def _watch(
        self, path: str, owner: object, key: object, read: Callable[[], object], tie: ReachedBy
    ) -> None:
        """Watch one part of an object. Unless it is a summary of the object, visit it too."""
        if (id(owner), key) not in self._ignored:
            value = read()
            self.watches.append(Watch(read, value, owner, key, path, tie is ReachedBy.HELD))
            if key is not WHOLE and key is not NAMES:
                self._visit(path, value, tie)

    def _visit(self, path: str, node: Any, tie: ReachedBy) -> None:
        kind = type(node)
        if kind in ATOMS:
            self._note(path, kind, repr(node) if kind in (float, complex) else node)
        elif isinstance(node, tuple):
            self._note(path, kind, len(node))
            for index, part in enumerate(node):
                self._visit(join(path, index), part, tie)
            if kind is not tuple:
                self._visit_class(kind)
        elif isinstance(node, PARTS) and self._lies_outside(node):
            self._note(path, Same(node))
            self.opaque.append((path, node))
        else:
            self._visit_once(path, node, tie)

    def _lies_outside(self, node: object) -> bool:
        return bool(self.owned) and id(node) not in self.numbers

    def _visit_once(self, path: str, node: Any, tie: ReachedBy) -> None:
        if id(node) in self.numbers:
            self._note(path, "again", self.numbers[id(node)])
            return
        self.numbers[id(node)] = len(self._visited)
        self._visited.append(node)
        kind = type(node)
        if isinstance(node, Cell):
            self.cells.append(node)
            self.paths.append(path)
            self._note_cell(path, node)
        elif isinstance(node, ModuleBase):
            self._visit_module(path, node)
        elif isinstance(node, HolderBase):
            self._note(path, kind)
            self._visit(path, node._module, ReachedBy.HELD)
            self._visit_class(kind)
        elif isinstance(node, (*SEQUENCES, Mapping)):
            self._visit_container(path, node, tie)
        elif isinstance(node, set | bytearray | array.array | np.ndarray):
            self._visit_contents(path, node, tie)
        elif tie is not ReachedBy.READ and is_record(node):
            self._visit_fields(path, node, tie)
        else:
            self._later.append((path, node, tie))

    def _visit_contents(self, path: str, node: Any, tie: ReachedBy) -> None:
        """Record a set or an array by a copy of its contents, to be compared on each call."""
        if (id(node), WHOLE) not in self._ignored:
            self._note(path, type(node), before := _frozen(node))
            self._watch(path, node, WHOLE, lambda: _frozen(node) == before, tie)
            if isinstance(node, np.ndarray) and node.dtype == object:
                self._visit(path, tuple(node.flat), ReachedBy.READ)

    def _note_cell(self, path: str, cell: Cell) -> None:
        self._note(path, type(cell), *cell._settings().items())

    def _attributes(self, path: str, module: Any) -> dict[str, Any]:
        return attributes_of(module)

    def _visit_module(self, path: str, module: Any) -> None:
        self.modules.append(module)
        object.__setattr__(module, "_surveyed", True)
        attributes = self._attributes(path, module)
        self._note(path, type(module), *attributes)
        for name, value in attributes.items():
            self._visit(
                join(path, None if name in module._unnamed else name), value, ReachedBy.HELD
            )
        self._adopt(type(module).__module__)
        self._visit_class(type(module))

    def _visit_container(self, path: str, node: Any, tie: ReachedBy) -> None:
        mapping = isinstance(node, Mapping)
        keys = tuple(node) if mapping else range(len(node))
        if (id(node), WHOLE) in self._ignored:
            keys = self._ignored[id(node), WHOLE][1]
        self._note(path, type(node), keys)
        if getattr(node, "__dict__", None):
            self._visit_fields(
                path, node, tie if self._is_users(type(node).__module__) else ReachedBy.FOREIGN
            )
        if len(node) == len(keys) > _LONG and _is_plain(node.values() if mapping else node):
            self._note(path, tuple(node.values() if mapping else node))  # such as a vocabulary
            self._watch(path, node, WHOLE, partial(operator.eq, node, copy.copy(node)), tie)
            return
        same_keys = (lambda: tuple(node) == keys) if mapping else (lambda: len(node) == len(keys))
        self._watch(path, node, WHOLE, same_keys, tie)
        for key in keys:
            self._watch(join(path, key), node, key, item_reader(node, key), tie)

    def _visit_fields(self, path: str, node: object, tie: ReachedBy) -> None:
        names = tuple(fields(node))
        self._note(path, type(node), names)
        self._watch(path, node, NAMES, names_reader(node), tie)
        for name in names:
            self._watch(join(path, name), node, name, attribute_reader(node, name), tie)
        self._visit_class(type(node))

    def _visit_class(self, kind: type) -> None:
        """A class is no part of a model's structure."""

    def _visit_reached(self, path: str, node: Any, tie: ReachedBy) -> None:
        """Record what is neither part of a model nor plain data."""
        kind = type(node)
        if isinstance(node, FunctionType):
            self._visit_function(path, node)
        elif parts := bound_parts(node):
            self._note(path, kind)
            self._visit(path, parts, ReachedBy.READ)
        elif isinstance(node, type | ModuleType | jax.Array | enum.Enum) or not is_open(node):
            self._visit_opaque(path, node)
        else:
            self._visit_object(path, node, tie)

    def _visit_object(self, path: str, node: Any, tie: ReachedBy) -> None:
        kind = type(node)
        if kind.__basicsize__ > _Plain.__basicsize__ + 8 * len(fields(node)):
            self._note(path, _by_value(node))  # it has state outside of Python's sight
        self._visit_fields(
            path, node, tie if self._is_users(kind.__module__) else ReachedBy.FOREIGN
        )

    def _visit_opaque(self, path: str, node: Any) -> None:
        self._note(path, _by_value(node))
        self.opaque.append((path, node))

    def _visit_function(self, path: str, function: FunctionType) -> None:
        code, space, values = function.__code__, function.__globals__, closure(function)
        self._note(path, code, Same(space))
        self.functions.append(function)
        if not self._is_users(space.get("__name__")):
            for value in (*values.values(), *defaults(function)):
                self._visit_argument(path, value)
            return
        self._visit(path, defaults(function), ReachedBy.READ)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in values:
                self._watch(
                    name, cell, name, partial(getattr, cell, "cell_contents"), ReachedBy.READ
                )

    def _visit_argument(self, path: str, value: object) -> None:
        """Of a library's closure, only what a wrapper was given matters: the rest is its state."""
        if isinstance(value, dict) and all(
            isinstance(v, tuple) or callable(v) for v in value.values()
        ):
            value = tuple(value.items())
        if callable(value) or type(value) in ATOMS or isinstance(value, tuple):
            self._visit(path, value, ReachedBy.READ)
        else:
            self._note(path, Same(value))

    def _find_more(self) -> bool:
        """Go on from another starting point, if there is one. Return whether there was."""
        return False


class _Plain:
    pass


def _is_plain(items: Iterable[object]) -> bool:
    return set(map(type, items)) <= {str, int, float}


def _frozen(node: Any) -> Hashable:
    if hasattr(node, "__array__"):
        values = as_numpy(node)
        return values.dtype, values.shape, values.tobytes()
    return frozenset(node) if isinstance(node, set) else bytes(node)


def _by_value(node: object) -> Hashable:
    try:
        hash(node)
    except TypeError:
        return Same(node)
    return Same(node) if isinstance(node, jax.Array) else (type(node), node)
