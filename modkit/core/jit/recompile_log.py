"""Says why a call is compiled: to a trace each time, and in a warning if it keeps happening."""

import inspect
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import takewhile, zip_longest
from traceback import walk_stack
from typing import Any, NamedTuple, TypeAlias

from modkit.core.objects import ATOMS, code_origin
from modkit.core.state.arguments import signature_of
from modkit.errors import RecompileWarning
from modkit.tracing import text
from modkit.tracing.recording import note, rehearsing

Fingerprint: TypeAlias = tuple[tuple[str, Hashable], ...]

_PATIENCE = 5
_PAD = (
    "Each shape compiles once: pad batches to a few buckets of length, as "
    "nn.utils.rnn.pad_sequence(sequences, multiple=32) does."
)
_MAKE_AN_ARRAY = "Pass a value that changes as an array argument, or keep it in an mk.Buffer."
_UNSEEN = (
    "a setting of JAX or of the kernels changed, JAX's caches were cleared, or an array changed "
    "its device or its weak type"
)


class _Argument(NamedTuple):
    layout: Hashable
    forms: tuple[Any, ...]
    """The shape and the dtype of each of its arrays."""
    text: str


_NOT_GIVEN = _Argument(None, (), "nothing")


class RecompileLog:
    """Warns once, when one argument or one part of the model has had several new values."""

    def __init__(self, name: str, target: Callable[..., Any] | None) -> None:
        self.name = name
        self._parameters = positional_names(target)[1:]  # the first is the module
        self._arguments: dict[str, _Argument] | None = None
        self._seen: defaultdict[str, set[Hashable]] | None = defaultdict(set)
        """The values that each cause has had, until the warning has been given."""
        self._abandoned = self._paused = False

    def abandon(self) -> None:
        """The trace just recorded is thrown away, so the next is part of the same compilation."""
        self._abandoned = True

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing in the block, whose traces are only checks."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def record(
        self, changed: dict[str, str], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Note a trace. ``changed`` is from ``changed_part``, and is emptied once it is noted."""
        if rehearsing() or self._paused:
            return
        if self._abandoned:
            self._abandoned = False
            return
        names = [*self._parameters, *map(str, range(len(self._parameters), len(args)))]
        given = (*zip(names, args, strict=False), *kwargs.items())
        arguments = {
            f"argument {name!r}": _Argument(*signature_of(value), text(value))
            for name, value in given
        }
        before, self._arguments = self._arguments, arguments
        parts = dict(changed)
        changed.clear()
        if before is None:
            note(f"compiling {self.name}: its first call")
        else:
            causes = _changed_arguments(before, arguments) | parts
            reasons = "; ".join(f"{cause} changed{how}" for cause, how in causes.items())
            note(f"compiling {self.name} again: {reasons or _UNSEEN}")
        if self._seen is not None:
            self._count(self._seen, arguments, parts)

    def _count(
        self,
        seen: defaultdict[str, set[Hashable]],
        arguments: dict[str, _Argument],
        parts: dict[str, str],
    ) -> None:
        """What only goes back and forth between a few values, like the mode, is not to blame."""
        for name, argument in arguments.items():
            seen[name].add(argument[:2])
        for name, how in parts.items():
            seen[name].update(["at first", how or len(seen[name])])
        restless = [name for name, values in seen.items() if len(values) > _PATIENCE]
        if not restless:
            return
        self._seen = None
        shapes: Any = (value[1] for name in restless if name in arguments for value in seen[name])  # type: ignore[index]
        cure = _PAD if len(set(shapes)) > _PATIENCE else _MAKE_AN_ARRAY
        warnings.warn(
            f"{self.name} keeps compiling again, because {' and '.join(restless)} "
            f"{'keep' if restless[1:] else 'keeps'} changing. {cure}",
            RecompileWarning,
            stacklevel=_level_of_the_caller(),
        )


def _level_of_the_caller() -> int:
    """The ``stacklevel`` of the line that called the holder or the Trainer."""
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in takewhile(lambda name: code_origin(name) == "trusted", modules))


def _changed_arguments(old: dict[str, _Argument], new: dict[str, _Argument]) -> dict[str, str]:
    pairs = {name: (old.get(name, _NOT_GIVEN), new.get(name, _NOT_GIVEN)) for name in new | old}
    return {
        name: _from_to(was.text, now.text)
        for name, (was, now) in pairs.items()
        if was[:2] != now[:2]
    }


def changed_part(old: Fingerprint, new: Fingerprint) -> dict[str, str]:
    """The parts that differ in two fingerprints, and how, up to where their structures part."""
    found: dict[str, str] = {}
    for was, now in zip_longest(old, new, fillvalue=("", ())):
        if was == now:
            continue
        path = now[0] or was[0]
        how = _from_to(_atom(was[1]), _atom(now[1])) if was[0] == now[0] else ""
        # Every layer has a mode, and they change together.
        if not (found and (path.endswith("training") or not how)):
            found[repr(path) if path else "the model"] = how
        if not how or len(found) == 3:  # what follows may only have moved
            break
    return found


def _atom(token: Any) -> str:
    """The value of a plain attribute, from its part of a fingerprint; otherwise empty."""
    if len(token) != 2 or not (isinstance(token[0], type) and token[0] in ATOMS):
        return ""
    return str(token[1]) if token[0] in (float, complex) else text(token[1])


def _from_to(old: str, new: str) -> str:
    return f" from {old} to {new}" if old and new and old != new else ""


def positional_names(target: Callable[..., Any] | None) -> list[str]:
    try:
        parameters = inspect.signature(target).parameters.values() if target else ()
    except (TypeError, ValueError):  # a built-in
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
