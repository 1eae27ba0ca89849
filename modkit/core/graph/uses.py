"""Follows what code does with a value, and watches only as much of the value as that can see."""

from __future__ import annotations

import array
import enum
import inspect
import os
import random
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from modkit.core.graph.bytecode import Take, Use, only_writes, reads
from modkit.core.graph.functions import home_of, with_nested
from modkit.core.graph.records import Record
from modkit.core.graph.walk import ReachedBy, Same, Structure
from modkit.core.graph.watches import (
    ABSENT,
    NAMES,
    WHOLE,
    Watch,
    attribute_reader,
    computed_reader,
    item_reader,
    names_reader,
    stored_reader,
)
from modkit.core.objects import ATOMS, SEQUENCES, code_origin, fields, is_record, join
from modkit.core.state.cells import PARTS

READ = ReachedBy.READ
CONTAINERS = (*SEQUENCES, dict, set, bytearray, array.array)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_OF_THE_SHAPE = frozenset({"shape", "ndim", "size", "dtype", "nbytes", "itemsize", "__len__"})

_REPEATABLE_PACKAGES = frozenset(
    {"jax", "jaxlib", "ml_dtypes", "modkit", "numpy", "optax", "einops", "builtins", "math"}
    | {"_operator", "operator", "collections", "dataclasses", "functools", "_functools", "typing"}
    | {"logging", "warnings", "_warnings", "enum"}
)
"""The packages whose functions depend only on their arguments. Any other may read a clock."""


class UseWalk(Structure):
    """A walk that can follow a use such as ``config.loss["gain"]``, one step at a time.

    An object that is passed on has *escaped*: its uses are unknown. Of such an object, the walk
    takes each attribute that any of the recorded code names.
    """

    def __init__(self, roots: Sequence[tuple[str, object]], record: Record) -> None:
        self.record = record
        self.generators: dict[str, Any] = {}
        """The random generators that the code names, apart from JAX's."""
        self.repeatable = True
        """Whether the code reaches nothing but plain data and libraries of pure functions."""
        self._ran = {id(code) for code, _ in record.codes}
        self._attribute_uses: dict[str, list[Use]] = defaultdict(list)
        self._reflective = False
        self._libraries: set[str] = set()
        """The installed packages, other than pure ones, of which some code ran."""
        self._followed: dict[tuple[int, object], int] = {}
        self._watched: set[tuple[int, object]] = set()
        self._escaped: deque[tuple[str, object]] = deque()
        for code, space in record.codes:
            self._learn_names(code, space.target.get("__name__"))
        self._walk(roots, record.ignored)

    def _learn_names(self, code: CodeType, module: str | None) -> None:
        """Note the attributes that this code may read of any object that is passed around."""
        self._attribute_uses[code.co_name].append(())
        package = str(module).partition(".")[0]
        if code_origin(module) == "own" or package not in _REPEATABLE_PACKAGES:
            if code_origin(module) == "installed":
                self._libraries.add(package)
            found = reads(code)
            self._reflective |= found.reflective
            for name, uses in found.attributes.items():
                self._attribute_uses[name] += uses

    def _find_more(self) -> bool:
        if not self._escaped:
            return False
        self._read_any(*self._escaped.popleft(), every=self._reflective)
        return True

    def _read(
        self, path: str, owner: object, key: object, read: Callable[[], object], uses: Iterable[Use]
    ) -> None:
        """Watch one part of an object, and follow the uses of its value."""
        if (id(owner), key) in self._ignored:
            return
        value = read()
        if (id(owner), key) not in self._watched:
            self._watched.add((id(owner), key))
            self.watches.append(Watch(read, value, owner, key, path, False))
        self._follow(path, value, uses)

    def _follow(self, path: str, node: Any, uses: Iterable[Use]) -> None:
        """Record as much of the node as these uses can see."""
        if node is ABSENT or node is os.environ:  # the record tells which variables are read
            self._note(path, Same(node))
            return
        if type(node) in ATOMS or isinstance(node, PARTS):
            self._visit(path, node, READ)
            return
        self._visited.append(node)  # so that its id is not reused
        number = self._followed.setdefault((id(node), None), len(self._followed))
        self._note(path, type(node), number)
        steps: dict[tuple[Take, Any], list[Use]] = defaultdict(list)
        for use in uses:
            if (id(node), use) in self._followed:
                continue
            self._followed[id(node), use] = 0
            if not use or use[0][0] in (Take.IDLE_CALL, Take.KEYED_CALL):
                self._visit(path, node, READ)
            elif type(node) is dict and use[1:2] and use[1][0] is Take.KEYED_CALL:
                steps[Take.ITEM, use[1][1]].append(())
            elif not (isinstance(node, CONTAINERS) and _is_builtin(node) and only_writes(use)):
                steps[use[0]].append(use[1:])
        for (kind, key), rest in steps.items():
            if kind is Take.ATTRIBUTE:
                self._read_attribute(path, node, key, rest)
            elif kind is Take.ITEM:
                self._read_item(path, node, key, rest)
            elif kind is Take.LENGTH:
                self._read_attribute(path, node, "__len__", [()])
            elif kind is Take.ANY_ATTRIBUTE:
                self._read_any(path, node, every=True)
                self._visit(path, node, READ)

    def _read_item(self, path: str, node: Any, key: Any, rest: list[Use]) -> None:
        indexed = type(node) in (list, tuple) and type(key) is int and -len(node) <= key < len(node)
        mapping = isinstance(node, Mapping) and not self._is_users(type(node).__module__)
        if isinstance(node, dict):  # a ChainMap's or a defaultdict's default is its own business
            mapping = mapping and (key in node or type(node) is dict)
        if indexed or mapping:
            self._read_computed(join(path, key), node, key, item_reader(node, key), rest)
        else:
            self._visit(path, node, READ)

    def _read_computed(
        self, path: str, node: Any, key: object, read: Callable[[], object], rest: list[Use]
    ) -> None:
        """Read a part that a library may compute. If it differs each time, take the whole node."""
        value = read()
        if value is read() and getattr(value, "__self__", None) is not node:
            self._read(path, node, key, read, rest)
        else:
            self._visit(path, node, READ)

    def _read_attribute(self, path: str, node: Any, name: str, rest: list[Use]) -> None:
        inner, kind = join(path, name), type(node)
        if isinstance(node, ModuleType):
            self._read_from_module(inner, node, name, rest)
        elif isinstance(node, jax.Array | np.ndarray) and name in _OF_THE_SHAPE:
            self._note(path, node.shape, node.dtype)
            if isinstance(node, np.ndarray):
                self._read(path, node, "shape", computed_reader(lambda: node.shape), ())
        elif name == "__len__" and not self._is_users(kind.__module__):
            self._read(path, node, name, computed_reader(partial(len, node)), ())
        elif isinstance(node, (*CONTAINERS, jax.Array, np.ndarray, *GENERATORS)):
            self._visit(path, node, READ)
        elif isinstance(node, type):
            self._read_from_class(inner, node, name, rest)
        elif name == "__dict__":
            self._read_any(path, node, every=True)
        elif name in getattr(node, "__dict__", ()) and not _intercepts(kind, name):
            self._read(inner, node, name, attribute_reader(node, name), rest)
        elif self._is_users(kind.__module__):
            self._read_through_class(path, node, name, rest)
        elif all(use == ((Take.IDLE_CALL, None),) for use in rest):
            self._note_source(kind.__module__)  # a logger or a progress bar
        else:
            self._note_source(None)
            self._read_computed(
                inner, node, name, computed_reader(partial(getattr, node, name)), rest
            )

    def _read_from_module(self, path: str, module: ModuleType, name: str, rest: list[Use]) -> None:
        stored = vars(module)
        if name == "__dict__":
            self._read_any(path, module, every=True)
        elif name in stored or self._is_users(module.__name__):
            self._read(path, stored, name, partial(stored.get, name, ABSENT), rest)
        self._note_source(module.__name__)
        if module.__name__ == "torch" and name.startswith(("rand", "bernoulli", "multinomial")):
            self.generators[path] = module.default_generator

    def _read_from_class(self, path: str, kind: type, name: str, rest: list[Use]) -> None:
        for base in kind.__mro__:
            stored = vars(base)
            if name in stored or self._is_users(base.__module__):
                self._read(path, base, name, partial(stored.get, name, ABSENT), rest)
            if name in stored and not isinstance(stored[name], classmethod):
                return
        self._visit(path, kind, READ)  # a class method, or the metaclass, may read any of it

    def _read_through_class(self, path: str, node: Any, name: str, rest: list[Use]) -> None:
        """Read a method, a property, a slot or a default of one of the user's objects."""
        kind = type(node)
        self._read_class(path, node)
        found = inspect.getattr_static(kind, name, ABSENT)
        if inspect.ismemberdescriptor(found) or isinstance(node, threading.local):
            self._read(join(path, name), node, name, attribute_reader(node, name), rest)
        elif hasattr(node, "__dict__"):
            self._read(join(path, name), node, name, stored_reader(node, name), rest)
        method = found.fget if isinstance(found, property) else found
        if isinstance(method, FunctionType):
            self._follow_argument(path, node, method, 0)
        elif hasattr(kind, "__getattr__") or hasattr(type(found), "__get__"):
            self._read_any(path, node, every=not inspect.ismemberdescriptor(found))

    def _follow_argument(self, path: str, node: object, callee: object, where: int | str) -> None:
        """Follow what a function does with the argument at this position, or of this name."""
        if not isinstance(callee, FunctionType) or not self._is_users(home_of(callee)):
            self._read_any(path, node, every=True)
            self._visit(path, node, READ)
            return
        code = callee.__code__
        positional = dict(enumerate(code.co_varnames[: code.co_argcount]))
        name = positional.get(where) if isinstance(where, int) else where
        named = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if id(code) not in self._ran or self._may_be_called_back(code, name):
            self._note(path, node if type(node) in ATOMS else Same(node))
        if id(code) in self._ran:
            self._follow(path, node, self._uses_of(code, name) if name and named else [()])

    def _uses_of(self, code: CodeType, name: str) -> list[Use]:
        """What the code does with a variable, itself or through its inner functions that ran."""
        inner = (c for c in with_nested(code) if c is code or name in c.co_freevars)
        return [
            use for c in inner if id(c) in self._ran for use in reads(c).variables.get(name, ())
        ]

    def _may_be_called_back(self, code: CodeType, name: str | None) -> bool:
        """Whether an inner function that did not run, such as a callback, keeps the variable."""
        return any(id(c) not in self._ran and name in c.co_freevars for c in with_nested(code))

    def _read_any(self, path: str, node: Any, every: bool) -> None:
        """Read the attributes of an object that is passed around: all that some code names."""
        if isinstance(node, ModuleType):
            every = every and self._is_users(node.__name__)
        elif isinstance(node, type):
            self._visit_class(type(node))
            if issubclass(node, enum.Enum):
                self._visit(path, tuple(node), READ)
            for base in node.__mro__:
                if self._is_users(base.__module__) and (base is not node):
                    self._read_any(base.__name__, base, every)
            if not self._is_users(node.__module__):
                return
        elif isinstance(node, PARTS) or not (
            is_record(node)
            or isinstance(node, FunctionType | threading.local)
            or self._is_users(type(node).__module__)
        ):
            return
        shared = isinstance(node, ModuleType | type)
        if not shared:  # a base class such as pydantic's may read any field, from C
            bases = (str(base.__module__) for base in type(node).__mro__)
            packages = {base.partition(".")[0] for base in bases if not self._is_users(base)}
            every = every or not self._libraries.isdisjoint(packages)
        if (id(node), every) in self._followed:
            return
        self._followed[id(node), every] = 0
        if hasattr(node, "__dict__"):
            self._watch(path, node, NAMES, names_reader(node), READ)
        for name in list(vars(node) if shared else fields(node)):
            uses = self._attribute_uses.get(name, [])
            if name in ("forward", "__call__") or (
                every and not (shared and name.startswith("__"))
            ):
                uses = [*uses, ()]
            if uses and isinstance(node, ModuleType):
                self._read_from_module(join(path, name), node, name, uses)
            elif uses:
                self._read(join(path, name), node, name, attribute_reader(node, name), uses)
        if not shared:
            self._read_class(path, node)

    def _read_class(self, path: str, node: object) -> None:
        kind = type(node)
        self._visit_class(kind)
        if self._is_users(kind.__module__):  # reloading its module may give it a new class
            self._read(path, node, "__class__", partial(type, node), [((Take.NOTHING, None),)])
            self._note(path, kind)

    def _visit_class(self, kind: type) -> None:
        if (id(kind), WHOLE) in self._followed:
            return
        self._followed[id(kind), WHOLE] = 0
        self._escaped += [(b.__name__, b) for b in kind.__mro__ if self._is_users(b.__module__)]
        home = next((base for base in kind.__mro__ if "forward" in vars(base)), None)
        if home is not None and not self._is_users(home.__module__):  # it may get patched
            read = partial(vars(home).get, "forward")
            self._read(f"{home.__name__}.forward", home, "forward", read, [()])

    def _note_source(self, module: str | None) -> None:
        """Note that the code may call into this Python module. None stands for an unknown one."""
        known = module is not None and (
            module.partition(".")[0] in _REPEATABLE_PACKAGES or self._is_users(module)
        )
        self.repeatable &= known and not str(module).startswith("numpy.random")


def _is_builtin(node: object) -> bool:
    return code_origin(type(node).__module__) == "trusted"


def _intercepts(kind: type, name: str) -> bool:
    """Whether the class answers for the attribute, whatever the instance has stored."""
    return hasattr(type(inspect.getattr_static(kind, name, None)), "__set__")
