"""The signatures of a module's methods, with overloads, inheritance and strings resolved."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, Self, TypeVar, TypeVarTuple

from modkit.core.traits.annotations import hints
from modkit.core.traits.annotations.conformance import conforms
from modkit.core.traits.annotations.hints import Hint
from modkit.core.traits.annotations.inference import solve
from modkit.core.traits.annotations.subtyping import arguments_as, is_subtype


class Unresolved(NamedTuple):
    """A return annotation that cannot be evaluated, and why not."""

    annotation: object
    error: Exception


class Signature(NamedTuple):
    """One overload of a method, as a caller sees it: without ``self``."""

    parameters: inspect.Signature
    """Each annotation is in plain form. One that is missing or cannot be evaluated is ``Any``."""
    result: Hint | Unresolved
    receiver: Hint
    """The annotation of ``self``, which may limit the overload to some instances."""
    known: hints.Bindings
    """The class's type variables, and ``Self``."""

    def pair(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tuple[str, Any, Hint]]:
        """Each argument's parameter name, itself and its annotation. May raise ``TypeError``."""
        paired: list[tuple[str, Any, Hint]] = []
        for name, given in self.parameters.bind(*args, **kwargs).arguments.items():
            parameter = self.parameters.parameters[name]
            hint = parameter.annotation
            if parameter.kind is Parameter.VAR_KEYWORD:
                hint = Any if hints.unpacked(hint) else hint
                paired += [(key, value, hint) for key, value in given.items()]
            elif parameter.kind is not Parameter.VAR_POSITIONAL:
                paired.append((name, given, hint))
            elif not hints.unpacked(hint):
                paired += [(name, value, hint) for value in given]
        return paired

    def infer(self, args: Sequence[Hint], kwargs: Mapping[str, Hint]) -> hints.Bindings | None:
        """The type variables for arguments of these types; None if they do not fit."""
        try:
            pairs = [(given, hint) for _, given, hint in self.pair(args, kwargs)]
        except TypeError:
            return None
        pairs += [(self.known[Self], self.receiver), *self._variadic_pair(args)]
        declared = [p.annotation for p in self.parameters.parameters.values()]
        mentioned = hints.variables_in([*declared, self.receiver, self.result])
        solution = solve((v for v in mentioned if v not in self.known), pairs)
        if solution is None:
            return None
        bindings = {**solution, **self.known}
        fit = all(is_subtype(given, hints.substitute(hint, bindings)) for given, hint in pairs)
        return bindings if fit else None

    def _variadic_pair(self, args: Sequence[Hint]) -> list[tuple[Hint, Hint]]:
        """``*args: *Ts`` takes its arguments as one tuple."""
        form: Any = tuple
        return [
            (form[tuple(args[position:])], form[parameter.annotation])
            for position, parameter in enumerate(self.parameters.parameters.values())
            if isinstance(hints.unpacked(parameter.annotation), TypeVarTuple)
        ]

    def __str__(self) -> str:
        shown = [
            parameter.replace(annotation=_Text(hints.substitute(parameter.annotation, self.known)))
            for parameter in self.parameters.parameters.values()
        ]
        return str(self.parameters.replace(parameters=shown))


class _Text:
    """Makes ``inspect`` print a type without its modules."""

    def __init__(self, hint: Hint) -> None:
        self._hint = hint

    def __repr__(self) -> str:
        return hints.describe(self._hint)


def signatures(owner: Hint, name: str, instance: object = None) -> list[Signature]:
    """The overloads of a method of the type ``owner``, or of a function kept on its instance."""
    if name in getattr(instance, "__dict__", ()):
        return signatures_of_callable(getattr(instance, name))
    home = defining_class(hints.split(owner)[0], name)
    method = vars(home)[name]
    known = {**hints.bind(hints.parameters(home), arguments_as(owner, home) or ()), Self: owner}
    functions = typing.get_overloads(method) if hasattr(method, "__qualname__") else []
    return [_read(function, home, known) for function in functions or [method]]


def signatures_of_callable(function: Any) -> list[Signature]:
    """The signature of a function that belongs to no class."""
    return [_read(staticmethod(function), object, {Self: Any})]


def defining_class(cls: type, name: str) -> type:
    """The class from which ``cls`` gets an attribute."""
    return next(base for base in cls.__mro__ if name in vars(base))


def type_of(value: object) -> Hint:
    """A value's class, with such type arguments as can be told.

    Unless it was built as ``Cell[int](...)``, they are inferred from the constructor's arguments
    that it keeps under their own names.
    """
    cls: Any = type(value)
    kept = getattr(value, "__dict__", {})
    variables = hints.parameters(cls)
    inferable = variables and all(isinstance(variable, TypeVar) for variable in variables)
    if "__orig_class__" in kept or not inferable:
        return written_type(value)
    pairs = []
    for constructor in signatures(cls[variables], "__init__"):
        for name, parameter in constructor.parameters.parameters.items():
            hint = hints.substitute(parameter.annotation, constructor.known)
            if name in kept and [*hints.variables_in(hint)]:
                options = getattr(hint, "__constraints__", ())
                given = next((option for option in options if conforms(kept[name], option)), None)
                pairs.append((given or written_type(kept[name]), hint))
    solution = solve(variables, pairs) or dict.fromkeys(variables, Any)
    return cls[tuple(solution[variable] for variable in variables)]


def written_type(value: object) -> Hint:
    """A value's class, with the type arguments that it was built with."""
    return hints.plain(getattr(value, "__dict__", {}).get("__orig_class__", type(value)))


def _read(method: Any, home: type, known: hints.Bindings) -> Signature:
    function = inspect.unwrap(method)
    # A callable object keeps its annotations, and their module, on its class.
    source = function if hasattr(function, "__globals__") else type(function).__call__
    try:
        written = inspect.signature(function)
    except (TypeError, ValueError):  # a property, or a function written in C
        written = inspect.signature(lambda *args, **kwargs: None)
    scope = {name: value for name, value in vars(home).items() if hints.is_type(value)}
    # A string may name the class itself, though that is local to a function.
    for named in (home, *hints.parameters(home), *getattr(function, "__type_params__", ())):
        scope[named.__name__] = named

    def evaluate(annotation: object) -> Hint | Unresolved:
        if annotation is Parameter.empty:
            return Any
        try:
            return hints.evaluate(annotation, getattr(source, "__globals__", {}), scope)
        except Exception as error:  # an annotation is any expression
            return Unresolved(annotation, error)

    parameters = []
    for parameter in written.parameters.values():
        hint = evaluate(parameter.annotation)
        parameters.append(
            parameter.replace(annotation=Any if isinstance(hint, Unresolved) else hint)
        )
    receiver = Any
    binds = hasattr(method, "__get__") and not isinstance(method, staticmethod)
    if binds and parameters and parameters[0].kind is not Parameter.VAR_POSITIONAL:
        first = parameters.pop(0).annotation
        receiver = Any if isinstance(method, classmethod) else first
    return Signature(
        inspect.Signature(parameters), evaluate(written.return_annotation), receiver, known
    )
