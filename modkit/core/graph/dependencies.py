"""All that a trace depends on: a model's structure, and what the code that ran has read."""

from __future__ import annotations

import builtins
import enum
import functools
import gc
import importlib.util
import operator
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, MappingView, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import pairwise
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import jax
import numpy as np

from modkit.core.graph.bytecode import Reads, Take, Use, reads
from modkit.core.graph.functions import closure, home_of
from modkit.core.graph.records import Record
from modkit.core.graph.uses import CONTAINERS, GENERATORS, READ, UseWalk
from modkit.core.graph.walk import ReachedBy, Same
from modkit.core.graph.watches import (
    ABSENT,
    NAMES,
    WHOLE,
    attribute_reader,
    computed_reader,
    item_reader,
    length_reader,
)
from modkit.core.objects import ATOMS, code_origin, fields, is_record, join
from modkit.core.state.cells import Cell
from modkit.core.state.host_arrays import as_numpy

_CACHED_FUNCTION = type(functools.cache(len))
_UNREPEATABLE_BUILTINS = frozenset({"open", "input", "id", "hash", "eval", "exec", "setattr"})


class Dependencies(UseWalk):
    """A ``Structure`` of several roots, and of what the code in ``record`` reads.

    That is its globals, closure variables and defaults, followed through each of their uses.
    Without a record, the roots that are functions are taken to have run.
    """

    def __init__(self, roots: Sequence[tuple[str, object]], record: Record | None = None) -> None:
        self.hidden: list[object] = []
        """The record's functions and modules to which nothing else leads."""
        self._stages = self._further_roots()
        super().__init__(roots, record or Record.of_functions(root for _, root in roots))

    def code_reads(self) -> list[Reads]:
        """What each recorded function reads, if it is the user's or from the model's package."""
        codes = self.record.codes
        return [
            reads(code) for code, space in codes if self._is_users(space.target.get("__name__"))
        ]

    @classmethod
    def reachable(cls, roots: Sequence[tuple[str, object]]) -> Dependencies:
        """The dependencies that there would be if every function within reach were to run."""
        found = cls(roots)
        while True:
            record = Record.of_functions([*(root for _, root in roots), *found.functions])
            if len(record.codes) <= len(found.record.codes):
                return found
            found = cls(roots, record)

    # ---- where the walk starts, after the roots

    def _find_more(self) -> bool:
        return super()._find_more() or next(self._stages, False)

    def _further_roots(self) -> Iterator[bool]:
        """Visit each in turn. It pauses wherever the next needs all before it to be walked."""
        pending = list(self.record.codes)
        # Reading one function's globals may adopt the package of another.
        while ready := [c for c in pending if self._is_users(c[1].target.get("__name__"))]:
            pending = [each for each in pending if each not in ready]
            for code, space in ready:
                self._read_globals(code, space.target)
            yield True
        self._read_library_settings(pending)
        for name in self.record.variables:
            self._read_environment(name)
        for name in self.record.imports:
            self._read_module(name, [()])
        yield True
        for entry in self.record.hidden:
            node = entry()
            is_function = isinstance(node, FunctionType)
            if node is None or id(node) in self.numbers:
                continue
            if not is_function or self._is_users(node.__globals__.get("__name__")):
                self.hidden.append(node)
                self.repeatable &= not is_function
                self._visit(getattr(node, "__name__", type(node).__name__), node, READ)
                yield True

    def _read_library_settings(self, codes: list[tuple[CodeType, Same]]) -> None:
        """Watch the plain globals that an installed library read, apart from its own counters."""
        for _, space in codes:
            self._note_source(space.target.get("__name__"))
        found = [
            (reads(code), space.target)
            for code, space in codes
            if space.target["__name__"].partition(".")[0] in self._libraries
        ]
        assigned = {name for each, _ in found for name in each.assigned}
        for each, stored in found:
            for name in each.globals:
                if type(stored.get(name, ABSENT)) in ATOMS and name not in assigned:
                    self._read(name, stored, name, partial(stored.get, name, ABSENT), ())

    def _read_globals(self, code: CodeType, space: dict[str, Any]) -> None:
        found = reads(code)
        for name, uses in found.globals.items():
            value = space.get(name, ABSENT)
            if isinstance(value, ModuleType) and code_origin(value.__name__) == "trusted":
                self._follow(name, value, uses)
            else:
                self._read(name, space, name, partial(space.get, name, ABSENT), uses)
            if value is ABSENT:
                self._read_builtin(name, uses)
        if "globals" in found.globals:
            self._watch(code.co_name, space, NAMES, length_reader(space), READ)
            for name in [name for name in space if not name.startswith("__")]:
                self._read(name, space, name, partial(space.get, name, ABSENT), [()])
        for name, taken in found.imports:
            try:
                name = importlib.util.resolve_name(name, space.get("__package__"))
            except ImportError:
                continue
            uses = [((Take.ATTRIBUTE, each),) for each in taken] or [()]
            for each in [name] if taken else dict.fromkeys([name, name.partition(".")[0]]):
                self._read_module(each, uses)

    def _read_builtin(self, name: str, uses: list[Use]) -> None:
        self.repeatable &= name not in _UNREPEATABLE_BUILTINS
        stored = vars(builtins)
        if getattr(stored.get(name), "__module__", None) != "builtins":  # someone has put it there
            self._read(name, stored, name, partial(stored.get, name, ABSENT), uses)

    def _read_module(self, name: str, uses: list[Use]) -> None:
        self._read(name, sys.modules, name, partial(sys.modules.get, name), uses)

    def _read_environment(self, name: str | None) -> None:
        environment: Any = os.environ
        stored = environment._data  # a lookup here takes a twentieth of the time of os.getenv
        if name is None:
            self._note("os.environ", tuple(stored))
            self._watch("os.environ", stored, NAMES, length_reader(stored), READ)
        elif isinstance(name, str):
            key = environment.encodekey(name)
            self._watch(f"os.environ[{name!r}]", stored, key, partial(stored.get, key), READ)

    # ---- values that are used whole

    def _lies_outside(self, node: object) -> bool:
        return False

    def _note_cell(self, path: str, cell: Cell) -> None:
        self._note(path, type(cell), *cell._settings().items(), cell.shape, cell.dtype)

    def _attributes(self, path: str, module: Any) -> dict[str, Any]:
        attributes = super()._attributes(path, module)
        # A compiled call looks its hooks up afresh, and gives them the module itself.
        if attributes.pop("_hooks", ()):
            self._note(path, Same(module))
        return attributes

    def _visit_container(self, path: str, node: Any, tie: ReachedBy) -> None:
        if node is os.environ:
            self._note(path, Same(node))
        elif tie is ReachedBy.HELD or isinstance(node, CONTAINERS) or not fields(node):
            super()._visit_container(path, node, tie)
            self._visit_class(type(node))
        else:  # a mapping that computes its items, from fields that are quicker to compare
            self._visit_fields(path, node, ReachedBy.FOREIGN)
        if isinstance(node, defaultdict):
            self._watch(path, node, "default_factory", lambda: node.default_factory, READ)

    def _visit_reached(self, path: str, node: Any, tie: ReachedBy) -> None:
        if isinstance(node, MethodType):
            self._visit(path, node.__func__, READ)
            self._follow_argument(path, node.__self__, node.__func__, 0)
        elif isinstance(node, partial):
            self._visit(path, node.func, READ)
            self._note(path, len(node.args), *node.keywords)
            self._watch(path, node.keywords, WHOLE, length_reader(node.keywords), READ)
            given: list[tuple[int | str, object]] = [*enumerate(node.args), *node.keywords.items()]
            for where, value in given:
                if isinstance(where, str):
                    self._read(where, node.keywords, where, item_reader(node.keywords, where), ())
                self._follow_argument(join(path, where), value, node.func, where)
        elif isinstance(node, threading.local | functools.partialmethod):
            self._read_any(path, node, every=True)
            self._visit(path, tuple(vars(node).values()), READ)
        else:
            super()._visit_reached(path, node, tie)

    def _visit_object(self, path: str, node: Any, tie: ReachedBy) -> None:
        kind = type(node)
        if tie is READ and (is_record(node) or self._is_users(kind.__module__)):
            self._note(path, kind)
            if jax.tree_util.is_tree_node(kind):
                self._read_any(path, node, every=True)
            self._escaped.append((path, node))
            return
        self._note_source(kind.__module__)
        if hasattr(kind, "__array__") and _holds_numbers(node):  # PyTorch's, say
            self._visit_contents(path, node, READ)
        else:
            super()._visit_object(path, node, tie)

    def _visit_opaque(self, path: str, node: Any) -> None:
        super()._visit_opaque(path, node)
        if isinstance(node, GENERATORS):
            self.generators[path] = node
        if isinstance(node, type | ModuleType):
            self._note_source(node.__module__ if isinstance(node, type) else node.__name__)
            self._escaped.append((path, node))
        elif isinstance(node, BuiltinMethodType | MethodWrapperType):
            owner = node.__self__
            if owner is None or isinstance(owner, ModuleType):
                self._note_source(node.__module__)
            else:
                self._visit(path, owner, READ)
        elif isinstance(node, ContextVar):
            self._watch(path, node, "value", computed_reader(node.get), READ)
        elif isinstance(node, weakref.ref):
            self._watch(path, node, "target", node, READ)
        elif isinstance(node, MappingView):
            self._visit(path, gc.get_referents(node)[0], READ)  # the mapping that it shows
        elif isinstance(node, enum.Enum):
            self._escaped.append((path, node))
        elif not isinstance(node, jax.Array | np.dtype | np.generic | np.ufunc):
            self._visit_library_object(path, node)

    def _visit_library_object(self, path: str, node: Any) -> None:
        """Of an object of JAX or the standard library, take the functions and the plain values."""
        self._note_source(None if isinstance(node, Iterator) else type(node).__module__)
        self._reflective |= isinstance(node, operator.attrgetter)
        if isinstance(owner := getattr(node, "__self__", None), GENERATORS):
            self.generators[path] = owner
        for name, value in fields(node).items():
            is_users = isinstance(value, FunctionType) and self._is_users(home_of(value))
            plain = type(value) in (bool, int, float) and not callable(node)
            if name == "__wrapped__":
                self._visit(path, value, READ)
            elif is_users or plain or isinstance(value, np.ndarray):
                self._watch(join(path, name), node, name, attribute_reader(node, name), READ)
        if isinstance(node, _CACHED_FUNCTION) and self._is_users(node.__module__):
            self._visit_cached_results(path, node)

    def _visit_cached_results(self, path: str, function: Any) -> None:
        """Watch what an ``lru_cache`` answers with, since the function itself then does not run."""
        parts = [part for part in gc.get_referents(function) if part is not vars(function)]
        *entries, cache = parts[: max(i for i, p in enumerate(parts) if type(p) is dict) + 1]
        # A bounded cache's dict holds links, so its results are found beside their keys.
        linked = {id(key): result for key, result in pairwise(entries)}
        for key, entry in list(cache.items()):
            self._read(path, cache, key, item_reader(cache, key), ())
            result = linked[id(key)] if function.cache_info().maxsize else entry
            if isinstance(result, np.ndarray):  # a mask or a table, too large to compare each call
                self._note(path, Same(result))
            else:
                self._visit(path, result, READ)

    def _visit_function(self, path: str, function: FunctionType) -> None:
        code, home = function.__code__, home_of(function)
        if not self._is_users(home):
            self._note_source(home)
            super()._visit_function(path, function)
            return
        self._note(path, code, Same(function.__globals__))
        self.functions.append(function)
        if vars(function):
            self._escaped.append((path, function))
        if id(code) not in self._ran:
            self._note(path, Same(function))  # a program may hold it as a callback
            return
        self._read(path, function, "__code__", partial(getattr, function, "__code__"), ())
        filled = closure(function)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if (uses := self._uses_of(code, name)) and name in filled:
                self._read(name, cell, name, partial(getattr, cell, "cell_contents"), uses)
            if self._may_be_called_back(code, name):
                self._note(name, Same(cell))
        if values := function.__defaults__:
            self._read(path, function, "__defaults__", lambda: function.__defaults__, ())
            for back, value in enumerate(reversed(values), 1):
                self._follow_argument(path, value, function, code.co_argcount - back)
        if function.__kwdefaults__:
            self._watch(path, function, "__kwdefaults__", lambda: function.__kwdefaults__, READ)

    def _visit_argument(self, path: str, value: object) -> None:
        """Of what a library's function closes over, take all that a user may have given it."""
        given = isinstance(value, list | dict | np.ndarray | Cell) or is_record(value)
        if given or self._is_users(type(value).__module__):
            self._visit(path, value, READ)
        else:
            super()._visit_argument(path, value)


def _holds_numbers(node: Any) -> bool:
    try:
        return as_numpy(node).dtype.kind in "biufcV"
    except (TypeError, ValueError, RuntimeError):
        return False
