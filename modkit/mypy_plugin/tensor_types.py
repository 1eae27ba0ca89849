"""Types ``return_type_of_forward(model, TensorType(...))``, where types stand for arrays."""

from collections.abc import Sequence

from mypy.checker import TypeChecker
from mypy.nodes import Context
from mypy.type_visitor import TypeTranslator
from mypy.types import Instance, TupleType, Type, TypeAliasType, get_proper_type

from .forward import result_of_forward
from .members import ANY, library_class

_TENSOR_TYPE = "modkit.types.tensor_type.TensorType"
_PLAIN = ("builtins.", "collections.", "typing.")


class _Swap(TypeTranslator):
    """Puts ``new`` in place of a class, through tuples, lists and dicts."""

    def __init__(self, old: str, new: Instance, records_unknown: bool = False) -> None:
        super().__init__()
        self._old, self._new, self._records_unknown = old, new, records_unknown
        self.found: Instance | None = None

    def visit_instance(self, t: Instance, /) -> Type:
        if t.type.fullname == self._old:
            self.found = t
            return self._new
        return ANY if self._is_unknown(t) else super().visit_instance(t)

    def visit_tuple_type(self, t: TupleType, /) -> Type:
        return ANY if self._is_unknown(t.partial_fallback) else super().visit_tuple_type(t)

    def visit_type_alias_type(self, t: TypeAliasType, /) -> Type:
        return ANY if t.is_recursive else get_proper_type(t).accept(self)

    def _is_unknown(self, t: Instance) -> bool:
        """A record comes back with types in the fields that it declares as arrays."""
        return self._records_unknown and not t.type.fullname.startswith(_PLAIN)


def traced_result(
    checker: TypeChecker,
    module: Type,
    arguments: Sequence[tuple[str | None, Type]],
    where: Context,
) -> Type | None:
    """``forward``'s result with a ``TensorType`` for each array; None if no argument has one."""
    array = library_class(checker, "jax", "Array")
    if not isinstance(array, Instance):
        return None
    inwards = _Swap(_TENSOR_TYPE, array)
    given = [(keyword, typ.accept(inwards)) for keyword, typ in arguments]
    if inwards.found is None:
        return None
    # A type may also stand for a NumPy array, or for strings, so a mismatch proves nothing.
    with checker.msg.filter_errors() as watcher:
        result = result_of_forward(checker, module, given, where)
    outwards = _Swap(array.type.fullname, inwards.found, records_unknown=True)
    return ANY if watcher.has_new_errors() else result.accept(outwards)
