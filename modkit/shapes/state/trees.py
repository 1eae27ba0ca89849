"""Walks over nested values: mapping a function over a pytree, and copying."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.context import Node
from modkit.shapes.domain.objects import (
    OPEN,
    Box,
    Either,
    Instance,
    Iterator,
    Many,
    Members,
    Partial,
    Row,
    Store,
    has_run,
    row,
)
from modkit.shapes.domain.values import UNKNOWN, Value

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_CONTAINERS = (tuple, list, dict, Row)


def map_leaves(m: Machine, function: Callable[..., Value], tree: Any, rest: Sequence[Any]) -> Value:
    """``jax.tree.map``. A part whose structure is unknown, or differs, is one unknown leaf."""
    m.spend()
    if tree is None:
        return None
    if type(tree) is Instance and (tree.cls.is_module or tree.cls.is_holder) and not rest:
        return copy(m, tree, lambda leaf: _mapped_leaf(function, leaf))
    if type(tree) is Instance and (node := flatten_object(m, tree)):
        others = (flatten_object(m, other) for other in rest)
        rest = [tuple(o.children) if o and o.kind == node.kind else UNKNOWN for o in others]
        mapped = map_leaves(m, function, tuple(node.children), rest)
        return node.rebuild(list(cast(Sequence[Value], mapped)))
    if type(tree) not in _CONTAINERS:
        leaves = [leaf if _is_leaf(leaf) else UNKNOWN for leaf in (tree, *rest)]
        result = function(*map(m.facts.resolve, leaves))
        return result if _is_leaf(tree) else UNKNOWN
    rest = [other if _same_node(tree, other) else UNKNOWN for other in rest]
    if OPEN in tree if type(tree) is dict else has_run(tree):
        function(UNKNOWN, *[UNKNOWN for _ in rest])
        return UNKNOWN
    keys = list(tree if type(tree) is dict else range(len(tree)))
    children = [
        map_leaves(m, function, tree[key], [o if o is UNKNOWN else o[key] for o in rest])
        for key in keys
    ]
    if type(tree) is dict:
        return m.heap.new(dict(zip(keys, children, strict=True)))
    return rebuilt(m, tree, children)


def flatten_object(m: Machine, value: Value) -> Node | None:
    """One level of a named tuple or of a registered pytree. Anything else gives None."""
    if type(value) is Row:
        return Node(value.cls, value, partial(row, value.cls))
    if type(value) is not Instance or value.cls.pytree is None:
        return None
    flatten, unflatten = value.cls.pytree
    match m.call(flatten, value):
        case (tuple() | list() as children, static) if not has_run(children):
            kind = value.cls, len(children)
            return Node(kind, children, lambda new: m.call(unflatten, static, tuple(new)))
    return None


def _is_leaf(value: Value) -> bool:
    return not isinstance(value, Instance | Box | Either | Iterator | Members)


def _same_node(tree: Any, other: Any) -> bool:
    if type(tree) is not type(other):
        return False
    if type(tree) is dict:
        return bool(tree.keys() == other.keys())
    return len(tree) == len(other) and not has_run(other)


def _mapped_leaf(function: Callable[..., Value], leaf: Box | Array) -> Value:
    if isinstance(leaf, Array):  # Equinox's layers hold bare arrays.
        return function(leaf)
    array = function(leaf.array)
    return leaf.holding(array if type(array) is Array else unknown_array())


def rebuilt(m: Machine, like: Value, items: list[Value]) -> Value:
    """A sequence of the same type as ``like``, with these items."""
    if type(like) is Row:
        return row(like.cls, items)
    return m.heap.new(type(like)(items)) if isinstance(like, list) else tuple(items)


def copy(m: Machine, root: Value, change: Callable[[Box | Array], Value] = lambda x: x) -> Value:
    """``copy.deepcopy``, with a change to every parameter, buffer and array."""
    copies: dict[int, Value] = {}

    def visit(value: Value) -> Value:
        m.fuel -= 1
        if id(value) in copies:
            return copies[id(value)]
        match value:
            case Instance():
                result = copies[id(value)] = shallow_copy(m, value)
                result.attrs.update({name: visit(item) for name, item in value.attrs.items()})
                return result
            case dict():
                entries = copies[id(value)] = m.heap.new(dict[Value, Value]())
                entries.update({key: visit(item) for key, item in value.items()})
                return entries
            case list() | tuple():
                return copies.setdefault(id(value), rebuilt(m, value, list(map(visit, value))))
            case Many():
                return Many(visit(value.element), value.optional, value.count)
            case Either():
                return Either(tuple(map(visit, value.options)))
            case Partial():
                return Partial(value.function, *map(visit, value.args), **value.kwargs)
        return change(value) if isinstance(value, Box | Array) else value

    return visit(root)


def shallow_copy(m: Machine, instance: Instance) -> Instance:
    """A new object with the same attributes."""
    result = Instance(instance.cls, m.heap.new_store(Store(instance.attrs)), instance.origin)
    result.arguments = dict(instance.arguments)
    return result
