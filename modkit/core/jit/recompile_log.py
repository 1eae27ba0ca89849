"""Says why a call is compiled: to a trace each time, and in a warning if it keeps happening."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from modkit.core.objects import ATOMS
from modkit.core.state.arguments import signature_of
from modkit.errors import RecompileWarning
from modkit.tracing import text
from modkit.tracing.recording import note, rehearsing

Fingerprint: TypeAlias = tuple[tuple[str, Hashable], ...]

_PATIENCE = 5
_UNSEEN = (
    "a setting of JAX or of the kernels changed, JAX's caches were cleared, or an array changed "
    "its device or its weak type"
)


class _Argument(NamedTuple):
    form: object
    text: str


_NOT_GIVEN = _Argument(None, "nothing")


class RecompileLog:
    """Warns once, when one cause has been behind several compilations."""

    def __init__(self, name: str, target: Callable[..., Any] | None) -> None:
        self.name = name
        self._parameters = _positional_names(target)[1:]  # the first is the module
        self._arguments: dict[str, _Argument] = {}
        self._fingerprint: Fingerprint | None = None
        self._causes: Counter[str] | None = Counter()
        self._abandoned = False

    def abandon(self) -> None:
        """The trace just recorded is thrown away, so the next is part of the same compilation."""
        self._abandoned = True

    def record(
        self, fingerprint: Fingerprint, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if rehearsing():
            return
        if self._abandoned:
            self._abandoned = False
            return
        names = [*self._parameters, *map(str, range(len(self._parameters), len(args)))]
        given = (*zip(names, args, strict=False), *kwargs.items())
        arguments = {name: _Argument(signature_of(value), text(value)) for name, value in given}
        before, self._arguments = self._arguments, arguments
        earlier, self._fingerprint = self._fingerprint, fingerprint
        if earlier is None:
            note(f"compiling {self.name}: its first call")
            return
        causes = _changed_arguments(before, arguments) | _changed_part(earlier, fingerprint)
        reasons = "; ".join(f"{cause} changed{how}" for cause, how in causes.items())
        note(f"compiling {self.name} again: {reasons or _UNSEEN}")
        if self._causes is None:
            return
        self._causes.update(causes.keys())
        for cause in causes:
            if self._causes[cause] >= _PATIENCE:
                self._causes = None
                warnings.warn(
                    f"{self.name} keeps compiling again, because {cause} keeps changing. Pass a "
                    "value that changes as an array argument, and pad arrays to a few shapes.",
                    RecompileWarning,
                    stacklevel=2,
                )
                return


def _changed_arguments(old: dict[str, _Argument], new: dict[str, _Argument]) -> dict[str, str]:
    pairs = {name: (old.get(name, _NOT_GIVEN), new.get(name, _NOT_GIVEN)) for name in new | old}
    return {
        f"argument {name!r}": _from_to(was.text, now.text)
        for name, (was, now) in pairs.items()
        if was.form != now.form
    }


def _changed_part(old: Fingerprint, new: Fingerprint) -> dict[str, str]:
    """The first part of the model that differs. What follows it may only have moved."""
    for was, now in zip_longest(old, new, fillvalue=("", ())):
        if was != now:
            path = now[0] or was[0]
            how = _from_to(_atom(was[1]), _atom(now[1])) if was[0] == now[0] else ""
            return {repr(path) if path else "the model": how}
    return {}


def _atom(token: Any) -> str:
    """The value of a plain attribute, from its part of a fingerprint; otherwise empty."""
    if len(token) != 2 or not (isinstance(token[0], type) and token[0] in ATOMS):
        return ""
    return str(token[1]) if token[0] in (float, complex) else text(token[1])


def _from_to(old: str, new: str) -> str:
    return f" from {old} to {new}" if old and new and old != new else ""


def _positional_names(target: Callable[..., Any] | None) -> list[str]:
    try:
        parameters = inspect.signature(target).parameters.values() if target else ()
    except (TypeError, ValueError):  # a built-in
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
