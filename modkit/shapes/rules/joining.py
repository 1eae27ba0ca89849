"""Functions that join, split, repeat and pad arrays."""

from __future__ import annotations

from itertools import pairwise

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Shape
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.indexing import slice_length
from modkit.shapes.rules.layout import flattened, inserted
from modkit.shapes.rules.op import GiveUp, Op, count, integer, promoted, sequence, sizes
from modkit.shapes.rules.suspects import combined, derived
from modkit.shapes.rules.table import Rule, rule

_MOST_PARTS = 4096


def _rows(op: Op, arrays: Value) -> list[Array]:
    """The arrays to join: the items of a sequence, or the rows of one array."""
    if not isinstance(arrays, Array):
        return op.arrays(arrays)
    return list(unstack(op, arrays))


@rule(jnp="concatenate concat")
def concatenate(op: Op, arrays: Value, axis: Value = 0, dtype: Value = None) -> Array:
    parts = _rows(op, arrays)
    if axis is None:
        parts, axis = [flattened(part) for part in parts], 0
    return _concatenated(op, parts, axis).replace(dtype=op.dtype(dtype, promoted(parts)))


def _concatenated(op: Op, parts: list[Array], axis: Value) -> Array:
    ranks = {part.rank for part in parts} - {None}
    op.require(len(ranks) < 2, "arrays of one rank")
    for rank in ranks:
        parts = [part.replace(op.ranked(part, rank or 0)) for part in parts]
    if not parts:
        raise GiveUp
    need = f"equal sizes outside axis {axis}"
    before, total, after = op.axis(parts[0], axis)
    for part in parts[1:]:
        front, size, back = op.axis(part, axis)
        before, after = op.same_shape(before, front, need), op.same_shape(after, back, need)
        total = total + size
    return combined(parts, (*before, total, *after), promoted(parts))


@rule(lax="concatenate")
def lax_concatenate(op: Op, operands: Value, dimension: Value) -> Array:
    parts = op.arrays(operands)
    if len(parts) == 1:
        return parts[0]
    op.require(integer(dimension) >= 0, "a dimension of 0 or more", dimension)
    op.same_dtype(*parts)
    return _concatenated(op, parts, dimension)


@rule(jnp="append")
def append(op: Op, arr: Value, values: Value, axis: Value = None) -> Array:
    return concatenate(op, [arr, values], axis)


@rule(jnp="stack")
def stack(op: Op, arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    parts = _rows(op, arrays)
    if not parts:
        raise GiveUp
    shape = parts[0].shape
    for part in parts[1:]:
        shape = op.same_shape(shape, part.shape)
    shape = inserted(op, Array(shape), axis, len(parts))
    return derived(parts[0], shape, op.dtype(dtype, promoted(parts)))


def _stacker(axis: int, *forms: tuple[int | None, ...]) -> Rule:
    """The rule for ``hstack`` or its like, which joins along ``axis``.

    An array of rank ``r`` is first reshaped to ``forms[r]``, where None stands for its own sizes.
    """

    def raised(array: Array) -> Array:
        shape = sizes(array.shape)
        form = forms[len(shape)] if len(shape) < len(forms) else (None,)
        return array.replace(size for n in form for size in (shape if n is None else (n,)))

    def stacker(op: Op, tup: Value) -> Array:
        parts = [raised(part) for part in op.arrays(tup)]
        return _concatenated(op, parts, 0 if parts[0].rank == 1 else axis)

    return stacker


rule(jnp="hstack")(_stacker(1, (1,)))
rule(jnp="vstack")(_stacker(0, (1, 1), (1, None)))
rule(jnp="column_stack")(_stacker(1, (1, 1), (None, 1)))
rule(jnp="dstack")(_stacker(2, (1, 1, 1), (1, None, 1), (None, 1)))


@rule(jnp="unstack")
def unstack(op: Op, x: Value, *, axis: Value = 0) -> tuple[Array, ...]:
    array = op.array(x)
    before, size, after = op.axis(array, axis)
    return (derived(array, before + after),) * _few(size)


def _few(number: Value) -> int:
    if integer(number) > _MOST_PARTS:
        raise GiveUp
    return integer(number)


def _pieces(array: Array, before: Shape, lengths: list[Dim], after: Shape) -> list[Array]:
    return [derived(array, (*before, n, *after), heads=array.heads) for n in lengths]


@rule(jnp="split")
def split(op: Op, ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    return _split(op, ary, indices_or_sections, axis, even=True)


@rule(jnp="array_split")
def array_split(op: Op, ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    return _split(op, ary, indices_or_sections, axis, even=False)


def _split(op: Op, ary: Value, where: Value, axis: Value, even: bool) -> list[Array]:
    array = op.array(ary)
    before, size, after = op.axis(array, axis)
    if isinstance(where, Array) and where.rank == 1:
        lengths: list[Dim] = [dims.unknown_size() for _ in range(_few(where.shape[0]) + 1)]
    elif isinstance(where, tuple | list):
        cuts = [None, *sequence(where), None]
        lengths = [slice_length(op, slice(*ends), size) for ends in pairwise(cuts)]
    else:
        parts = _few(where)
        op.require(parts > 0, "at least one section", parts)
        if even:
            op.require(dims.equal(size % parts, 0), f"a size that {parts} divides", size)
        lengths = [(size if even else size + parts - 1 - i) // parts for i in range(parts)]
    return _pieces(array, before, lengths, after)


def _splitter(axis: int) -> Rule:
    def splitter(op: Op, ary: Value, indices_or_sections: Value) -> Value:
        flat = axis == 1 and len(sizes(op.array(ary).shape)) == 1
        op.operands.clear()
        return split(op, ary, indices_or_sections, 0 if flat else axis)

    return splitter


for _axis, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    rule(jnp=_name)(_splitter(_axis))


@rule(lax="split")
def lax_split(op: Op, operand: Value, sizes: Value, axis: Value = 0) -> Value:
    array, lengths = op.array(operand), [op.size(size) for size in sequence(sizes)]
    before, size, after = op.axis(array, axis)
    op.same(sum(lengths), size, "sizes that add up to the axis")
    return _pieces(array, before, lengths, after)


@rule(jnp="tile")
def tile(op: Op, A: Value, reps: Value) -> Array:
    array, times = op.array(A), sizes(op.new_shape(reps))
    if array.rank is not None:
        array = array.replace((1,) * (len(times) - array.rank) + array.shape)
    before, last = op.last(array, len(times))
    return derived(array, (*before, *(m * n for m, n in zip(last, times, strict=True))))


@rule(jnp="repeat", array="repeat")
def repeat(
    op: Op, a: Value, repeats: Value, axis: Value = None, *, total_repeat_length: Value = None
) -> Array:
    array = op.array(a)
    if axis is None or array.rank == 0:
        array, axis = flattened(array), 0
    before, size, after = op.axis(array, axis)
    if total_repeat_length is not None:
        length = op.size(total_repeat_length)
    elif isinstance(repeats, Dim):
        length = size * count(op.new_shape(repeats))
    else:
        length = dims.unknown_size()
    return derived(array, (*before, length, *after), heads=array.heads)


@rule(jnp="pad")
def pad(op: Op, array: Value, pad_width: Value, mode: Value = "constant", **named: Value) -> Array:
    source = op.array(array)
    if isinstance(pad_width, Dim):
        pad_width = [pad_width]
    rows = list(sequence(pad_width))
    if all(isinstance(row, Dim) for row in rows):
        rows = [rows]
    pairs = [[op.size(width) for width in sequence(row)] for row in rows]
    if source.rank == 0:
        return source
    op.require({len(pair) for pair in pairs} in ({1}, {2}), "widths in pairs", pad_width)
    if len(pairs) == 1:
        pairs *= len(sizes(source.shape))
    if source.rank is not None:
        op.require(
            len(pairs) == source.rank, "a pair of widths for each axis", f"{len(pairs)} pairs"
        )
    shape = []
    for size, pair in zip(op.ranked(source, len(pairs)), pairs, strict=True):
        for width in pair:
            op.require(dims.less_equal(0, width), "widths of 0 or more", width)
        shape.append(size + pair[0] + pair[-1])
    return derived(source, shape, heads=source.heads)


@rule(lax="pad")
def lax_pad(op: Op, operand: Value, padding_value: Value, padding_config: Value) -> Array:
    array, fill = op.array(operand), op.array(padding_value)
    op.ranked(fill, 0)
    config = [[op.size(width) for width in sequence(row)] for row in sequence(padding_config)]
    op.require(all(len(row) == 3 for row in config), "(low, high, interior) for each axis")
    shape = []
    for size, (low, high, gap) in zip(op.ranked(array, len(config)), config, strict=True):
        shape.append(low + high + size + dims.maximum(size - 1, 0) * gap)
        op.require(dims.less_equal(0, shape[-1]), "padding that leaves a size of 0 or more")
    return derived(array, shape, op.same_dtype(array, fill))
