"""Finds and replaces the parts of a model by their dotted names."""

from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from difflib import get_close_matches
from typing import Any, TypeVar

from modkit.core.graph import names
from modkit.core.graph.patterns import match
from modkit.core.module.error_hints import not_a_module
from modkit.core.objects import HolderBase, ModuleBase, descendants, is_record, owned_parts
from modkit.errors import ArgumentError, ArgumentTypeError

T = TypeVar("T")


class _NoSuchName(ArgumentError, AttributeError):
    """PyTorch raises ``AttributeError`` here, and ported code catches that."""


def _at(node: object, path: str) -> Iterator[Any]:
    """Each object with this name, outermost first. A holder or a ``Remat`` has its layer's name."""
    if not path:
        yield node
    for key, part in owned_parts(node):
        if key is None:
            yield from _at(part, path)
        elif path == str(key) or path.startswith(f"{key}."):
            yield from _at(part, path[len(str(key)) + 1 :])


def find(root: ModuleBase, path: str, kind: type[T]) -> T:
    """The module, parameter or buffer of this name."""
    if not isinstance(path, str):
        raise ArgumentTypeError(f"a name is a string such as 'blocks.0', got {path!r}")
    found = list(_at(root, path))
    for node in found:
        if isinstance(node, kind):
            return node
    model = type(root).__name__
    if found:
        raise _NoSuchName(f"{model}.{path} is a {type(found[0]).__name__}, not a {kind.__name__}")
    known = [name for name, node in descendants(root) if isinstance(node, kind)]
    near = "".join(f". Did you mean {name!r}?" for name in get_close_matches(path, known, 1))
    raise _NoSuchName(f"{model} has no {kind.__name__} named {path!r}{near}")


def is_taken(root: ModuleBase, path: str) -> bool:
    """Whether something other than None has this name."""
    return isinstance(path, str) and any(node is not None for node in _at(root, path))


def put(root: ModuleBase, path: str, value: object) -> None:
    """Store ``value`` under this name, in the module, list, tuple, dict or dataclass above it."""
    above, _, name = path.rpartition(".")
    found = list(_at(root, above))
    if not found:
        raise _NoSuchName(f"{type(root).__name__} has nothing named {above!r}")
    parent = next((node for node in reversed(found) if isinstance(node, ModuleBase)), found[0])
    if isinstance(parent, ModuleBase) or is_record(parent):
        setattr(parent, name, value)
        return
    keys = {str(key): (index, key) for index, (key, _) in enumerate(owned_parts(parent))}
    if isinstance(parent, Mapping):
        parent[keys[name][1] if name in keys else name] = value  # type: ignore[index]
    elif name not in keys:
        raise _NoSuchName(f"{above}, a {type(parent).__name__}, has no item {name!r}")
    elif isinstance(parent, MutableSequence):
        parent[keys[name][0]] = value
    else:
        items = [value if index == keys[name][0] else old for index, old in enumerate(parent)]
        put(root, above, getattr(parent, "_make", tuple)(items))


def matching_layers(model: object, patterns: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each pattern, the layers that it matches, by name. It must match at least one."""
    root = model.get() if isinstance(model, HolderBase) else model
    if not isinstance(root, ModuleBase):
        raise ArgumentTypeError(f"expected a module or a holder, got {not_a_module(model)}")
    # A Remat shares its layer's name. The layer comes last, and so is the one that is kept.
    layers = dict(names.named_modules(root, repeats=True))
    found = match(patterns, layers, "layer")
    return {pattern: {name: layers[name] for name in found[pattern]} for pattern in found}
