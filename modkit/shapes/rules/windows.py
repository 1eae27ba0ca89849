"""Convolutions, pooling windows and image resizing."""

from __future__ import annotations

from collections.abc import Sequence

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.op import GiveUp, Op, flag, integers, promoted, sequence, sizes
from modkit.shapes.rules.suspects import derived
from modkit.shapes.rules.table import rule

_Sizes = Sequence[Dim]


def _each(op: Op, value: Value, rank: int, what: str) -> list[Dim]:
    """An argument with one integer for each of ``rank`` axes; None means ones."""
    values = [op.size(item) for item in ([1] * rank if value is None else sequence(value))]
    op.require(len(values) == rank, f"{what} for {rank} axes", value)
    return values


def _dilated(size: Dim, dilation: Dim) -> Dim:
    return size if dilation == 1 else dims.maximum((size - 1) * dilation + 1, 0)


def _slide(op: Op, extent: _Sizes, window: _Sizes, strides: _Sizes, padding: Value) -> list[Dim]:
    """The number of places that a window takes along each axis."""
    for stride in strides:
        op.require(dims.less(0, stride), "positive strides", stride)
    if isinstance(padding, str) and padding.upper() in ("SAME", "SAME_LOWER"):
        return [dims.ceil_divide(n, s) for n, s in zip(extent, strides, strict=True)]
    if isinstance(padding, str) and padding.upper() == "VALID":
        padding = [(0, 0)] * len(extent)
    op.require(len(sequence(padding)) == len(extent), f"padding for {len(extent)} axes", padding)
    added = [sum(_each(op, pair, 2, "padding")) for pair in sequence(padding)]
    axes = zip(extent, added, window, strides, strict=True)
    return [dims.maximum((n + p - k) // s + 1, 0) for n, p, k, s in axes]


def _layouts(op: Op, numbers: Value, rank: int | None) -> list[list[int]]:
    """The axis order of the input, the kernel and the output, from ``dimension_numbers``.

    Each lists the positions of its batch and channel axes (out and in for a kernel), then space.
    """
    if numbers is None:
        if rank is None:
            raise GiveUp
        return [list(range(rank))] * 3
    if all(type(spec) is tuple for spec in sequence(numbers)):  # a ConvDimensionNumbers
        return [list(integers(spec)) for spec in sequence(numbers)]
    specs = [spec for spec in sequence(numbers) if isinstance(spec, str)]
    if len(specs) != 3 or len(sequence(numbers)) != 3:
        raise GiveUp
    space = [letter for letter in specs[1] if letter not in "OI"]
    orders = [[*roles, *space] for roles in ("NC", "OI", "NC")]
    if any(sorted(order) != sorted(spec) for order, spec in zip(orders, specs, strict=True)):
        raise GiveUp
    return [[spec.index(c) for c in order] for order, spec in zip(orders, specs, strict=True)]


def _operands(
    op: Op, left: Array, right: Array, numbers: Value
) -> tuple[list[Dim], list[Dim], list[int]]:
    """The input as (batch, in, ...), the kernel as (out, in, ...), and the result's order."""
    layouts = _layouts(op, numbers, right.rank or left.rank)
    op.require(len(layouts[0]) >= 2, "a rank of 2 or more")
    x, w = op.ranked(left, len(layouts[0])), op.ranked(right, len(layouts[0]))
    return [x[i] for i in layouts[0]], [w[i] for i in layouts[1]], layouts[2]


def _placed(shape: _Sizes, layout: list[int]) -> list[Dim]:
    return [shape[layout.index(i)] for i in range(len(layout))]


@rule(lax="conv_general_dilated")
def convolution(
    op: Op,
    lhs: Value,
    rhs: Value,
    window_strides: Value,
    padding: Value,
    lhs_dilation: Value = None,
    rhs_dilation: Value = None,
    dimension_numbers: Value = None,
    feature_group_count: Value = 1,
    *,
    precision: Value = None,
    preferred_element_type: Value = None,
    out_sharding: Value = None,
) -> Array:
    left, right, groups = op.array(lhs), op.array(rhs), op.size(feature_group_count)
    op.require(dims.less(0, groups), "at least one group", groups)
    x, w, layout = _operands(op, left, right, dimension_numbers)
    op.same(x[1], w[1] * groups, "as many input channels as the kernel takes")
    op.require(dims.equal(w[0] % groups, 0), f"output channels that {groups} groups divide", w[0])
    rank = len(x) - 2
    extent = list(map(_dilated, x[2:], _each(op, lhs_dilation, rank, "dilation")))
    window = list(map(_dilated, w[2:], _each(op, rhs_dilation, rank, "dilation")))
    space = _slide(op, extent, window, _each(op, window_strides, rank, "strides"), padding)
    dtype = op.dtype(preferred_element_type, op.same_dtype(left, right))
    return Array(_placed([x[0], w[0], *space], layout), dtype)


@rule(lax="conv")
def plain_convolution(
    op: Op, lhs: Value, rhs: Value, window_strides: Value, padding: Value
) -> Array:
    return convolution(op, lhs, rhs, window_strides, padding)


@rule(lax="conv_transpose")
def transposed_convolution(
    op: Op,
    lhs: Value,
    rhs: Value,
    strides: Value,
    padding: Value,
    *,
    rhs_dilation: Value = None,
    dimension_numbers: Value = None,
    transpose_kernel: Value = False,
    precision: Value = None,
    preferred_element_type: Value = None,
) -> Array:
    left, right = op.array(lhs), op.array(rhs)
    rank = len(sequence(strides))
    if dimension_numbers is None:
        letters = "HWD"[:rank]
        dimension_numbers = (f"N{letters}C", f"{letters}IO", f"N{letters}C")
    x, w, layout = _operands(op, left, right, dimension_numbers)
    w[:2] = w[1::-1] if flag(transpose_kernel) else w[:2]
    w[2:] = map(_dilated, w[2:], _each(op, rhs_dilation, len(x) - 2, "dilation"))
    op.same(x[1], w[1], "as many input channels as the kernel takes")
    steps = _each(op, strides, len(x) - 2, "strides")
    if padding in ("SAME", "VALID"):
        space = [
            n * s + (0 if padding == "SAME" else dims.maximum(k - s, 0))
            for n, k, s in zip(x[2:], w[2:], steps, strict=True)
        ]
    else:
        space = _slide(op, list(map(_dilated, x[2:], steps)), w[2:], [1] * rank, sequence(padding))
    dtype = op.dtype(preferred_element_type, op.same_dtype(left, right))
    return Array(_placed([x[0], w[0], *space], layout), dtype)


@rule(lax="reduce_window")
def reduce_window(
    op: Op,
    operand: Value,
    init_value: Value,
    computation: Value,
    window_dimensions: Value,
    window_strides: Value = None,
    padding: Value = "VALID",
    base_dilation: Value = None,
    window_dilation: Value = None,
) -> Value:
    if isinstance(operand, tuple | list | dict):
        raise GiveUp
    array, rank = op.array(operand), len(sequence(window_dimensions))
    extent = map(_dilated, op.ranked(array, rank), _each(op, base_dilation, rank, "dilation"))
    window = map(
        _dilated,
        _each(op, window_dimensions, rank, "a window"),
        _each(op, window_dilation, rank, "dilation"),
    )
    strides = _each(op, window_strides, rank, "strides")
    return derived(array, _slide(op, list(extent), list(window), strides, padding))


@rule(jnp="convolve correlate")
def convolve(op: Op, a: Value, v: Value, mode: Value = None, **options: Value) -> Array:
    arrays = [op.array(a), op.array(v)]
    (m,), (n,) = (op.ranked(array, 1) for array in arrays)
    longer, shorter = dims.maximum(m, n), dims.minimum(m, n)
    mode = mode or ("full" if op.name == "convolve" else "valid")
    lengths = {"full": m + n - 1, "same": longer, "valid": longer - shorter + 1}
    if not isinstance(mode, str) or mode not in lengths:
        raise GiveUp
    return Array((lengths[mode],), dtypes.inexact(promoted(arrays)))


@rule(image="resize")
def resize(
    op: Op, image: Value, shape: Value, method: Value, *options: Value, **named: Value
) -> Array:
    array, target = op.array(image), op.new_shape(shape)
    if array.rank is not None and Array(target).rank is not None:
        op.require(array.rank == len(target), f"an image of the rank of {target}")
    if not isinstance(method, str):
        return derived(array, target, array.dtype if array.dtype.kind == "f" else dtypes.ANY)
    return derived(
        array, target, array.dtype if method == "nearest" else dtypes.inexact(array.dtype)
    )


@rule(image="scale_and_translate")
def scale_and_translate(
    op: Op, image: Value, shape: Value, spatial_dims: Value, *options: Value, **named: Value
) -> Array:
    array, target = op.array(image), sizes(op.new_shape(shape))
    source = array.replace(op.ranked(array, len(target)))
    scaled = op.axes(source, spatial_dims)[1]
    shape = (target[i] if i in scaled else size for i, size in enumerate(source.shape))
    return derived(array, shape, dtypes.inexact(array.dtype))
