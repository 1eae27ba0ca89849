"""JAX's transforms. Each gives a function that follows the one that it was given."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from modkit.shapes.dialects.jax.trees import alike, map_arrays, pair, traced
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.context import Context, Mismatch
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.objects import is_sequence, same_kind
from modkit.shapes.domain.values import UNKNOWN, Native, Value
from modkit.shapes.rules.layout import inserted, joined
from modkit.shapes.rules.op import GiveUp, Op, describe, flag, integers, sequence
from modkit.shapes.rules.suspects import derived
from modkit.shapes.rules.table import rule


class Mapped:
    """An axis that is taken out of a function's arguments and put into its results."""

    def __init__(self, op: Op, size: Dim | None = None) -> None:
        self.op, self.size = op, size

    def take(self, tree: Value, axes: Value) -> Value:
        """One slice of the tree. ``axes`` is an integer, None, or a prefix of the tree."""
        return self._walk(self._take, tree, axes)

    def put(self, tree: Value, axes: Value) -> Value:
        """The tree stacked along the axis."""
        if self.size is None:
            self.size = dims.unknown_size()
        return self._walk(self._put, tree, axes)

    def _take(self, array: Array, axis: int) -> Array:
        before, size, after = self.op.axis(self.op.array(array), axis)
        need = "one size along the mapped axes"
        self.size = size if self.size is None else self.op.same(self.size, size, need)
        return derived(array, before + after)

    def _put(self, array: Array, axis: int) -> Array:
        assert self.size is not None
        self.op.operands[:] = [array]
        return derived(array, inserted(self.op, array, axis, self.size))

    def _walk(self, change: Callable[[Array, int], Array], tree: Value, axes: Value) -> Value:
        if axes is None:
            return tree
        if isinstance(axes, int):
            return map_arrays(self.op, lambda array: change(array, axes), tree)
        if type(axes) is dict and type(tree) is dict and axes.keys() == tree.keys():
            return {key: self._walk(change, item, axes[key]) for key, item in tree.items()}
        if is_sequence(axes) and (is_sequence(tree) or isinstance(tree, Array)):
            if isinstance(tree, Array) or len(sequence(axes)) != len(sequence(tree)):
                raise Mismatch(f"{self.op.name} has {len(axes)} axes, {axes}, for {describe(tree)}")
            return same_kind(tree, (self._walk(change, *p) for p in zip(tree, axes, strict=True)))
        node, prefix = map(self.op.context.flatten_object, (tree, axes))
        if node and prefix and node.kind == prefix.kind:
            pairs = zip(node.children, prefix.children, strict=True)
            return node.rebuild([self._walk(change, *pair) for pair in pairs])
        return UNKNOWN


def _transformed(op: Op, body: Callable[..., Value]) -> Native:
    """A function value that runs ``body(op, *args, **kwargs)`` wherever it is called."""

    def call(context: Context, /, *args: Value, **kwargs: Value) -> Value:
        try:
            return body(Op(context, op.name), *args, **kwargs)
        except GiveUp:
            return UNKNOWN

    return Native(call)


@rule(jax="jit checkpoint remat named_call custom_jvp custom_vjp")
def transparent(op: Op, *fun: Value, **options: Value) -> Value:
    """The function itself or, given only options, a decorator."""
    return fun[0] if fun else Native(lambda context, *fun, **options: transparent(op, *fun))


@rule(jax="vmap")
def vmap(
    op: Op,
    fun: Value,
    in_axes: Value = 0,
    out_axes: Value = 0,
    axis_name: Value = None,
    axis_size: Value = None,
) -> Value:
    def mapped(op: Op, /, *args: Value, **kwargs: Value) -> Value:
        axis = Mapped(op, None if axis_size is None else op.size(axis_size))
        slices, named = sequence(axis.take(args, in_axes)), axis.take(kwargs, 0)
        return axis.put(op.context.call(fun, *slices, **cast(dict[str, Value], named)), out_axes)

    return _transformed(op, mapped)


def _differentiated(op: Op, args: tuple[Value, ...], argnums: Value, kinds: str) -> Value:
    """The arguments that ``argnums`` picks, which are also the shapes of their gradients."""
    numbers = integers(argnums)
    op.require(all(-len(args) <= n < len(args) for n in numbers), f"an argument {argnums}")
    picked = []
    for argument in (args[n] for n in numbers):
        if isinstance(argument, Array):
            op.of_kind(argument, kinds)
        picked.append(traced(op, argument))
    return picked[0] if isinstance(argnums, int) else tuple(picked)


@rule(jax="grad value_and_grad")
def grad(
    op: Op, fun: Value, argnums: Value = 0, has_aux: Value = False, *, allow_int: Value = False
) -> Value:
    def gradient(op: Op, /, *args: Value, **kwargs: Value) -> Value:
        if flag(allow_int):
            raise GiveUp
        gradients = _differentiated(op, args, argnums, "fc")
        result = op.context.call(fun, *args, **kwargs)
        loss, aux = pair(op, result, "(loss, aux)") if flag(has_aux) else (result, None)
        loss = op.array(loss, "f")
        loss = loss.replace(op.same_shape(loss.shape, (), "a function that returns a scalar"))
        if op.name == "grad":
            return (gradients, aux) if has_aux else gradients
        return (loss, aux) if has_aux else loss, gradients

    return _transformed(op, gradient)


@rule(jax="jacfwd jacrev jacobian hessian")
def jacobian(op: Op, fun: Value, argnums: Value = 0) -> Value:
    def matrix(op: Op, /, *args: Value, **kwargs: Value) -> Value:
        x = _differentiated(op, args, argnums, "f")
        y = op.context.call(fun, *args, **kwargs)
        if not (isinstance(x, Array) and isinstance(y, Array)):
            raise GiveUp
        shape = joined(y.shape, x.shape, x.shape if op.name == "hessian" else ())
        return Array(shape, x.dtype) if x.dtype is y.dtype else Array(shape)

    return _transformed(op, matrix)


@rule(jax="jvp")
def jvp(op: Op, fun: Value, primals: Value, tangents: Value) -> Value:
    a, b = (map_arrays(op, _shape_only, tuple(sequence(side))) for side in (primals, tangents))
    alike(op, a, b, "primals and tangents")
    result = traced(op, op.context.call(fun, *sequence(primals)))
    return result, map_arrays(op, _tangent, result)


@rule(jax="vjp")
def vjp(op: Op, fun: Value, *primals: Value) -> Value:
    result = traced(op, op.context.call(fun, *primals))

    def backward(op: Op, cotangent: Value) -> Value:
        a, b = (map_arrays(op, _shape_only, side) for side in (result, cotangent))
        alike(op, a, b, "results and cotangents")
        return map_arrays(op, _tangent, primals)

    return result, _transformed(op, backward)


def _shape_only(array: Array) -> Array:
    return Array(array.shape)


def _tangent(array: Array) -> Array:
    return array if array.dtype.kind in "fc" else _shape_only(array)
