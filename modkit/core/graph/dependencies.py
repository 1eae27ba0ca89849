"""All that a trace can depend on: a model's structure, and what its code reads."""

import sys
from collections.abc import Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from modkit.core.graph import bytecode
from modkit.core.graph.walk import Ignored, ReachedBy, Same, Structure
from modkit.core.graph.watches import ABSENT, attribute_reader
from modkit.core.objects import fields, is_record, join
from modkit.core.state.cells import Cell


class Dependencies(Structure):
    """Also follows the roots' code to globals, class attributes and other modules.

    ``ignored`` is what that code itself changes when it is traced, such as a log.
    """

    def __init__(self, roots: Iterable[tuple[str, object]], ignored: Ignored | None = None) -> None:
        self.consumed: set[str] = set()
        self._namespaces: list[tuple[str, object, set[str]]] = []
        self._names = set(bytecode.UNSPELLED)
        self._constructed: set[type] = set()
        self._walk(roots, ignored)

    def _lies_outside(self, node: object) -> bool:
        return False

    def _visit_once(self, path: str, node: Any, tie: ReachedBy) -> None:
        if isinstance(node, type):
            self._constructed.add(node)
        super()._visit_once(path, node, tie)

    def _note_cell(self, path: str, cell: Cell) -> None:
        self._note(path, type(cell), *cell._settings().items(), cell.shape, cell.dtype)

    def _attributes(self, path: str, module: Any) -> dict[str, Any]:
        attributes = super()._attributes(path, module)
        # A compiled call looks its hooks up afresh, and gives them the module itself.
        if attributes.pop("_hooks", ()):
            self._note(path, Same(module))
        return attributes

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if id(base) not in self.numbers and self._is_users(base.__module__):
                super()._visit_once(base.__name__, base, ReachedBy.READ)

    def _visit_object(self, path: str, node: Any, tie: ReachedBy) -> None:
        if tie is ReachedBy.READ and (is_record(node) or self._is_users(type(node).__module__)):
            self._note(path, type(node))
            self._namespaces.append((path, node, set()))
            self._watch_names(path, node, tie)
            self._visit_class(type(node))
        else:
            super()._visit_object(path, node, tie)

    def _visit_opaque(self, path: str, node: Any) -> None:
        super()._visit_opaque(path, node)
        if isinstance(node, type | ModuleType):
            if self._is_users(node.__module__ if isinstance(node, type) else node.__name__):
                self._namespaces.append((path, node, set()))
                self._visit_class(node if isinstance(node, type) else object)
        elif callable(node) and hasattr(node, "__wrapped__"):
            self._visit(path, node.__wrapped__, ReachedBy.READ)  # under jax.jit, say

    def _visit_function(self, path: str, function: FunctionType) -> None:
        super()._visit_function(path, function)
        code, space = function.__code__, function.__globals__
        if not self._is_users(space.get("__name__")):
            return
        found = bytecode.reads(code)
        self._names |= found.attributes
        self.consumed |= found.consumed
        self._namespaces.append((function.__name__, function, set()))
        for name in found.globals:
            value = space.get(name, ABSENT)
            library = isinstance(value, ModuleType) and not self._is_users(value.__name__)
            if value is not ABSENT and not library:
                self._watch(name, space, name, partial(space.get, name, ABSENT), ReachedBy.READ)
        for name in found.imports:
            self._visit(name, sys.modules.get(name), ReachedBy.READ)

    def _find_more(self) -> bool:
        """Visit the attributes that the code seen so far names. Return whether any was new."""
        before, reflective = len(self._tokens), not bytecode.REFLECTION.isdisjoint(self._names)
        constructed = {base for kind in self._constructed for base in kind.__mro__}
        for path, node, done in list(self._namespaces):
            shared = isinstance(node, type | ModuleType | FunctionType)
            built = isinstance(node, type) and node in constructed
            for name in list(vars(node) if shared else fields(node)):
                # A model's __init__ has run already, and super().__init__() names them all.
                named = built if name in bytecode.CONSTRUCTORS else name in self._names
                if name not in done and (named or (reflective and not shared)):
                    done.add(name)
                    self._watch(
                        join(path, name), node, name, attribute_reader(node, name), ReachedBy.READ
                    )
        return len(self._tokens) > before or bool(self._later)
