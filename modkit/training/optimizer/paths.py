"""Names the leaves of an optimizer's state, and tells which parameter each belongs to."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import jax

Path = tuple[Any, ...]


def label(path: Path) -> str:
    """The name of a leaf of the state, in checkpoints too."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def labelled(tree: Any) -> dict[str, Any]:
    """The leaves by their labels."""
    return {label(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def owner(path: Path, names: Container[str]) -> str | None:
    """Which of these parameters a leaf of the state belongs to."""
    keys: Any = (getattr(key, "key", None) for key in reversed(path))
    return next((key for key in keys if key in names), None)


def map_owned(
    function: Callable[..., Any], shapes: Mapping[str, Any], tree: Any, *rest: Any
) -> Any:
    """Replace each leaf that stands under one of these parameters' names and has its shape.

    ``function`` is given the name, the leaf, and the same leaf of each tree in ``rest``.
    """

    def visit(path: Path, leaf: Any, *others: Any) -> Any:
        name = owner(path, shapes)
        return function(name, leaf, *others) if name and leaf.shape == shapes[name].shape else leaf

    return jax.tree.map_with_path(visit, tree, *rest)


def nodes_of(tree: Any, kinds: Any) -> list[tuple[Path, Any]]:
    """The outermost nodes of these classes, each with its path."""
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda node: isinstance(node, kinds))
    return [(path, node) for path, node in found if isinstance(node, kinds)]
