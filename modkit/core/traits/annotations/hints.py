"""Annotations as values: evaluating them, taking them apart and filling in their variables."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, TypeVarTuple, Union, get_args

import typing_extensions

Hint = Any
"""A class, or any other form that may stand in an annotation."""

Bindings = Mapping[Any, Hint]
"""The type that each variable stands for; for a ``TypeVarTuple``, a tuple of types."""

VARIABLES = (TypeVar, ParamSpec, TypeVarTuple)
_ALIASES = (typing_extensions.TypeAliasType, getattr(typing, "TypeAliasType", ()))
_UNPACK = (typing.Unpack, typing_extensions.Unpack)

# Declared to return some forms only, though it returns any.
get_origin: Callable[[Hint], Hint] = typing.get_origin


def evaluate(annotation: object, globals_: dict[str, Any], locals_: Mapping[str, Any]) -> Hint:
    """An annotation in plain form, with its strings evaluated. May raise what they raise."""
    carrier = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return plain(typing.get_type_hints(carrier, globals_, locals_)["it"])
    except NameError as error:
        deferred = _deferred_imports(globals_.get("__name__"))
        if error.name not in deferred or error.name in locals_:
            raise
        imported = {"__package__": globals_.get("__package__"), **locals_}
        exec(deferred[error.name], imported)
        return evaluate(annotation, globals_, imported)


@cache
def _deferred_imports(module: str) -> dict[str, str]:
    """The statement for each name that a module imports only ``if TYPE_CHECKING``."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError):  # It has no source file.
        return {}
    return {
        alias.asname or alias.name.partition(".")[0]: ast.unparse(statement)
        for block in tree.body
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING")
        for statement in block.body
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names
    }


def plain(hint: Hint) -> Hint:
    """The one spelling of a type that is compared and returned: what a type checker sees of it."""
    return substitute(hint, {})


def substitute(hint: Hint, bindings: Bindings) -> Hint:
    """A type in plain form, with variables replaced."""
    if hint is None:
        return NoneType
    if isinstance(hint, list | tuple):  # the parameters of a callable
        return _substitute_all(hint, bindings)
    origin, args = get_origin(hint), get_args(hint)
    if origin is None:
        if type(hint).__module__.startswith("jaxtyping.") and hasattr(hint, "array_type"):
            return hint.array_type
        return bindings.get(hint, hint)
    if origin is Literal:
        return hint
    if isinstance(origin, ParamSpec):  # `P.args` or `P.kwargs`
        return Any
    if origin is Annotated:
        return substitute(args[0], bindings)
    if not args and hint not in (tuple[()], typing.Tuple[()]):  # noqa: UP006
        return origin
    filled = _substitute_all(args, bindings)
    if origin in (Union, UnionType):
        return union(filled)
    return origin[filled[0] if len(filled) == 1 else tuple(filled)]


def _substitute_all(hints: Iterable[Hint], bindings: Bindings) -> list[Hint]:
    filled: list[Hint] = []
    for hint in hints:
        if (variable := unpacked(hint)) is not None:
            filled.extend(bindings.get(variable, [hint]))
        else:
            filled.append(substitute(hint, bindings))
    return filled


def unpacked(hint: Hint) -> Hint | None:
    """``Ts``, given ``*Ts``."""
    return get_args(hint)[0] if get_origin(hint) in _UNPACK else None


def expand(hint: Hint) -> Hint:
    """What a ``type`` statement's alias stands for. Only the outermost, as one may be recursive."""
    origin = get_origin(hint) or hint
    if not isinstance(origin, _ALIASES):
        return hint
    return expand(substitute(origin.__value__, bind(origin.__type_params__, get_args(hint))))


def split(hint: Hint) -> tuple[Hint, tuple[Hint, ...]]:
    """A type's class or special form, and its arguments: a bare generic class gets its defaults."""
    hint = expand(hint)
    if (origin := get_origin(hint)) is not None:
        return Union if origin is UnionType else origin, get_args(hint)
    if hint is tuple:
        return tuple, (Any, ...)
    variables = parameters(hint)
    return hint, tuple(_substitute_all(written(variables), bind(variables, ())))


def parameters(cls: Hint) -> tuple[Any, ...]:
    """The type variables of a generic class."""
    return tuple(vars(cls).get("__parameters__", ())) if isinstance(cls, type) else ()


def written(variables: Iterable[Any]) -> list[Hint]:
    """Type variables as they are written between brackets."""
    return [[*v][0] if isinstance(v, TypeVarTuple) else v for v in variables]  # noqa: RUF015


def bind(variables: Sequence[Any], args: Sequence[Hint]) -> dict[Any, Hint]:
    """Pair type variables with their arguments. One without is its default, or else ``Any``."""
    bindings: dict[Any, Hint] = {}
    rest = list(args)
    for position, variable in enumerate(variables):
        if isinstance(variable, TypeVarTuple):
            count = max(len(rest) - (len(variables) - position - 1), 0)
            bindings[variable], rest = tuple(rest[:count]) if args else (Any, ...), rest[count:]
        elif rest:
            bindings[variable] = rest.pop(0)
        elif getattr(variable, "has_default", bool)():
            bindings[variable] = substitute(variable.__default__, bindings)
        else:
            bindings[variable] = ... if isinstance(variable, ParamSpec) else Any
    return bindings


def variables_in(hint: Hint) -> Iterator[Any]:
    """Every type variable that a type mentions."""
    if isinstance(hint, VARIABLES):
        yield hint
    elif get_origin(hint) is not Literal:
        for part in hint if isinstance(hint, list | tuple) else get_args(hint):
            yield from variables_in(part)


def limit(variable: TypeVar) -> Hint:
    """The widest type that a variable may stand for; ``Any`` if its bound cannot be evaluated."""
    declared = union(variable.__constraints__) if variable.__constraints__ else variable.__bound__
    if declared is None:
        return object
    try:
        return evaluate(declared, vars(sys.modules[variable.__module__]), {})
    except (NameError, ImportError, KeyError):
        return Any


def union(hints: Iterable[Hint]) -> Hint:
    """The union of one or more types."""
    form: Any = Union
    return form[tuple(hints)]


def alternatives(hint: Hint) -> list[Hint]:
    """The members of a union, or of a literal type with several values."""
    origin, args = split(hint)
    if origin is Union:
        return [member for arg in args for member in alternatives(arg)]
    form: Any = Literal
    return [form[value] for value in args] if origin is Literal else [expand(hint)]


def is_type(value: object) -> bool:
    """Whether a value spells a type."""
    if value is None or isinstance(value, (type, TypeVar, typing.NewType, *_ALIASES)):
        return True
    return get_origin(value) is not None or value is typing.Never


def describe(hint: Hint) -> str:
    """A type as a person would write it."""
    if isinstance(hint, list):
        return f"[{', '.join(map(describe, hint))}]"
    origin, args = get_origin(hint), get_args(hint)
    if hint is NoneType or hint is ...:
        return "None" if hint is NoneType else "..."
    if origin is None:
        return str(getattr(hint, "__name__", hint)).rpartition(".")[2]
    if origin in (Union, UnionType):
        return " | ".join(map(describe, args))
    return f"{describe(origin)}[{', '.join(map(repr if origin is Literal else describe, args))}]"
