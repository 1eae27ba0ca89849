"""``AnyModule``: a module of any type, whose calls are checked when they run."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

import jax

from modkit.core.holder import ModuleHolder
from modkit.core.module.base import Module
from modkit.core.traits.annotations import hints
from modkit.core.traits.annotations.conformance import conforms
from modkit.core.traits.annotations.signatures import Signature, signatures, written_type
from modkit.core.traits.queries import has_forward
from modkit.errors import ArgumentTypeError

M = TypeVar("M", bound=Module)


class AnyModule(Module):
    """Erases a module's type, and checks each call's arguments against its ``forward``.

    It adds no level to parameter names. Given a holder, it shares that holder's module.
    """

    _unnamed = ("_module",)

    def __init__(self, module: Module | ModuleHolder[Module]) -> None:
        inner: object = module.get() if isinstance(module, ModuleHolder) else module
        if not isinstance(inner, Module):
            raise ArgumentTypeError(f"AnyModule takes a module or a holder, got {inner!r}")
        if not has_forward(inner):
            raise ArgumentTypeError(
                f"AnyModule needs a forward, and {type(inner).__name__} has none"
            )
        self._module: Module = inner._module if isinstance(inner, AnyModule) else inner
        self.training = inner.training

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the module, or raise ``ArgumentTypeError`` if no overload takes these arguments."""
        module = self._module
        overloads = signatures(written_type(module), "forward", module)
        faults = [_fault(overload, args, kwargs) for overload in overloads]
        if None not in faults:
            name = type(module).__name__
            tried = (
                f"{name}.forward{o}: {fault}" for o, fault in zip(overloads, faults, strict=True)
            )
            raise ArgumentTypeError("; ".join(tried))
        return module(*args, **kwargs)

    @overload
    def get(self) -> Module: ...
    @overload
    def get(self, kind: type[M]) -> M: ...
    def get(self, kind: type[Module] = Module) -> Module:
        """The module inside. Raises ``ArgumentTypeError`` unless it is a ``kind``."""
        cls: type[Module] = hints.split(kind)[0]
        if not isinstance(self._module, cls):
            held = type(self._module).__name__
            raise ArgumentTypeError(f"this AnyModule holds a {held}, not a {hints.describe(kind)}")
        return self._module


def _fault(overload: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Why these arguments do not fit, or None if they do."""
    try:
        paired = overload.pair(args, kwargs)
    except TypeError as error:
        return str(error)
    for name, value, hint in paired:
        wanted = hints.substitute(hint, overload.known)
        if not conforms(value, wanted):
            return f"{name} must be {hints.describe(wanted)}, got {_describe(value)}"
    return None


def _describe(value: object) -> str:
    if isinstance(value, jax.Array):
        return "Array"
    if type(value) is tuple:
        return f"tuple[{', '.join(map(_describe, value))}]"
    if type(value) is list and value:
        return f"list[{' | '.join(dict.fromkeys(map(_describe, value)))}]"
    return hints.describe(type(value))
