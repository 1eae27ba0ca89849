"""Registering a class as a pytree, so that transforms and ``jax.tree`` look into its instances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from modkit.shapes.domain.objects import Class, Instance, Partial, is_sequence
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, classes
from modkit.shapes.eval.native import Builtin, implements, method

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


@implements("jax.tree_util", "register_pytree_node")
def _register_node(
    m: Machine, nodetype: Value, flatten_func: Value, unflatten_func: Value, *with_keys: Value
) -> None:
    if type(nodetype) is Class and nodetype.protocol is None:
        nodetype.pytree = flatten_func, unflatten_func


@implements("jax.tree_util", "register_pytree_node_class")
def _register_class(m: Machine, cls: Value) -> Value:
    if type(cls) is Class:
        flatten = Builtin(lambda m, node: m.call(attributes.get(m, node, "tree_flatten")))
        _register_node(m, cls, flatten, attributes.get(m, cls, "tree_unflatten"))
    return cls


@implements("jax.tree_util", "register_dataclass")
def _register_dataclass(
    m: Machine,
    nodetype: Value,
    data_fields: Value = None,
    meta_fields: Value = None,
    drop_fields: Value = (),
) -> Value:
    if type(nodetype) is not Class or drop_fields:
        return nodetype
    if data_fields is None and (fields := classes.fields_of(nodetype)) is not None:
        given = [name for name, field in fields.items() if field.in_init]
        data_fields = [name for name in given if not fields[name].is_static]
        meta_fields = [name for name in given if fields[name].is_static]
    data, meta = _names(data_fields), _names(meta_fields)
    if data is None or meta is None:
        return nodetype

    def flatten(m: Machine, node: Instance) -> Value:
        return tuple(tuple(attributes.get(m, node, name) for name in part) for part in (data, meta))

    def unflatten(m: Machine, static: Sequence[Value], children: Sequence[Value]) -> Value:
        return m.call(nodetype, **dict(zip([*data, *meta], [*children, *static], strict=True)))

    _register_node(m, nodetype, Builtin(flatten), Builtin(unflatten))
    return nodetype


def _names(value: Value) -> list[str] | None:
    if not (is_sequence(value) and all(type(name) is str for name in value)):
        return None
    return list(map(str, value))


def struct_dataclass(m: Machine, cls: Value = None, /, **options: Value) -> Value:
    """Flax's ``struct.dataclass``: a frozen, registered dataclass with a ``replace`` method."""
    if cls is None:
        return Partial(Builtin(struct_dataclass), **options)
    if type(cls) is not Class:
        return UNKNOWN

    def replace(m: Machine, node: Value, /, **changes: Value) -> Value:
        return m.call(External("dataclasses.replace"), node, **changes)

    classes.make_dataclass(m, cls, {"frozen": True, **options})
    m.heap.set(cls.scope, "replace", method(replace))
    return _register_dataclass(m, cls)
