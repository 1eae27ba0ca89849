"""Subscripts, ``.at[]``, and the functions that gather or slice."""

from __future__ import annotations

from collections.abc import Sequence

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.values import Value
from modkit.shapes.rules import suspects
from modkit.shapes.rules.layout import flattened, inserted, joined
from modkit.shapes.rules.op import (
    GiveUp,
    Op,
    count,
    describe,
    flag,
    integer,
    scalar_dtype,
    sequence,
    sizes,
)
from modkit.shapes.rules.suspects import derived
from modkit.shapes.rules.table import rule

_MOST_ROWS = 10_000


@rule(array="__getitem__")
def subscript(op: Op, a: Value, key: Value) -> Array:
    array = op.array(a)
    items = _read_key(op, key)
    split = items.index(...)
    front, back = (sum(map(_axes_used, part)) for part in (items[:split], items[split + 1 :]))
    if array.rank is not None and front + back > array.rank:
        op.fail(f"at most {array.rank} indices", front + back)
    shape = op.exposed(array, front, back)
    gathering = any(isinstance(item, Array) for item in items)

    kept: list[Dim | Variadic] = []
    origins: list[int | None] = []
    gathers: list[Shape] = []
    places: list[int] = []
    position = start = 0
    for place, item in enumerate(items):
        used = len(shape) - front - back if item is ... else _axes_used(item)
        covered = shape[position : position + used]
        if item is None:
            kept.append(1)
            origins.append(None)
        elif item is ... or isinstance(item, slice):
            kept += covered if item is ... else [slice_length(op, item, *sizes(covered))]
            origins += range(position, position + used)
        elif isinstance(item, Array) or gathering:
            start = start if places else len(kept)
            places.append(place)
            gathers.append(_gathered(op, item, covered))
        else:
            _gathered(op, item, covered)
        position += used
    if not gathering:
        heads = suspects.moved_heads(array, origins) if shape == array.shape else None
        result = derived(array, kept, heads=heads)
        return Array(kept, array.dtype, deliberate=True) if origins[-1:] == [None] else result
    # Index arrays that stand apart put their axes first.
    start = start if places[-1] - places[0] == len(places) - 1 else 0
    return derived(array, joined(tuple(kept[:start]), op.broadcast(*gathers), tuple(kept[start:])))


def _read_key(op: Op, key: Value) -> list[Value]:
    """The items of a subscript, with exactly one ``...`` among them."""
    if isinstance(key, list) and not op.like_numpy:
        op.fail("an array or a tuple as its index", "a list")
    items = [_read_item(op, item) for item in (key if isinstance(key, tuple) else [key])]
    op.require(items.count(...) < 2, "at most one `...`")
    return items if ... in items else [*items, ...]


def _read_item(op: Op, item: Value) -> Value:
    if item is None or item is ... or isinstance(item, slice) or type(item) in (int, dims.Sym):
        return item
    if isinstance(item, str) or scalar_dtype(item) is dtypes.WEAK_FLOAT:
        op.fail("integer indices", describe(item))
    if not isinstance(item, Array | list | tuple) or item in ([], ()):
        raise GiveUp
    array = op.converted(item, "bui")
    if array.dtype.kind not in "bui" or (array.dtype.kind == "b" and not array.rank):
        raise GiveUp
    return array


def _axes_used(item: Value) -> int:
    if isinstance(item, Array) and item.dtype.kind == "b":
        return len(item.shape)
    return int(item is not None)


def _gathered(op: Op, item: Value, covered: Shape) -> Shape:
    """The shape of one integer, array or mask as an index into these axes."""
    if not isinstance(item, Array):
        (size,) = sizes(covered)
        # JAX clamps an index that is out of range.
        if op.like_numpy:
            op.require(dims.less(op.size(item), size), f"an index below {size}", item)
            op.require(dims.less_equal(-size, op.size(item)), f"an index of {-size} or more", item)
        return ()
    if item.dtype.kind != "b":
        return item.shape
    op.same_shape(item.shape, covered, "a mask with the sizes of the axes that it covers")
    return (dims.unknown_size(),)


def slice_length(op: Op, part: slice, size: Dim) -> Dim:
    """The number of elements that a slice takes from an axis."""
    step = 1 if part.step is None else op.size(part.step)
    op.require(step != 0, "a step other than 0")
    if part.start is None and part.stop is None and step in (1, -1):
        return size
    forward = dims.less(0, step)
    if forward is None:
        return dims.unknown_size()
    if step == 1 and (span := _window_length(op, part, size)) is not None:
        return span
    low, high = (0, size) if forward else (-1, size - 1)
    ends: list[Dim] = []
    for end, default in (
        (part.start, low if forward else high),
        (part.stop, high if forward else low),
    ):
        at = default if end is None else op.size(end)
        negative = end is not None and dims.less(at, 0)
        if negative is None:
            return dims.unknown_size()
        if end is not None:
            at = dims.maximum(at + size, low) if negative else dims.minimum(at, high)
        ends.append(at)
    span, step = (ends[1] - ends[0], step) if forward else (ends[0] - ends[1], -step)
    return dims.maximum(dims.ceil_divide(span, step), 0)


def _window_length(op: Op, part: slice, size: Dim) -> Dim | None:
    """The length of ``x[i : i + n]`` for an unknown ``i``: code that works takes a full window."""
    if not (isinstance(part.start, dims.Sym) and isinstance(part.stop, dims.Sym)):
        return None
    span = part.stop - part.start
    unknown = {s for s in dims.symbols(part.start) if dims.origin_of(s) is None}
    if not unknown or not unknown.isdisjoint(dims.symbols(span)) or not dims.less(0, span):
        return None
    return size if dims.less(size, span) else span


@rule(at="get")
def at_get(op: Op, a: Value, key: Value, **named: Value) -> Array:
    return subscript(op, a, key)


@rule(at="set add subtract multiply mul divide power min max")
def at_update(op: Op, a: Value, key: Value, values: Value, **named: Value) -> Array:
    array = op.array(a)
    try:
        target = subscript(Op(op.context, "indexing"), array, key).shape
    except GiveUp:
        target = (Variadic(),)
    op.operands.clear()
    update = op.converted(values)
    # An update of no elements is never looked at.
    if dims.less(0, count(target)):
        op.broadcast_to(update.shape, target)
    unsure = array.dtype.weak or op.name in ("divide", "power")
    return array.replace(dtype=dtypes.ANY if unsure else None, meaning="")


@rule(jnp="take", array="take")
def take(op: Op, a: Value, indices: Value, axis: Value = None, **named: Value) -> Array:
    array, picks = op.array(a), op.array(indices, "bui")
    before, _, after = op.axis(*((flattened(array), 0) if axis is None else (array, axis)))
    return derived(array, joined(before, picks.shape, after))


@rule(jnp="take_along_axis")
def take_along_axis(op: Op, arr: Value, indices: Value, axis: Value = -1, **named: Value) -> Array:
    array, picks = op.array(arr), op.array(indices, "ui")
    if axis is None:
        array, axis = flattened(array), 0
    rank = picks.rank if array.rank is None else array.rank
    if rank is not None:
        op.require(picks.rank in (None, rank), "indices of the array's rank")
        array, picks = (x.replace(op.ranked(x, rank)) for x in (array, picks))
    (before, _, after), (front, size, back) = op.axis(array, axis), op.axis(picks, axis)
    if before:
        suspects.check_normalised(op, array)
    shape = (*op.broadcast(before, front), size, *op.broadcast(after, back))
    # A unit axis on the indices is there because the function needs it, and not to broadcast.
    return Array(shape, array.dtype)


@rule(jnp="put_along_axis")
def put_along_axis(
    op: Op, arr: Value, indices: Value, values: Value, axis: Value, **named: Value
) -> Array:
    taken = take_along_axis(op, arr, indices, axis)
    op.broadcast_to(op.array(values).shape, taken.shape)
    return op.array(arr)


@rule(jnp="nonzero", array="nonzero")
def nonzero(op: Op, a: Value, *, size: Value = None, fill_value: Value = None) -> Value:
    shape = sizes(op.array(a).shape)
    op.require(len(shape) > 0, "a rank of 1 or more")
    return (Array((_found(op, size),), dtypes.INT32),) * len(shape)


def _found(op: Op, size: Value) -> Dim:
    """The number of results that depends on the data, unless ``size`` fixes it."""
    return dims.unknown_size() if size is None else op.size(size)


@rule(jnp="flatnonzero")
def flat_nonzero(op: Op, a: Value, *, size: Value = None, fill_value: Value = None) -> Value:
    return sequence(nonzero(op, flattened(op.array(a)), size=size))[0]


def _window(op: Op, size: Dim, length: Dim) -> Dim:
    op.require(dims.less_equal(0, length), "a slice of size 0 or more", length)
    op.require(dims.less_equal(length, size), f"room for a slice of size {length}", size)
    return length


def _per_axis(op: Op, array: Array, starts: Value, lengths: Sequence[Dim]) -> tuple[Dim, ...]:
    if isinstance(starts, tuple | list):
        op.require(len(sequence(starts)) == len(lengths), "a start for each axis", starts)
    pairs = zip(op.ranked(array, len(lengths)), lengths, strict=True)
    return tuple(_window(op, size, length) for size, length in pairs)


@rule(lax="dynamic_slice")
def dynamic_slice(op: Op, operand: Value, start_indices: Value, slice_sizes: Value) -> Array:
    array = op.array(operand)
    return derived(array, _per_axis(op, array, start_indices, sizes(op.shape(slice_sizes))))


@rule(lax="dynamic_slice_in_dim")
def dynamic_slice_in_dim(
    op: Op, operand: Value, start_index: Value, slice_size: Value, axis: Value = 0
) -> Array:
    array = op.array(operand)
    before, size, after = op.axis(array, axis)
    return derived(array, (*before, _window(op, size, op.size(slice_size)), *after))


@rule(lax="dynamic_index_in_dim index_in_dim")
def index_in_dim(
    op: Op, operand: Value, index: Value, axis: Value = 0, keepdims: Value = True
) -> Array:
    array = op.array(operand)
    before, size, after = op.axis(array, axis)
    if op.name == "index_in_dim":
        _gathered(Op(op.context, op.name, library=NUMPY), op.size(index), (size,))
    return derived(array, before + (1,) * flag(keepdims) + after)


@rule(lax="dynamic_update_slice")
def dynamic_update_slice(op: Op, operand: Value, update: Value, start_indices: Value) -> Array:
    array, patch = op.array(operand), op.array(update)
    if patch.rank is not None:
        _per_axis(op, array, start_indices, sizes(patch.shape))
    return array.replace(dtype=op.same_dtype(array, patch))


@rule(lax="dynamic_update_slice_in_dim")
def dynamic_update_slice_in_dim(
    op: Op, operand: Value, update: Value, start_index: Value, axis: Value
) -> Array:
    op.axis(op.array(operand), axis)
    op.operands.clear()
    return dynamic_update_slice(op, operand, update, None)


@rule(lax="slice")
def static_slice(
    op: Op, operand: Value, start_indices: Value, limit_indices: Value, strides: Value = None
) -> Array:
    array, starts, limits = op.array(operand), sequence(start_indices), sequence(limit_indices)
    steps = [1] * len(starts) if strides is None else sequence(strides)
    op.require(len(starts) == len(limits) == len(steps), "a start and a limit for each axis")
    axes = zip(op.ranked(array, len(starts)), starts, limits, steps, strict=True)
    return derived(array, (_strided(op, *map(op.size, axis)) for axis in axes))


def _strided(op: Op, size: Dim, start: Dim, limit: Dim, step: Dim) -> Dim:
    for low, high in ((0, start), (start, limit), (limit, size)):
        op.require(dims.less_equal(low, high), f"a range within 0:{size}", f"{start}:{limit}")
    op.require(dims.less(0, step), "a positive stride", step)
    return dims.ceil_divide(limit - start, step)


@rule(lax="slice_in_dim")
def slice_in_dim(
    op: Op,
    operand: Value,
    start_index: Value,
    limit_index: Value,
    stride: Value = 1,
    axis: Value = 0,
) -> Array:
    array = op.array(operand)
    before, size, after = op.axis(array, integer(axis))
    ends = []
    for end, default in ((start_index, 0), (limit_index, size)):
        at = default if end is None else op.size(end)
        negative = end is not None and dims.less(at, 0)
        ends.append(dims.unknown_size() if negative is None else at + size if negative else at)
    return derived(array, (*before, _strided(op, size, ends[0], ends[1], op.size(stride)), *after))


@rule(lax="dynamic_update_index_in_dim")
def dynamic_update_index_in_dim(
    op: Op, operand: Value, update: Value, index: Value, axis: Value
) -> Array:
    array, patch = op.array(operand), op.array(update)
    if len(sizes(patch.shape)) != len(sizes(array.shape)):
        patch = patch.replace(inserted(op, patch, axis, 1))
    op.operands.clear()
    return dynamic_update_slice_in_dim(op, array, patch, index, axis)


@rule(jnp="argwhere")
def arg_where(op: Op, a: Value, *, size: Value = None, fill_value: Value = None) -> Array:
    rank = len(sizes(op.array(a).shape))
    return Array((_found(op, size), rank), dtypes.INT32)


@rule(jnp="unique")
def unique(op: Op, ar: Value, *, size: Value = None, fill_value: Value = None) -> Array:
    return Array((_found(op, size),), op.array(ar).dtype)


@rule(jnp="unravel_index")
def unravel_index(op: Op, indices: Value, shape: Value) -> Value:
    return (op.array(indices).replace(dtype=dtypes.ANY_INT),) * len(sizes(op.shape(shape)))


@rule(jnp="tril_indices triu_indices")
def triangle_indices(op: Op, n: Value, k: Value = 0, m: Value = None) -> Value:
    rows, columns = sizes(op.new_shape((n, n if m is None else m)))
    if (
        not (isinstance(rows, int) and isinstance(columns, int) and isinstance(k, int))
        or rows > _MOST_ROWS
    ):
        return (Array((dims.unknown_size(),), dtypes.INT32),) * 2
    upper = op.name == "triu_indices"
    lower = sum(min(max(row + k + 1 - upper, 0), columns) for row in range(rows))
    return (Array((rows * columns - lower if upper else lower,), dtypes.INT32),) * 2
