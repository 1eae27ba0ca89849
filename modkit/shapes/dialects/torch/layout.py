"""Tensor functions that rearrange, join, split and index."""

from __future__ import annotations

from typing import Any

from modkit.shapes.dialects.torch.tensors import (
    INT64,
    TORCH,
    of_kinds,
    promote,
    tensor_rule,
)
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic, show, variadic_at
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import Many
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import sequences
from modkit.shapes.rules import creation, indexing, joining, layout
from modkit.shapes.rules.elementwise import same
from modkit.shapes.rules.op import GiveUp, Op, count, flag, integer, sequence, sizes, tail
from modkit.shapes.rules.suspects import derived
from modkit.shapes.rules.table import RULES, rule
from modkit.shapes.state.joins import is_vague


def sizes_given(args: tuple[Value, ...], named: dict[str, Value]) -> Value:
    """Sizes that are passed one by one, as one sequence, or by keyword."""
    args = args or tuple(named[key] for key in ("size", "shape", "axis") if key in named)
    whole = len(args) == 1 and not isinstance(args[0], Dim | Variadic | Array | float)
    given = args[0] if whole else args
    return tuple(map(_as_size, given)) if isinstance(given, tuple | list | range) else given


def _as_size(value: Value) -> Value:
    """PyTorch takes a tensor of one element, of any rank, for an integer."""
    return dims.unknown_int() if isinstance(value, Array) else value


@tensor_rule("size")
def _size(op: Op, x: Value, axis: Value = None) -> Value:
    shape, m = op.array(x).shape, _machine(op)
    if type(axis) is int and variadic_at(shape) is None:
        op.require(-len(shape) <= axis < len(shape), f"an array with an axis {axis}")
    return shape if axis is None else sequences.index(m, shape, axis)


def _machine(op: Op) -> Any:
    return op.context


@tensor_rule("dim ndimension")
def _rank(op: Op, x: Value) -> Value:
    return sequences.length(_machine(op), op.array(x).shape)


@tensor_rule("numel nelement")
def _count(op: Op, x: Value) -> Value:
    return count(op.array(x).shape)


@tensor_rule("view reshape")
def _reshape(op: Op, x: Value, *args: Value, **named: Value) -> Array:
    if op.requested or (args and isinstance(args[0], DType)):
        raise GiveUp
    shape = sizes_given(args, named)
    result = layout.reshape(op, x, shape)
    for size in shape if type(shape) is tuple else ():
        op.require(type(size) is not int or size >= -1, "sizes of -1 or more", size)
    return result.replace(dtype=dtypes.ANY) if shape is UNKNOWN and op.name == "view" else result


@tensor_rule("view_as reshape_as")
def _reshape_as(op: Op, x: Value, other: Value) -> Array:
    return layout.reshape(op, x, op.array(other).shape)


@tensor_rule("resize resize_as set")
def _resize(op: Op, x: Value, *args: Value) -> Array:
    raise GiveUp


@tensor_rule("flatten ravel")
def _flatten(op: Op, x: Value, start_dim: Value = 0, end_dim: Value = -1) -> Array:
    array = op.array(x)
    first, last = integer(start_dim), integer(end_dim)
    if array.rank == 0:
        return array.replace((1,))
    if array.rank is None and first >= 0 > last:
        shape = op.exposed(array, first, -last - 1)
    else:
        shape = array.shape if array.rank else op.axes(array, sorted({first, last}))[0]
    for axis in (first, last) if array.rank else ():
        op.axes(array, axis)
    start, stop = first % len(shape), last % len(shape) + 1
    op.require(start < stop, "a start_dim that is not after its end_dim", f"{first} and {last}")
    merged = (*shape[:start], count(shape[start:stop]), *shape[stop:])
    op.operands.clear()
    return layout.reshape(op, array, merged) if array.rank else derived(array, merged)


@tensor_rule("unflatten")
def _unflatten(op: Op, x: Value, axis: Value, sizes: Value) -> Array:
    array = op.array(x)
    before, size, after = op.axis(array, axis)
    parts = layout.reshape(Op(op.context, op.name, TORCH), Array((size,)), sizes).shape
    return derived(array, layout.joined(before, parts, after))


@tensor_rule("permute")
def _permute(op: Op, x: Value, *args: Value, **named: Value) -> Array:
    return layout.transpose(op, x, sizes_given(args, named))


@tensor_rule("transpose swapaxes swapdims")
def _transpose(op: Op, x: Value, dim0: Value, dim1: Value) -> Array:
    return layout.swap_axes(op, x, dim0, dim1)


@tensor_rule("t T H")
def _reversed(op: Op, x: Value) -> Array:
    if op.name in ("t", "t_") and isinstance(x, Array) and x.rank:
        op.require(x.rank <= 2, "an array of rank 2 or less", show(x.shape))
    return layout.transpose(op, x)


@tensor_rule("squeeze")
def _squeeze(op: Op, x: Value, axis: Value = None, *more: Value) -> Array:
    if axis is None:
        return layout.squeeze(op, x)
    array = op.array(x)
    shape, positions = op.axes(array, (axis, *more) if more else axis)
    if any(dims.equal(size, 1) is None for size in sizes(tuple(shape[i] for i in positions))):
        raise GiveUp
    return derived(array, (n for i, n in enumerate(shape) if n != 1 or i not in positions))


@tensor_rule("expand broadcast_to")
def _expand(op: Op, x: Value, *args: Value, **named: Value) -> Array:
    array, given = op.array(x), op.shape(sizes_given(args, named))
    old, ends = tail(array.shape)[::-1], tail(given)[::-1]
    if variadic_at(given) is None:
        op.require(len(old) <= len(given), f"at least {len(old)} sizes", show(given))
    target: list[Dim | Variadic] = []
    for i, size in enumerate(given[::-1]):
        if isinstance(size, Variadic) or dims.less_equal(0, size):
            target.insert(0, size)
        elif size == -1 and i < min(len(old), len(ends)):
            target.insert(0, old[i])
        else:
            new = size == -1 and array.rank is not None and i < len(ends)
            op.require(not new, "a size, and not -1, for a new axis", show(given))
            kept = i < min(len(old), len(ends)) and dims.equal(old[i], 1) is False
            target.insert(0, old[i] if kept else dims.unknown_size())
    op.broadcast_to(array.shape, tuple(target))
    return derived(array, target)


@tensor_rule("expand_as")
def _expand_as(op: Op, x: Value, other: Value) -> Array:
    return layout.broadcast_to(op, x, other.shape if isinstance(other, Array) else UNKNOWN)


@tensor_rule("repeat tile")
def _repeat(op: Op, x: Value, *args: Value, **named: Value) -> Array:
    result = joining.tile(op, x, times := sizes_given(args, named))
    if op.name == "repeat" and result.rank:
        op.require(result.rank == len(sequence(times)), "a count for each axis", times)
    return result


@tensor_rule("repeat_interleave")
def _repeat_each(op: Op, x: Value, repeats: Value, axis: Value = None, **named: Value) -> Array:
    return joining.repeat(op, x, repeats, axis)


@tensor_rule("cat concat concatenate")
def _cat(op: Op, tensors: Value, axis: Value = 0) -> Array:
    op.require(not isinstance(tensors, Array), "a list or a tuple of arrays", "an array")
    parts = op.arrays(tensors)
    dtype = promote([part.replace((1,)) for part in parts])
    if any(part.rank != 1 for part in parts):  # An empty vector joins anything.
        parts = [x for x in parts if x.rank != 1 or not (x.shape == (0,) or is_vague(x.shape[0]))]
    op.require(all(part.rank != 0 for part in parts), "arrays of rank 1 or more")
    op.operands.clear()
    return joining.concatenate(op, parts, axis).replace(dtype=dtype)


for _name in ("dstack", "column_stack"):
    rule(torch=_name)(RULES[f"jax.numpy.{_name}"])


@tensor_rule("stack")
def _stack(op: Op, tensors: Value, axis: Value = 0) -> Array:
    op.require(not isinstance(tensors, Array), "a list or a tuple of arrays", "an array")
    result = joining.stack(op, tensors, axis)
    return result.replace(dtype=promote([part.replace((1,)) for part in op.operands]))


@tensor_rule("hstack vstack")
def _stack_along(op: Op, tensors: Value) -> Array:
    least = 1 if op.name == "hstack" else 2
    parts = [x.replace((1,) * (least - len(sizes(x.shape))) + x.shape) for x in op.arrays(tensors)]
    return _cat(op, parts, int(least == 1 and parts[0].rank != 1))


@tensor_rule("rot90")
def _rotate(op: Op, x: Value, k: Value = 1, axis: Value = (0, 1)) -> Array:
    op.axes(array := op.array(x), axis)
    return _transpose(op, array, *sequence(axis)) if integer(k) % 2 else array


def _pieces(op: Op, array: Array, axis: Value, step: Dim, number: Dim | None = None) -> Value:
    """Pieces of ``step`` along an axis. The last has what is left."""
    before, size, after = op.axis(array, axis)
    op.require(step != 0 or size == 0, "pieces of size 1 or more")
    exact = dims.divide_exactly(size, step)
    if exact is not None or (type(size) is int and type(step) is int):
        number = exact or (dims.ceil_divide(size, step) if size else number or 1)
    if type(number) is not int or number > sequences.LONGEST:
        length = step if exact is not None else dims.unknown_size()
        return (Many(derived(array, (*before, length, *after)).replace(library=TORCH)),)
    lengths = [step] * (number - 1) + [size - step * (number - 1)]
    return tuple(derived(array, (*before, n, *after), heads=array.heads) for n in lengths)


@tensor_rule("chunk")
def _chunk(op: Op, x: Value, chunks: Value, axis: Value = 0) -> Value:
    array, number = op.array(x), op.size(_as_size(chunks))
    op.require(dims.less(0, number), "at least one chunk", number)
    size = op.axis(array, axis)[1]
    step = dims.divide_exactly(size, number) or dims.ceil_divide(size, number)
    return _pieces(op, array, axis, step, number)


@tensor_rule("split split_with_sizes")
def _split(op: Op, x: Value, split_size: Value = UNKNOWN, axis: Value = 0, **named: Value) -> Value:
    split_size = named.get("split_size_or_sections", split_size)
    if isinstance(split_size, tuple | list) and variadic_at(tuple(split_size)) is None:
        return tuple(sequence(joining.lax_split(op, x, [_as_size(n) for n in split_size], axis)))
    step = split_size if isinstance(split_size, Dim) else dims.unknown_size()
    return _pieces(op, op.array(x), axis, step)


@tensor_rule("tensor_split")
def _tensor_split(op: Op, x: Value, sections: Value, axis: Value = 0) -> Value:
    return tuple(sequence(joining.array_split(op, x, sections, axis)))


@tensor_rule("unbind")
def _unbind(op: Op, x: Value, axis: Value = 0) -> Value:
    item = _select(op, x, axis, dims.unknown_size()).replace(library=TORCH)
    size = op.axis(op.array(x), axis)[1]
    return (item,) * size if type(size) is int and size <= sequences.LONGEST else (Many(item),)


@tensor_rule("select")
def _select(op: Op, x: Value, axis: Value, index: Value) -> Array:
    array = op.array(x)
    before, size, after = op.axis(array, axis)
    if type(index) is int:
        op.require(dims.less(max(index, ~index), size), f"a size above {max(index, ~index)}", size)
    return derived(array, before + after)


@tensor_rule("narrow")
def _narrow(op: Op, x: Value, axis: Value, start: Value, length: Value) -> Array:
    array, first, taken = op.array(x), op.size(_as_size(start)), op.size(_as_size(length))
    before, size, after = op.axis(array, axis)
    end = first + taken + (size if dims.less(first, 0) else 0)
    op.require(dims.less_equal(end, size), f"a size of {end} or more", size)
    return derived(array, (*before, taken, *after))


@tensor_rule("unfold")
def _unfold(op: Op, x: Value, dimension: Value, size: Value, step: Value) -> Array:
    array, width = op.array(x), op.size(size)
    before, length, after = op.axis(array, dimension)
    op.require(dims.less_equal(width, length), f"a size of {width} or more", length)
    return derived(array, (*before, (length - width) // op.size(step) + 1, *after, width))


@tensor_rule("roll")
def _roll(op: Op, x: Value, shifts: Value, axis: Value = None) -> Array:
    array = op.array(x)
    for one in (axis if isinstance(axis, tuple | list) else [axis]) if array.rank else ():
        op.axes(array, one if type(one) is int else ())
    return array


@tensor_rule("tril triu")
def _triangle(op: Op, x: Value, diagonal: Value = 0) -> Array:
    op.last(array := op.array(x), 2)
    return array


@tensor_rule("diagonal")
def _diagonal(op: Op, x: Value, offset: Value = 0, dim1: Value = 0, dim2: Value = 1) -> Array:
    return creation.diagonal(op, x, offset, dim1, dim2)


@tensor_rule("diag_embed", same)
def _diagonal_matrices(op: Op, x: Value) -> Array:
    front, last = op.last(op.array(x), 1)
    return Array(front + last + last)


def _within(op: Op, array: Array, index: Array, axis: Value) -> Shape:
    """The shape of ``index``, which outside ``axis`` must be no larger than the array."""
    of_kinds(op, index, "ui", "an integer index")
    if array.rank and index.rank and 0 not in index.shape:
        op.require(array.rank == index.rank, "an index of the array's rank")
        (at,) = op.axes(array, axis)[1]
        for i, (size, taken) in enumerate(zip(sizes(array.shape), sizes(index.shape), strict=True)):
            op.require(i == at or dims.less_equal(taken, size), f"an index no larger on axis {i}")
    return index.shape


@tensor_rule("gather", same)
def _gather(op: Op, x: Value, axis: Value, index: Value, **named: Value) -> Array:
    array, picks = op.array(x), op.array(index)
    return Array(_within(op, array, picks, axis), array.dtype)


@tensor_rule("scatter scatter_add scatter_reduce")
def _scatter(op: Op, x: Value, axis: Value, index: Value, *rest: Value, **named: Value) -> Array:
    _within(op, array := op.array(x), op.array(index), axis)
    return array


@tensor_rule("index_select")
def _index_select(op: Op, x: Value, axis: Value, index: Value) -> Array:
    array, picks = op.array(x), op.array(index)
    op.require(picks.rank in (None, 0, 1), "an index of rank 1")
    before, _, after = op.axis(array, axis)
    return derived(array, (*before, count(picks.shape), *after))


@tensor_rule("masked_select", same)
def _masked_select(op: Op, x: Value, mask: Value) -> Array:
    op.broadcast(op.array(x).shape, op.array(mask).shape)
    return Array((dims.unknown_size(),))


@tensor_rule("nonzero argwhere")
def _nonzero(op: Op, x: Value, *, as_tuple: Value = False) -> Value:
    rank, found = len(sizes(op.array(x).shape)), dims.unknown_size()
    return (
        (Array((found,), INT64),) * max(rank, 1) if flag(as_tuple) else Array((found, rank), INT64)
    )


@tensor_rule("meshgrid")
def _mesh_grid(op: Op, *tensors: Value, indexing: Value = "ij") -> Value:
    listed = len(tensors) == 1 and not isinstance(tensors[0], Array)
    given = op.arrays(tensors[0] if listed else tensors)
    op.require(all(x.rank in (None, 0, 1) for x in given), "arrays of rank 1")
    return tuple(sequence(creation.mesh_grid(op, *given, indexing=indexing or "ij")))


@tensor_rule("__getitem__")
def _subscript(op: Op, x: Value, key: Value) -> Array:
    if type(key) is list and any(not isinstance(item, Dim | Variadic) for item in key):
        if any(item is UNKNOWN for item in key):
            raise GiveUp
        key = tuple(key)  # PyTorch reads a list of indices as a tuple of them.
    items = [_index_item(op, item) for item in (key if isinstance(key, tuple) else (key,))]
    if any(isinstance(item, Array | list | tuple) for item in items):
        # Unlike in NumPy, an integer drops its dim before the tensors among the indices act.
        spans = [len(i.shape) if type(i) is Array and i.dtype is dtypes.BOOL else 1 for i in items]
        first = [
            item if isinstance(item, Dim) or item is ... else slice(None)
            for item, span in zip(items, spans, strict=True)
            for _ in range(span * (item is not None))
        ]
        x = indexing.subscript(op, x, tuple(first))
        items = [item for item in items if not isinstance(item, Dim)]
        op.operands.clear()
    return indexing.subscript(op, x, tuple(items))


def _index_item(op: Op, item: Value) -> Value:
    if isinstance(item, slice):
        op.require(type(item.step) is not int or item.step > 0, "a positive step", item.step)
        return slice(*map(_as_size, (item.start, item.stop, item.step)))
    if isinstance(item, bool) or (isinstance(item, Array) and item.dtype.kind in "u?"):
        raise GiveUp  # A tensor of bytes is a mask.
    if not isinstance(item, Array):
        return item
    if item.dtype is dtypes.BOOL and item.rank is None:
        raise GiveUp
    of_kinds(op, item, "bi", "an integer or a boolean index")
    return dims.unknown_int() if item.rank == 0 and item.dtype.kind == "i" else item


tensor_rule("unsqueeze")(layout.expand_dims)
tensor_rule("movedim moveaxis")(layout.move_axis)
tensor_rule("mT mH adjoint")(layout.matrix_transpose)
tensor_rule("broadcast_tensors")(layout.broadcast_arrays)
tensor_rule("diag")(creation.diag)
