"""Types for arrays where the declared ones say too little: NumPy inputs, and Optax's pytrees."""

from mypy.checker import TypeChecker
from mypy.plugin import FunctionContext
from mypy.types import CallableType, Instance, Overloaded, Type, UnionType, get_proper_type

from .members import library_class
from .swapping import Swap


def taking_numpy(checker: TypeChecker, callee: Type) -> Type:
    """A function's type once it is compiled: NumPy arrays become JAX's before it sees them."""
    callee = get_proper_type(callee)
    if isinstance(callee, UnionType):
        return UnionType([taking_numpy(checker, item) for item in callee.items])
    device, host = _array_types(checker)

    def widened(signature: CallableType) -> CallableType:
        either = UnionType([device, host])
        return signature.copy_modified([_swapped(t, device, either) for t in signature.arg_types])

    if isinstance(callee, Overloaded):
        return Overloaded([widened(item) for item in callee.items])
    return widened(callee) if isinstance(callee, CallableType) else callee


def as_traced(checker: TypeChecker, argument: Type) -> Type:
    """An argument's type as a compiled function sees it."""
    device, host = _array_types(checker)
    return _swapped(argument, host, device)


def apply_updates(ctx: FunctionContext) -> Type:
    """``optax.apply_updates`` gives a tree like its first argument, but declares any tree."""
    return ctx.arg_types[0][0] if ctx.arg_types[0] else ctx.default_return_type


def _array_types(checker: TypeChecker) -> tuple[Type, Type]:
    return library_class(checker, "jax", "Array"), library_class(checker, "numpy", "ndarray")


def _swapped(typ: Type, old: Type, new: Type) -> Type:
    cls = get_proper_type(old)
    return Swap(cls.type.fullname, new, "kept")(typ) if isinstance(cls, Instance) else typ
