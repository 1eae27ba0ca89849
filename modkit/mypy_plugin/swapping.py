"""Puts one type in place of a class, wherever that stands inside a larger type."""

from typing import Literal

from mypy.typeops import make_simplified_union
from mypy.types import Instance, TupleType, Type, TypeAliasType, UnionType, get_proper_type

from .members import ANY

_PLAIN = ("builtins.", "collections.", "typing.")


class Swap:
    """Puts ``new`` in place of the class named ``old``, in unions and plain tuples too.

    ``others`` says what becomes of any other class: it is kept, or it is entered through its type
    arguments. "containers" enters only Python's own, and makes the rest ``Any``.
    """

    def __init__(self, old: str, new: Type, others: Literal["kept", "entered", "containers"]):
        self._old, self._new, self._others = old, new, others
        self.found: Instance | None = None

    def __call__(self, typ: Type) -> Type:
        if isinstance(typ, TypeAliasType) and typ.is_recursive:
            return typ if self._others == "kept" else ANY
        proper = get_proper_type(typ)
        if isinstance(proper, UnionType):
            items = [self(item) for item in proper.items]
            return typ if items == proper.items else make_simplified_union(items)
        cls = proper.partial_fallback if isinstance(proper, TupleType) else proper
        if not isinstance(cls, Instance):
            return typ
        name = cls.type.fullname
        if name == self._old:
            self.found = cls
            return self._new
        if self._others == "kept" and (name != "builtins.tuple" or cls is proper):
            return typ
        if self._others == "containers" and not name.startswith(_PLAIN):
            return ANY
        if isinstance(proper, TupleType):
            return proper.copy_modified(items=[self(item) for item in proper.items])
        return cls.copy_modified(args=[self(argument) for argument in cls.args])
