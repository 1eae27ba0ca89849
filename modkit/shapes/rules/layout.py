"""Functions that rearrange one array's axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Shape, Variadic, show, variadic_at
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.values import Value
from modkit.shapes.rules import suspects
from modkit.shapes.rules.op import GiveUp, Op, count, integer, integers, sequence, sizes
from modkit.shapes.rules.suspects import derived
from modkit.shapes.rules.table import Rule, rule


@rule(jnp="reshape")
def reshape(op: Op, a: Value, shape: Value, order: Value = "C") -> Array:
    array, target = op.array(a), op.shape(shape)
    _check_order(op, order)
    old, new = list(array.shape), []
    # Sizes common to both sides cancel, a shared variadic part among them.
    for size in target:
        if size in old and size != 0:
            old.remove(size)
        else:
            new.append(size)
    result = _fit(op, tuple(old), tuple(new), array.shape, target)
    suspects.check_merged_heads(op, array, result)
    return derived(array, result, heads=suspects.split_heads(array.shape, result))


def _check_order(op: Op, order: Value) -> None:
    """Refuse an integer as ``order``, which is what ``reshape(x, 2, 3)`` or ``flatten(1)`` pass."""
    op.require(not isinstance(order, Dim), "an order such as 'C' in this place", order)


def _fit(op: Op, old: Shape, new: Shape, source: Shape, target: Shape) -> Shape:
    """Check that ``new`` has as many elements as ``old``, and fill in the target's -1."""
    plain = [size for size in new if not isinstance(size, Variadic)]
    free = [size for size in plain if dims.less(size, 0)]
    op.require(len(free) < 2, "at most one size of -1", show(target))
    op.require(
        op.like_numpy or all(n == -1 for n in free if isinstance(n, int)), "sizes of -1 or more"
    )
    # An integer of unknown sign may turn out to be the -1.
    vague = [size for size in plain if dims.lower_bound(size) is None]
    if vague or variadic_at(old) is not None or variadic_at(new) is not None:
        return tuple(dims.unknown_size() if n in free + vague else n for n in target)
    have, want = count(old), math.prod(size for size in plain if size not in free)
    fits = want != 0 and dims.equal(have % want, 0) if free else have == want or None
    if not fits:
        message = f"{op.name} cannot turn {show(source)} into {show(target)}"
        if fits is False:
            raise Mismatch(message)
        if not free:
            op.context.require_equal(have, want, message)
    return tuple(have // want if size in free else size for size in target)


@rule(array="reshape")
def reshape_method(op: Op, a: Value, *args: Value, order: Value = "C") -> Array:
    return reshape(op, a, args[0] if len(args) == 1 and not isinstance(args[0], Variadic) else args)


@rule(lax="reshape")
def lax_reshape(op: Op, operand: Value, new_sizes: Value) -> Array:
    return reshape(op, operand, op.new_shape(new_sizes))


def flattened(array: Array) -> Array:
    """The array as one axis, which is what ``axis=None`` means to many functions."""
    return Array((count(array.shape),), array.dtype)


@rule(jnp="ravel", array="ravel flatten")
def ravel(op: Op, a: Value, order: Value = "C") -> Array:
    array = op.array(a)
    _check_order(op, order)
    return flattened(array)


@rule(lax="collapse")
def collapse(op: Op, operand: Value, start_dimension: Value, stop_dimension: Value = None) -> Array:
    array = op.array(operand)
    shape = sizes(array.shape)
    stop = len(shape) if stop_dimension is None else integer(stop_dimension)
    low, high, _ = slice(integer(start_dimension), stop).indices(len(shape))
    op.require(low <= high, "a start that is not after the stop")
    return derived(array, (*shape[:low], count(shape[low:high]), *shape[high:]))


def _permuted(array: Array, shape: Shape, order: Sequence[int]) -> Array:
    heads = suspects.moved_heads(array, order) if shape == array.shape else None
    return derived(array, (shape[i] for i in order), heads=heads)


@rule(jnp="transpose permute_dims")
def transpose(op: Op, a: Value, axes: Value = None) -> Array:
    array = op.array(a)
    if axes is None:
        return _permuted(array, array.shape, range(len(sizes(array.shape)))[::-1])
    order = integers(sequence(axes))
    array = array.replace(op.ranked(array, len(order)))
    return _permuted(array, *op.axes(array, order))


@rule(array="transpose")
def transpose_method(op: Op, a: Value, *args: Value) -> Array:
    whole = len(args) == 1 and not isinstance(args[0], int)
    return transpose(op, a, args[0] if whole else args or None)


@rule(lax="transpose")
def lax_transpose(op: Op, operand: Value, permutation: Value) -> Array:
    op.require(min(integers(permutation), default=0) >= 0, "axes of 0 or more", permutation)
    return transpose(op, operand, permutation)


@rule(jnp="swapaxes", array="swapaxes")
def swap_axes(op: Op, a: Value, axis1: Value, axis2: Value) -> Array:
    array = op.array(a)
    if array.rank is not None:
        axis1, axis2 = (op.axes(array, integer(axis))[1][0] for axis in (axis1, axis2))
    if integer(axis1) == axis2:
        return array
    shape, (i, j) = op.axes(array, (axis1, axis2))
    return _permuted(array, shape, [{i: j, j: i}.get(k, k) for k in range(len(shape))])


@rule(jnp="matrix_transpose", linalg="matrix_transpose")
def matrix_transpose(op: Op, x: Value) -> Array:
    return swap_axes(op, x, -2, -1)


@rule(jnp="moveaxis")
def move_axis(op: Op, a: Value, source: Value, destination: Value) -> Array:
    array = op.array(a)
    op.require(len(integers(source)) == len(integers(destination)), "as many sources as targets")
    shape, starts = op.axes(array, source)
    rest = array.replace(size for i, size in enumerate(shape) if i not in starts)
    ends = integers(destination)
    if array.rank is None:
        if len(starts) != 1:
            raise GiveUp
        return derived(array, inserted(op, rest, ends[0], shape[starts[0]]))
    order = [i for i in range(len(shape)) if i not in starts]
    ends = [op.axes(array, end)[1][0] for end in ends]
    for end, start in sorted(zip(ends, starts, strict=True)):
        order.insert(end, start)
    return _permuted(array, shape, order)


@rule(jnp="rot90")
def rotate(op: Op, m: Value, k: Value = 1, axes: Value = (0, 1)) -> Array:
    array = op.array(m)
    op.require(len(sequence(axes)) == 2, "two axes", axes)
    op.axes(array, axes)
    return swap_axes(op, array, *sequence(axes)) if integer(k) % 2 else array


@rule(jnp="squeeze", array="squeeze")
def squeeze(op: Op, a: Value, axis: Value = None) -> Array:
    array = op.array(a)
    if axis is None:
        if any(dims.equal(size, 1) is None for size in sizes(array.shape)):
            raise GiveUp
        return derived(array, (size for size in array.shape if size != 1))
    shape, positions = op.axes(array, axis)
    for size in sizes(tuple(shape[i] for i in positions)):
        op.context.require_equal(size, 1, op.message(f"a size of 1 at axis {axis}", f"{size}"))
    return derived(array, (size for i, size in enumerate(shape) if i not in positions))


@rule(lax="squeeze")
def lax_squeeze(op: Op, array: Value, dimensions: Value) -> Array:
    return squeeze(op, array, sequence(dimensions))


@rule(jnp="expand_dims")
def expand_dims(op: Op, a: Value, axis: Value) -> Array:
    array, wanted = op.array(a), integers(axis)
    front, back = [n for n in wanted if n >= 0], [-n - 1 for n in wanted if n < 0]
    shape = array.shape
    if array.rank is None:
        if front and back:
            raise GiveUp
        needed = max(front + back, default=-1) + 1 - len(wanted)
        shape = op.exposed(array, *((needed, 0) if front else (0, needed)))
    rank = len(shape) + len(wanted)
    op.require(all(-rank <= n < rank for n in wanted), f"room for a new axis {axis}")
    positions = {n % rank for n in wanted}
    op.require(len(positions) == len(wanted), "distinct axes", axis)
    rest = iter(shape)
    result = tuple(1 if i in positions else next(rest) for i in range(rank))
    return Array(result, array.dtype, deliberate=True)


@rule(lax="expand_dims")
def lax_expand_dims(op: Op, array: Value, dimensions: Value) -> Array:
    return expand_dims(op, array, dimensions)


def _at_least(rank: int) -> Rule:
    def at_least(op: Op, x: Value) -> Array:
        array = op.array(x)
        shape = sizes(array.shape)
        if rank == 3 and len(shape) < 3:
            shape = (*shape, 1)
        return derived(array, (1,) * (rank - len(shape)) + shape)

    return at_least


for _rank in (1, 2, 3):
    rule(jnp=f"atleast_{_rank}d")(_at_least(_rank))


@rule(jnp="broadcast_to")
def broadcast_to(op: Op, array: Value, shape: Value) -> Array:
    source, target = op.array(array), op.new_shape(shape)
    op.broadcast_to(source.shape, target)
    return derived(source, target)


@rule(jnp="broadcast_arrays")
def broadcast_arrays(op: Op, *args: Value) -> Value:
    arrays = [op.array(arg) for arg in args]
    shape = op.broadcast(*(array.shape for array in arrays))
    return [derived(array, shape) for array in arrays]


@rule(lax="broadcast")
def lax_broadcast(op: Op, operand: Value, sizes: Value) -> Array:
    array = op.array(operand)
    return derived(array, joined(op.new_shape(sizes), array.shape))


@rule(lax="broadcast_in_dim")
def broadcast_in_dim(op: Op, operand: Value, shape: Value, broadcast_dimensions: Value) -> Array:
    array, target = op.array(operand), sizes(op.new_shape(shape))
    places = integers(broadcast_dimensions)
    if not places and array.rank != 0:
        raise GiveUp
    for size, place in zip(op.ranked(array, len(places)), places, strict=True):
        op.require(0 <= place < len(target), f"dimensions within {show(target)}", place)
        op.broadcast_to((size,), (target[place],))
    return derived(array, target)


@rule(jnp="resize")
def resize(op: Op, a: Value, new_shape: Value) -> Array:
    return Array(op.new_shape(new_shape), op.array(a).dtype)


def inserted(op: Op, array: Array, axis: Value, size: Dim | Variadic) -> Shape:
    """An array's shape with one more size, which is ``axis`` of the result."""
    at = integer(axis)
    if array.rank is not None:
        op.require(-array.rank - 1 <= at <= array.rank, f"room for a new axis {at}")
    shape = op.exposed(array, max(at, 0), max(-at - 1, 0))
    at = at if at >= 0 else len(shape) + 1 + at
    return (*shape[:at], size, *shape[at:])


def joined(*parts: Shape) -> Shape:
    """Shapes end to end. All that lies from the first variadic part to the last becomes one."""
    shape = tuple(size for part in parts for size in part)
    at = [i for i, size in enumerate(shape) if isinstance(size, Variadic)]
    return shape if len(at) < 2 else (*shape[: at[0]], Variadic(), *shape[at[-1] + 1 :])
