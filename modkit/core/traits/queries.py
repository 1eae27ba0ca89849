"""Questions about module types, which the mypy plugin answers the same way while type checking.

Each takes a class, a generic class with its arguments, or an instance.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Protocol,
    TypeGuard,
    TypeVar,
    TypeVarTuple,
    overload,
    runtime_checkable,
)

from typing_extensions import TypeAliasType, TypeIs

from modkit.core.abstract.call import has_tensor_type, trace_abstractly
from modkit.core.holder import ModuleHolder, held_type
from modkit.core.module.base import Module
from modkit.core.traits.annotations import hints
from modkit.core.traits.annotations.hints import Hint
from modkit.core.traits.annotations.signatures import (
    Signature,
    Unresolved,
    defining_class,
    signatures,
    type_of,
)
from modkit.core.traits.annotations.subtyping import is_same
from modkit.errors import ArgumentTypeError

M = TypeVar("M", bound=Module)

if TYPE_CHECKING:
    _ProtocolMeta = type
else:

    class _ProtocolMeta(type(Protocol)):
        # From Python 3.12 a protocol no longer sees what a holder gets from its module.
        def __instancecheck__(cls, instance):
            return (
                has_forward(instance) if cls is HasForward else super().__instancecheck__(instance)
            )


@runtime_checkable
class HasForward(Protocol, metaclass=_ProtocolMeta):
    """Anything with a ``forward`` method, whatever its signature."""

    def forward(self, *args: Any, **kwargs: Any) -> Any: ...


def is_module(subject: object, /) -> bool:
    """Whether this is ``Module`` or a subclass, or an instance of one. A holder is not."""
    return issubclass(_class_of(subject), Module)


@overload
def is_module_holder(subject: type[Any], /) -> bool: ...
@overload
def is_module_holder(subject: object, /) -> TypeIs[ModuleHolder[Any]]: ...
def is_module_holder(subject: object, /) -> bool:
    """Whether this is any holder type, or an instance of one."""
    return issubclass(_class_of(subject), ModuleHolder)


@overload
def is_module_holder_of(subject: type[Any], module: object, /) -> bool: ...
@overload
def is_module_holder_of(subject: object, module: type[M], /) -> TypeGuard[ModuleHolder[M]]: ...
@overload
def is_module_holder_of(subject: object, module: object, /) -> bool: ...
def is_module_holder_of(subject: object, module: object, /) -> bool:
    """Whether this is a holder of exactly ``module``, type arguments included.

    A holder that declares no class, such as ``ModuleHolder(MLP())``, holds that of its module.
    """
    if not issubclass(_class_of(subject), ModuleHolder) or not hints.is_type(module):
        return False
    held = _declared(subject) or (
        type_of(_inside(subject)) if _inside(subject) is not None else None
    )
    return held is not None and is_same(held, hints.plain(module))


def has_forward(subject: object, /) -> bool:
    """Whether this, or the module that it holds, has a ``forward`` that can be called."""
    kind, instance = _module_of(subject)
    if instance is not None:
        return callable(getattr(instance, "forward", None))
    found = inspect.getattr_static(_class_of(kind), "forward", None)
    return callable(found) or isinstance(found, classmethod)


def return_type_of_forward(subject: object, /, *args: object, **kwargs: object) -> Any:
    """The type that ``forward`` returns for arguments of these types; None with no ``forward``.

    Given classes such as ``jax.Array``, it reads the annotations, and raises ``ArgumentTypeError``
    if no overload takes them.

    Given a model and a ``TensorType``, it traces the call, and gives the result with a
    ``TensorType`` for each tensor. Named axes are kept, and other arguments are passed as they
    are. It computes nothing and changes no state.
    """
    if has_tensor_type((args, kwargs)):
        return _traced_result(subject, args, kwargs)
    for argument in (*args, *kwargs.values()):
        if not hints.is_type(argument):
            raise ArgumentTypeError(
                "return_type_of_forward takes the types of the arguments, not values: "
                f"got an instance of {type(argument).__name__}"
            )
    if not has_forward(subject):
        return None
    keywords = {name: hints.plain(hint) for name, hint in kwargs.items()}
    return _result(subject, [hints.plain(hint) for hint in args], keywords)


if TYPE_CHECKING:
    _Types = TypeVarTuple("_Types")
    # Without the plugin, it takes any types and is `Any`.
    ReturnTypeOfForward = TypeAliasType("ReturnTypeOfForward", Any, type_params=(_Types,))
else:

    class ReturnTypeOfForward:
        """``ReturnTypeOfForward[C, *Args]`` is ``return_type_of_forward`` as an annotation."""

        def __class_getitem__(cls, types):
            types = types if isinstance(types, tuple) else (types,)
            if not types or any(isinstance(hint, str) for hint in types):
                raise ArgumentTypeError(
                    "ReturnTypeOfForward takes a module class and the types of its arguments. "
                    "To name one that is defined later, quote the whole annotation."
                )
            return return_type_of_forward(*types)


def _traced_result(model: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    if hints.is_type(model):
        raise ArgumentTypeError(
            "the shape of a result depends on the constructor's arguments: with a TensorType, "
            f"pass a model, not the class {hints.describe(hints.plain(model))}"
        )
    if isinstance(model, ModuleHolder):
        model = model.get()
    return trace_abstractly(model, args, kwargs).result if has_forward(model) else None


def _class_of(subject: object) -> type:
    if not hints.is_type(subject):
        return type(subject)
    kind = hints.split(hints.plain(subject))[0]
    return kind if isinstance(kind, type) else object


def _declared(holder: object) -> Hint | None:
    """The module type that a holder, or a holder type, declares."""
    kind = holder if hints.is_type(holder) else vars(holder).get("__orig_class__", type(holder))
    held = held_type(hints.expand(hints.plain(kind)))
    if held is None or held is Any or isinstance(held, TypeVar):
        return None
    inside = _inside(holder)
    unsaid = [v for v in hints.variables_in(held) if v not in hints.variables_in(kind)]
    if unsaid and type(inside) is hints.split(held)[0]:
        return type_of(inside)
    return hints.substitute(held, hints.bind(unsaid, ()))


def _inside(holder: object) -> Module | None:
    return holder.get() if isinstance(holder, ModuleHolder) and holder else None


def _module_of(subject: object) -> tuple[Hint, Any]:
    """The type whose ``forward`` is meant, and the instance if it is of just that class."""
    if not issubclass(_class_of(subject), ModuleHolder):
        return (
            (hints.plain(subject), None) if hints.is_type(subject) else (type_of(subject), subject)
        )
    declared, inside = _declared(subject), _inside(subject)
    if inside is None:
        return declared or Module, None
    if declared is None or not has_forward(declared):
        return type_of(inside), inside
    return declared, inside if type(inside) is _class_of(declared) else None


def _result(subject: object, args: Sequence[Hint], kwargs: Mapping[str, Hint]) -> Hint:
    kind, instance = _module_of(subject)
    stages = _stages(instance)
    if stages is not None and (stages or len(args) == 1):
        for stage in stages:
            args, kwargs = [_result(stage, args, kwargs) if has_forward(stage) else Any], {}
        return args[0]
    overloads = signatures(kind, "forward", instance)
    result = _overloaded_result(overloads, args, kwargs)
    name = f"{hints.describe(kind)}.forward"
    if result is None:
        given = [
            *map(hints.describe, args),
            *(f"{k}={hints.describe(v)}" for k, v in kwargs.items()),
        ]
        expected = " or ".join(map(str, overloads))
        raise ArgumentTypeError(f"{name} takes {expected}, got ({', '.join(given)})")
    if isinstance(result, Unresolved):
        raise ArgumentTypeError(
            f"{name} returns {result.annotation!r}, which cannot be evaluated at run time: "
            f"{result.error}"
        ) from result.error
    return result


def _stages(instance: Any) -> list[Any] | None:
    """The layers that a container runs in order, unless a subclass has replaced its ``forward``."""
    if not (isinstance(instance, Module) and hasattr(type(instance), "_stages")):
        return None
    home = defining_class(type(instance), "forward")
    return list(vars(home)["_stages"](instance)) if "_stages" in vars(home) else None


def _overloaded_result(
    overloads: list[Signature], args: Sequence[Hint], kwargs: Mapping[str, Hint]
) -> Hint | Unresolved | None:
    """The result of the first overload that fits, or None. A union is tried member by member."""
    given: dict[int | str, Hint] = dict([*enumerate(args), *kwargs.items()])
    divisible = next(
        (key for key, hint in given.items() if len(hints.alternatives(hint)) > 1), None
    )
    if len(overloads) > 1 and divisible is not None:
        parts = []
        for member in hints.alternatives(given[divisible]):
            case = {**given, divisible: member}
            positional = [case[position] for position in range(len(args))]
            parts.append(_overloaded_result(overloads, positional, {k: case[k] for k in kwargs}))
        if not any(part is None or isinstance(part, Unresolved) for part in parts):
            return hints.union(parts)
    results = [
        overload.result
        if isinstance(overload.result, Unresolved)
        else hints.substitute(overload.result, bindings)
        for overload in overloads
        if (bindings := overload.infer(args, kwargs)) is not None
    ]
    ambiguous = Any in given.values() and any(result != results[0] for result in results)
    return Any if ambiguous else next(iter(results), None)
