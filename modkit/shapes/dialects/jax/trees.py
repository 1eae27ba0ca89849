"""Pytrees: walking them, comparing them, and the functions that map over them."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.libraries import JAX, NUMPY
from modkit.shapes.domain.objects import Function, is_sequence, same_kind
from modkit.shapes.domain.values import UNKNOWN, External, Native, Value
from modkit.shapes.rules.op import GiveUp, Op, describe, scalar_dtype
from modkit.shapes.rules.table import find_rule, rule

_CONTAINERS = (tuple, list, dict)


def map_arrays(op: Op, function: Callable[[Array], Value], tree: Value) -> Value:
    """Apply a function to every array of a tree, and to every number as an array."""
    if tree is None:
        return None
    if type(tree) is dict:
        return {key: map_arrays(op, function, item) for key, item in tree.items()}
    if is_sequence(tree):
        return same_kind(tree, (map_arrays(op, function, item) for item in tree))
    if _is_leaf(tree):
        return function(_traced(tree))
    if node := op.context.flatten_object(tree):
        return node.rebuild([map_arrays(op, function, child) for child in node.children])

    # A number inside any other object may well be static, as a layer's sizes are.
    def inside(leaf: Value) -> Value:
        if isinstance(leaf, Array):
            return function(_traced(leaf))
        return leaf if scalar_dtype(leaf) or isinstance(leaf, str) else UNKNOWN

    return op.context.map_leaves(inside, tree)


def traced(op: Op, tree: Value) -> Value:
    """A tree as a transformed function sees it, with its numbers turned into arrays."""
    return map_arrays(op, lambda array: array, tree)


def alike(op: Op, a: Value, b: Value, what: str, yielding: bool = False) -> Value:
    """Require two traced trees to match, and return the common tree.

    With ``yielding``, a weak dtype in ``a`` may change to that of ``b``.
    """
    if isinstance(a, Array) and isinstance(b, Array):
        op.operands[:] = [a, b]
        shape = op.same_shape(a.shape, b.shape, f"{what} of one shape")
        if dtypes.same(a.dtype, b.dtype) is False and not (yielding and a.dtype.weak):
            raise Mismatch(f"{op.name} needs {what} of one dtype, got {a} and {b}")
        return b.replace(shape, dtypes.promote(a.dtype, b.dtype))
    first, second = map(op.context.flatten_object, (a, b))
    if first and second and first.kind == second.kind:
        pairs = zip(first.children, second.children, strict=True)
        return first.rebuild([alike(op, x, y, what, yielding) for x, y in pairs])
    if not all(x is None or isinstance(x, Array) or type(x) in _CONTAINERS for x in (a, b)):
        return op.context.join(a, b)
    if _structure(a) != _structure(b):
        raise Mismatch(
            f"{op.name} needs {what} of one structure, got {describe(a)} and {describe(b)}"
        )
    if isinstance(a, dict):
        return {
            key: alike(op, a[key], cast(dict[Value, Value], b)[key], what, yielding) for key in a
        }
    if not (is_sequence(a) and is_sequence(b)):
        return None
    return same_kind(a, (alike(op, x, y, what, yielding) for x, y in zip(a, b, strict=True)))


def pair(op: Op, value: Value, what: str) -> tuple[Value, Value]:
    """The two results that a function must return."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return value[0], value[1]
    if value is None or isinstance(value, Array | tuple | list):
        raise Mismatch(f"{op.name} needs a function that returns {what}, got {describe(value)}")
    return UNKNOWN, UNKNOWN


def _structure(value: Value) -> object:
    if isinstance(value, dict):
        return value.keys()
    return type(value), len(value) if isinstance(value, tuple | list) else 0


def _is_leaf(value: Value) -> bool:
    return isinstance(value, Array) or scalar_dtype(value) is not None


def is_function(value: Value) -> bool:
    """Whether this is surely a plain function, which is a leaf of a tree."""
    if isinstance(value, External):
        return value.name.startswith("jax.") and find_rule(value.name) is not None
    return isinstance(value, Function | Native)


def _traced(leaf: Value) -> Array:
    if isinstance(leaf, Array):
        return JAX.adopt(leaf)
    return Array((), scalar_dtype(leaf) or dtypes.ANY)


@rule(jax="tree.map tree_util.tree_map")
def tree_map(op: Op, f: Value, tree: Value, *rest: Value) -> Value:
    def apply(leaf: Value, *others: Value) -> Value:
        return op.context.call(f, leaf, *others) if _is_leaf(leaf) or is_function(leaf) else UNKNOWN

    return op.context.map_leaves(apply, tree, *rest)


@rule(jax="tree.leaves tree_util.tree_leaves")
def tree_leaves(op: Op, tree: Value) -> list[Value]:
    if tree is None or _is_leaf(tree):
        return [] if tree is None else [tree]
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        tree = [tree[key] for key in sorted(tree)]
    if node := op.context.flatten_object(tree):
        tree = tuple(node.children)
    if not is_sequence(tree):
        raise GiveUp
    return [leaf for item in tree for leaf in tree_leaves(op, item)]


@rule(jax="device_put", lax="stop_gradient")
def unchanged(op: Op, x: Value, *options: Value, **named: Value) -> Value:
    return traced(op, x)


@rule(jax="device_get")
def to_host(op: Op, x: Value) -> Value:
    return op.context.map_leaves(lambda a: NUMPY.adopt(a) if type(a) is Array else a, x)


@rule(jax="block_until_ready")
def ready(op: Op, x: Value) -> Value:
    return x
