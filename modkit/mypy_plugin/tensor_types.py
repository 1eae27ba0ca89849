"""Types ``return_type_of_forward(model, TensorType(...))``, where types stand for arrays."""

from collections.abc import Sequence

from mypy.checker import TypeChecker
from mypy.nodes import Context
from mypy.types import Instance, Type

from .forward import result_of_forward
from .members import ANY, library_class
from .swapping import Swap

_TENSOR_TYPE = "modkit.types.tensor_type.TensorType"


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
    inwards = Swap(_TENSOR_TYPE, array, "entered")
    given = [(keyword, inwards(typ)) for keyword, typ in arguments]
    if inwards.found is None:
        return None
    # A type may also stand for a NumPy array, or for strings, so a mismatch proves nothing.
    with checker.msg.filter_errors() as watcher:
        result = result_of_forward(checker, module, given, where)
    # A record comes back with types in the fields that it declares as arrays.
    outwards = Swap(array.type.fullname, inwards.found, "containers")
    return ANY if watcher.has_new_errors() else outwards(result)
