"""Each engine's ordered list of implementations, and the choice among them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import jax

from modkit.devices.contexts import ENGINES as ENGINES
from modkit.devices.contexts import DeviceContext, device
from modkit.errors import ArgumentError, ArgumentTypeError, NoImplementationError
from modkit.kernels.dispatching.attributes import (
    DERIVATIVES,
    Attributes,
    Derivatives,
    check_derivatives,
    current_attributes,
)
from modkit.kernels.dispatching.operation import Operation

Op = TypeVar("Op", bound=Operation)

Engine: TypeAlias = str | DeviceContext | type[DeviceContext]
"""A device context, a kind of them such as ``GPUContext``, or the name of their kernel list."""


@dataclass(frozen=True)
class Implementation(Generic[Op]):
    """One way to compute one kind of operation."""

    name: str
    operation: type[Op]
    run: Callable[..., Any]
    """Takes the descriptor, then the operands."""
    refuse: Callable[[Op, Attributes, "ForwardChoice"], str | None] = lambda op, attrs, hint: None
    """Gives the reason for which it does not take a case, or None to accept it."""
    engine: Engine | None = None
    """None for every engine."""
    derivatives: Derivatives = "any"
    """How JAX can differentiate ``run``: ``"reverse"`` for a ``jax.custom_vjp``."""
    scratch: Callable[[Op], int] = lambda op: 0
    """The bytes that it needs beyond its operands and its result."""

    def __post_init__(self) -> None:
        if not (isinstance(self.operation, type) and issubclass(self.operation, Operation)):
            raise ArgumentTypeError(
                f"operation must be a descriptor class, such as Conv, got {self.operation!r}"
            )
        if self.engine is not None:
            engine_of(self.engine)
        check_derivatives(self.derivatives)

    @property
    def engine_name(self) -> str | None:
        """The name of the one list that it is in, or None if it is in all."""
        return None if self.engine is None else engine_of(self.engine)

    def refusal(self, op: Op, attrs: Attributes, engine: str, hint: "ForwardChoice") -> str | None:
        """Why it does not take this case, or None if it does."""
        if self.engine_name not in (None, engine):
            return f"is for the {self.engine_name} engine, not {engine}"
        if DERIVATIVES.index(self.derivatives) < DERIVATIVES.index(attrs.derivatives):
            return f"has {self.derivatives!r} derivatives, and {attrs.derivatives!r} are needed"
        if reason := self.refuse(op, attrs, hint):
            return reason
        if attrs.memory_limit is not None and (needed := self.scratch(op)) > attrs.memory_limit:
            return f"needs {needed} bytes of scratch memory, over the limit of {attrs.memory_limit}"
        return None


ForwardChoice: TypeAlias = Implementation[Any] | None
"""For an operation of a backward pass, the implementation chosen for the forward one."""

Forced: TypeAlias = tuple[tuple[str, type[Operation]], ...]

REFERENCE = Implementation("reference", Operation, lambda op, *arrays: op.reference(*arrays))  # type: ignore[type-abstract]

_built_in: list[Implementation[Any]] = [REFERENCE]
_listed = list(_built_in)
_forced = jax.make_user_context(())


def provide(*built_in: Implementation[Any]) -> None:
    """Lists modkit's own implementations, in order, just before the reference."""
    _built_in[-1:-1] = _listed[-1:-1] = built_in


def is_unchanged() -> bool:
    """Whether the lists have all of modkit's own implementations, and no others."""
    return _listed == _built_in


def register(implementation: Implementation[Op]) -> Implementation[Op]:
    """Puts an implementation at the head of its list. Code compiled before is compiled again."""
    if not isinstance(implementation, Implementation):
        raise ArgumentTypeError(f"register takes an Implementation, got {implementation!r}")
    name, operation = implementation.name, implementation.operation
    if any(other.name == name and issubclass(operation, other.operation) for other in _listed):
        raise ArgumentError(f"{operation.__name__} already has an implementation named {name!r}")
    _listed.insert(0, implementation)
    jax.clear_caches()
    return implementation


def unregister(implementation: Implementation[Any]) -> None:
    """Undoes `register`."""
    if implementation is REFERENCE or implementation not in _listed:
        raise ArgumentError(f"{implementation.name!r} was not registered")
    _listed.remove(implementation)
    jax.clear_caches()


@contextmanager
def forcing(name: str, operation: type[Operation] = Operation) -> Iterator[None]:
    """Runs the implementation called ``name`` for every operation that has one, or for one kind.

    Where it refuses, the call raises `NoImplementationError`.
    """
    names = {
        each.name
        for each in _listed
        if issubclass(each.operation, operation) or issubclass(operation, each.operation)
    }
    if name not in names:
        raise ArgumentError(f"no implementation is named {name!r}; there are {sorted(names)}")
    with _forced(((name, operation), *_forced.value)):
        yield


def currently_forced() -> Forced:
    """What the enclosing `forcing` blocks ask for, innermost first."""
    forced: Forced = _forced.value
    return forced


def implementations(
    op: Op,
    attrs: Attributes | None = None,
    engine: Engine | None = None,
    hint: ForwardChoice = None,
) -> Iterator[Implementation[Op]]:
    """Iterates lazily over the implementations that accept ``op``, the preferred one first."""
    attrs, engine = attrs or current_attributes(), engine_of(engine)
    return (each for each in _candidates(op) if not each.refusal(op, attrs, engine, hint))


def forced_for(op: Op, forced: Forced) -> Implementation[Op] | None:
    """The implementation that ``op`` is forced to use, if any."""
    for name, operation in forced:
        for each in _candidates(op):
            if each.name == name and isinstance(op, operation):
                return each
    return None


def choose(
    op: Op, attrs: Attributes, engine: str, hint: ForwardChoice, forced: Forced
) -> Implementation[Op]:
    """The implementation that runs: the forced one, or else the first to accept."""
    wanted = forced_for(op, forced)
    if wanted is None:
        return next(implementations(op, attrs, engine, hint))
    if wanted.refusal(op, attrs, engine, hint):
        reasons = _explain(op, attrs, engine, hint, forced)
        raise NoImplementationError(f"the forced implementation {wanted.name!r} refuses {reasons}")
    return wanted


@dataclass(frozen=True)
class Explanation:
    """Every implementation's answer to one operation. ``str`` gives them as a table."""

    op: Operation
    engine: str
    chosen: str | None
    """The name of the one that runs; None if a forced one refuses."""
    refusals: dict[str, str | None]
    """By name, in the list's order: the reason for refusing, or None."""

    def __str__(self) -> str:
        width = max(map(len, self.refusals))
        lines = [f"{self.op} on {self.engine}"]
        for name, reason in self.refusals.items():
            verdict = "chosen" if name == self.chosen else "accepts"
            lines.append(f"  {name:{width}}  {f'refuses: {reason}' if reason else verdict}")
        return "\n".join(lines)


def explain(
    op: Operation,
    attrs: Attributes | None = None,
    engine: Engine | None = None,
    hint: ForwardChoice = None,
) -> Explanation:
    """Shows which implementation would run ``op``, and why each other one refuses."""
    return _explain(op, attrs or current_attributes(), engine_of(engine), hint, currently_forced())


def _explain(
    op: Operation, attrs: Attributes, engine: str, hint: ForwardChoice, forced: Forced
) -> Explanation:
    refusals = {each.name: each.refusal(op, attrs, engine, hint) for each in _candidates(op)}
    wanted = forced_for(op, forced)
    eligible = [wanted.name] if wanted else refusals
    chosen = next((name for name in eligible if not refusals[name]), None)
    return Explanation(op, engine, chosen, refusals)


def _candidates(op: Op) -> list[Implementation[Op]]:
    if not isinstance(op, Operation):
        raise ArgumentTypeError(f"expected an operation descriptor, such as Conv(...), got {op!r}")
    return [each for each in _listed if isinstance(op, each.operation)]


def engine_of(engine: Engine | None) -> str:
    """An engine's name. None stands for that of JAX's default device."""
    if engine is None:
        return device(jax.local_devices()[0]).engine
    if isinstance(engine, DeviceContext):  # pinned memory is served by its device's list
        return device(engine.jax_device).engine
    if isinstance(engine, type) and issubclass(engine, DeviceContext):
        return engine.engine
    if not (isinstance(engine, str) and engine in ENGINES):
        raise ArgumentError(
            f"engine must be one of {tuple(ENGINES)}, or a device context, got {engine!r}"
        )
    return engine
