"""Functions that work along axes: sums, statistics, running totals, sorting and softmax."""

from __future__ import annotations

from collections.abc import Sequence

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dtypes import INT32, DType, inexact, numeric, real
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.elementwise import INEXACT, NUMBER, REAL, Policy, boolean, same
from modkit.shapes.rules.layout import flattened, inserted
from modkit.shapes.rules.op import GiveUp, Op, flag, integer
from modkit.shapes.rules.suspects import derived, softmax_meaning
from modkit.shapes.rules.table import Rule, rule


def reduced(op: Op, array: Array, axis: Value, keepdims: Value, dtype: DType) -> Array:
    """What is left when some axes, or with None all, are reduced."""
    keep = flag(keepdims)
    if axis is None:
        ones = [Variadic() if isinstance(size, Variadic) else 1 for size in array.shape]
        return Array(ones if keep else (), dtype, deliberate=keep)
    shape, positions = op.axes(array, axis)
    left = [1 if i in positions else n for i, n in enumerate(shape) if keep or i not in positions]
    return derived(array, left, dtype)


def _summed(dtype: DType) -> DType:
    widened = {"b": INT32, "u": dtypes.UINT32, "i": INT32}
    return widened.get(dtype.kind, dtype) if dtype.bits else dtype


def _spread(dtype: DType) -> DType:
    return real(inexact(dtype))


def _reduction(policy: Policy, kinds: str, *positional: str) -> Rule:
    """The rule for a reduction. ``positional`` names its parameters after ``axis``, in order."""

    def reduction(op: Op, a: Value, axis: Value = None, *rest: Value, **named: Value) -> Array:
        options = dict(zip(positional, rest, strict=False), **named)
        if options.keys() - {*positional, "keepdims", "initial", "where", "correction"}:
            raise GiveUp
        array = op.array(a, kinds)
        if options.get("where") is not None:
            op.broadcast(array.shape, op.array(options["where"]).shape)
        dtype = op.dtype(options.get("dtype"), policy(array.dtype).strong)
        return reduced(op, array, axis, options.get("keepdims"), dtype)

    return reduction


_TYPED, _UNTYPED = ("dtype", "out", "keepdims"), ("out", "keepdims")
rule(jnp="sum prod nansum nanprod", array="sum prod")(_reduction(_summed, "", *_TYPED))
rule(jnp="mean nanmean", array="mean")(_reduction(inexact, "", *_TYPED))
rule(jnp="std var nanstd nanvar", array="std var")(
    _reduction(_spread, "", "dtype", "out", "ddof", "keepdims")
)
rule(jnp="max min amax amin nanmax nanmin", array="max min")(_reduction(same, "", *_UNTYPED))
rule(jnp="ptp", array="ptp")(_reduction(same, NUMBER, *_UNTYPED))
rule(jnp="all any", array="all any")(_reduction(boolean, "", *_UNTYPED))
rule(jnp="count_nonzero")(_reduction(lambda dtype: INT32, "", "keepdims"))
rule(jnp="argmax argmin nanargmax nanargmin", array="argmax argmin")(
    _reduction(lambda dtype: INT32, "", *_UNTYPED)
)
rule(jnp="median nanmedian")(_reduction(inexact, REAL, "out", "overwrite_input", "keepdims"))


@rule(nn="logsumexp", special="logsumexp")
def log_sum_exp(
    op: Op, a: Value, axis: Value = None, *, keepdims: Value = False, where: Value = None
) -> Array:
    array = op.array(a)
    return reduced(op, array, axis, keepdims, inexact(array.dtype).strong)


@rule(jnp="average")
def average(
    op: Op, a: Value, axis: Value = None, weights: Value = None, *, keepdims: Value = False
) -> Array:
    array = op.array(a)
    dtype = array.dtype if weights is None else dtypes.promote(array.dtype, op.array(weights).dtype)
    return reduced(op, array, axis, keepdims, inexact(dtype).strong)


@rule(jnp="quantile percentile nanquantile nanpercentile")
def quantile(op: Op, a: Value, q: Value, axis: Value = None, *, keepdims: Value = False) -> Array:
    array, levels = op.array(a, REAL), op.array(q)
    if levels.rank is None:
        raise GiveUp
    op.require(levels.rank <= 1, "quantiles of rank 0 or 1")
    rest = reduced(op, array, axis, keepdims, array.dtype)
    return Array(levels.shape + rest.shape, dtypes.ANY_FLOAT)


@rule(linalg="norm")
def norm(op: Op, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Array:
    array = op.array(x)
    if isinstance(axis, tuple):
        op.require(len(axis) in (1, 2), "one or two axes", axis)
    return reduced(op, array, axis, keepdims, _spread(array.dtype).strong)


@rule(linalg="vector_norm")
def vector_norm(
    op: Op, x: Value, *, axis: Value = None, keepdims: Value = False, ord: Value = 2
) -> Array:
    array = op.array(x)
    return reduced(op, array, axis, keepdims, _spread(array.dtype).strong)


@rule(linalg="matrix_norm")
def matrix_norm(op: Op, x: Value, *, keepdims: Value = False, ord: Value = None) -> Array:
    return norm(op, x, ord, (-2, -1), keepdims)


@rule(lax="reduce_sum reduce_prod reduce_max reduce_min")
def lax_reduce(op: Op, operand: Value, axes: Value) -> Array:
    array = op.array(operand)
    return reduced(op, array, axes, False, array.dtype)


@rule(lax="argmax argmin")
def lax_argmax(op: Op, operand: Value, axis: Value, index_dtype: Value) -> Array:
    op.require(integer(axis) >= 0, "an axis of 0 or more", axis)
    return reduced(op, op.array(operand), axis, False, op.dtype(index_dtype, INT32))


def _along(op: Op, a: Value, axis: Value, kinds: str = "") -> Array:
    array = op.array(a, kinds)
    if axis is None:
        return flattened(array)
    op.axes(array, axis)
    return array.replace(meaning="")


@rule(jnp="cumsum cumprod nancumsum nancumprod", array="cumsum cumprod")
def running(op: Op, a: Value, axis: Value = None, dtype: Value = None) -> Array:
    array = _along(op, a, axis)
    return array.replace(dtype=op.dtype(dtype, numeric(array.dtype).strong))


@rule(lax="cumsum cumprod cummax cummin cumlogsumexp")
def lax_running(op: Op, operand: Value, axis: Value = 0, reverse: Value = False) -> Array:
    op.require(integer(axis) >= 0, "an axis of 0 or more", axis)
    return _along(op, operand, axis, NUMBER)


@rule(jnp="sort", array="sort")
def sort(op: Op, a: Value, axis: Value = -1, **named: Value) -> Array:
    return _along(op, a, axis)


@rule(jnp="argsort", array="argsort")
def argsort(op: Op, a: Value, axis: Value = -1, **named: Value) -> Array:
    return _along(op, a, axis).replace(dtype=INT32)


@rule(jnp="flip")
def flip(op: Op, m: Value, axis: Value = None) -> Array:
    return op.array(m) if axis is None else _along(op, m, axis)


@rule(jnp="flipud")
def flip_rows(op: Op, m: Value) -> Array:
    return _along(op, m, 0)


@rule(jnp="fliplr")
def flip_columns(op: Op, m: Value) -> Array:
    return _along(op, m, 1)


@rule(lax="rev")
def reverse(op: Op, operand: Value, dimensions: Value) -> Array:
    return _along(op, operand, dimensions)


@rule(jnp="roll")
def roll(op: Op, a: Value, shift: Value, axis: Value = None) -> Array:
    array = op.array(a)
    for one in axis if isinstance(axis, tuple | list) else [axis]:
        _along(op, array, one)
    return array


@rule(jnp="diff")
def difference(op: Op, a: Value, n: Value = 1, axis: Value = -1) -> Array:
    array = op.array(a)
    if integer(n) == 0:
        return array
    before, size, after = op.axis(array, axis)
    return derived(array, (*before, dims.maximum(size - integer(n), 0), *after))


@rule(lax="top_k")
def top_k(op: Op, operand: Value, k: Value, *, axis: Value = -1) -> Sequence[Array]:
    array, taken = op.array(operand, REAL), op.size(k)
    before, size, after = op.axis(array, axis)
    op.require(dims.less_equal(0, taken), "k of 0 or more", taken)
    op.require(dims.less_equal(taken, size), f"at least k = {taken} elements", size)
    values = derived(array, (*before, taken, *after))
    return [values, values.replace(dtype=INT32)]


@rule(nn="softmax log_softmax")
def softmax(op: Op, x: Value, axis: Value = -1, where: Value = None) -> Array:
    array = op.array(x, NUMBER)
    positions = [] if axis is None else op.axes(array, axis)[1]
    meaning = softmax_meaning(array.shape, positions, is_log=op.name == "log_softmax")
    mask = () if where is None else op.array(where).shape
    return array.replace(
        op.broadcast(array.shape, mask), inexact(array.dtype).strong, meaning=meaning
    )


@rule(special="softmax log_softmax")
def softmax_of_all(op: Op, x: Value, *, axis: Value = None) -> Array:
    return softmax(op, x, axis)


@rule(nn="standardize")
def standardize(op: Op, x: Value, axis: Value = -1, *, epsilon: Value = None) -> Array:
    array = _along(op, x, axis, REAL) if axis is not None else op.array(x, REAL)
    return array.replace(dtype=inexact(array.dtype).strong)


@rule(nn="glu")
def gated_linear_unit(op: Op, x: Value, axis: Value = -1) -> Array:
    array = op.array(x, INEXACT)
    before, size, after = op.axis(array, axis)
    op.require(dims.equal(size % 2, 0), "an even size", size)
    return derived(array, (*before, size // 2, *after))


@rule(nn="one_hot")
def one_hot(
    op: Op, x: Value, num_classes: Value, *, dtype: Value = None, axis: Value = -1
) -> Array:
    array, (classes,) = op.converted(x), op.new_shape((num_classes,))
    return Array(inserted(op, array, axis, classes), op.dtype(dtype, dtypes.FLOAT32))


@rule(jnp="bincount")
def bin_count(
    op: Op, x: Value, weights: Value = None, minlength: Value = 0, *, length: Value = None
) -> Array:
    op.ranked(op.array(x, "bui"), 1)
    size = dims.unknown_size() if length is None else op.size(length)
    return Array((size,), INT32 if weights is None else op.array(weights).dtype.strong)


@rule(jax="ops.segment_sum ops.segment_prod ops.segment_max ops.segment_min")
def segments(
    op: Op, data: Value, segment_ids: Value, num_segments: Value = None, **named: Value
) -> Array:
    array, ids = op.converted(data), op.converted(segment_ids, "ui")
    size = dims.unknown_size() if num_segments is None else op.size(num_segments)
    if ids.rank != 1:
        raise GiveUp
    _, rows, rest = op.axis(array, 0)
    op.broadcast_to((rows,), ids.shape)
    return Array((size, *rest), array.dtype.strong)
