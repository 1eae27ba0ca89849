"""``mk.capture`` and ``mk.patch``: reading and changing the outputs of layers inside a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, NoReturn

from modkit.core.module.submodules import matching_layers
from modkit.core.objects import HolderBase, ModuleBase
from modkit.core.state.arguments import packed
from modkit.core.state.host_reports import Report, send
from modkit.core.state.overrides import overriding
from modkit.core.state.ownership import SCOPE, Level, Scope, current_owner, reaches
from modkit.errors import ArgumentError, ArgumentTypeError, StateError
from modkit.tracing.recording import rehearsing


class _Seen(dict[str, Any]):
    def __missing__(self, path: str) -> NoReturn:
        raise KeyError(
            f"mk.capture has seen no call of {path!r}, only of {list(self)}. A loss that uses "
            "captured values opens the block itself, and reads them after calling the model."
        )


class _Capture(NamedTuple):
    seen: _Seen
    scope: Scope | None
    owner: Level


# A layer refers to a capture by its position here, so that a later block like it reuses the
# compiled program.
_CAPTURES: ContextVar[tuple[_Capture, ...]] = ContextVar("captures", default=())


@contextmanager
def capture(
    model: ModuleBase | HolderBase, *patterns: str, inputs: bool = False
) -> Iterator[dict[str, Any]]:
    """Collect the outputs of the layers whose names match a pattern, such as ``"blocks.*.mlp"``.

    The block gives a dict from each such layer's name to the output of its last call, or with
    ``inputs`` to the tuple of its positional arguments. Opened inside a loss function, the
    values have gradients. A ``mk.vmap`` or a ``mk.scan`` inside the block adds its axis in front.
    """
    if not patterns:
        raise ArgumentError("takes at least one pattern, such as 'blocks.*'", op="mk.capture")
    captures, layers = _CAPTURES.get(), _callable_layers(model, patterns, "mk.capture")
    added = [
        (layer, (len(captures), name, inputs))
        for name, layer in {n: m for found in layers.values() for n, m in found.items()}.items()
    ]
    opened = _Capture(_Seen(), SCOPE.get(), current_owner())
    token = _CAPTURES.set((*captures, opened))
    try:
        with overriding("_captures", _appended("_captures", added)):
            yield opened.seen
    finally:
        _CAPTURES.reset(token)


@contextmanager
def patch(
    model: ModuleBase | HolderBase, functions: Mapping[str, Callable[[Any], Any]]
) -> Iterator[None]:
    """Replace the output of each layer that matches a pattern by ``function(output)``.

    ``functions`` maps patterns over layers' names to functions, which apply in that order. The
    model's names and weights are unchanged, and other threads see no patch.
    """
    if not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
        raise ArgumentTypeError(
            f"takes a dict from patterns to functions, got {functions!r}", op="mk.patch"
        )
    added = [
        # In a partial, a function that is itself a module does not become part of the model.
        (layer, partial(_apply, functions[pattern]))
        for pattern, found in _callable_layers(model, functions, "mk.patch").items()
        for layer in {id(layer): layer for layer in found.values()}.values()
    ]
    with overriding("_patches", _appended("_patches", added)):
        yield


def _apply(function: Callable[[Any], Any], output: Any) -> Any:
    patched = function(output)
    if patched is None and output is not None:
        raise ArgumentTypeError("a function of mk.patch returned None: return the new output")
    return patched


def _callable_layers(model: object, patterns: Iterable[str], op: str) -> dict[str, dict[str, Any]]:
    """The layers that each pattern matches, of which one at least must have an output."""
    matched = matching_layers(model, patterns)
    for pattern, layers in matched.items():
        if not any(hasattr(layer, "forward") for layer in layers.values()):
            name, layer = next(iter(layers.items()))
            raise ArgumentError(
                f"finds no output for {pattern!r}, since a {type(layer).__name__} is never called. "
                f"Name the layers in it, as in '{name}.0'",
                op=op,
            )
    return matched


def _appended(name: str, added: Iterable[tuple[Any, object]]) -> Iterable[tuple[Any, object]]:
    """Each layer, with the tuple in its attribute ``name`` followed by the items added for it."""
    found: dict[int, tuple[Any, tuple[object, ...]]] = {}
    for layer, item in added:
        _, items = found.get(id(layer), (layer, getattr(layer, name)))
        found[id(layer)] = layer, (*items, item)
    return found.values()


def intercept(layer: Any, args: tuple[Any, ...], output: Any) -> Any:
    """Apply a layer's patches to its output, and then give the result to its captures."""
    for function in layer._patches:
        output = function(output)
    for position, name, inputs in layer._captures:
        _report(position, name, args if inputs else output)
    return output


def _report(position: int, name: str, value: Any) -> None:
    opened = _CAPTURES.get()[position]
    if not reaches(opened.owner):
        raise StateError(
            f"mk.capture cannot take {name!r} out of a bare JAX transform. Open the block inside "
            "the transformed function, or use modkit's transform."
        )
    scope = opened.scope
    if SCOPE.get() is scope:
        opened.seen[name] = value
    elif scope is not None or not rehearsing():
        arrays, rebuild = packed(value)

        def deliver(*values: Any) -> None:
            _CAPTURES.get()[position].seen[name] = rebuild(values)

        send(Report(arrays, deliver, is_due=lambda: SCOPE.get() is scope))
