"""Tensor functions that compute: elementwise ones, reductions and products."""

from __future__ import annotations

from typing import cast

from modkit.shapes.dialects.torch.tensors import (
    INT64,
    index_dtype,
    of_kinds,
    promote,
    tensor_rule,
    with_indices,
)
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dtypes import NAMED, DType, inexact
from modkit.shapes.domain.values import Value
from modkit.shapes.rules import linalg_fft, products, reductions, suspects
from modkit.shapes.rules.elementwise import Policy, boolean, elementwise, same
from modkit.shapes.rules.op import GiveUp, Op, sequence
from modkit.shapes.rules.table import RULES, Rule


def real(dtype: DType) -> DType:
    """The dtype of the real part."""
    return NAMED.get(f"float{dtype.bits // 2}", dtypes.ANY_FLOAT) if dtype.kind == "c" else dtype


def _complex(dtype: DType) -> DType:
    return dtypes.COMPLEX64 if real(inexact(dtype)) is dtypes.FLOAT32 else dtypes.ANY_COMPLEX


def _summed(dtype: DType) -> DType:
    return INT64 if dtype.kind in "bui" else dtype


def unchanged(op: Op, x: Value, /, *options: Value, **named: Value) -> Array:
    """The rule for a function whose result has its first argument's shape."""
    return op.array(x)


def _combine(op: Op, *operands: Value) -> Array:
    arrays = [op.array(x) for x in operands if x is not None]
    return elementwise(op, *arrays).replace(dtype=promote(arrays))


def _binary(policy: Policy) -> Rule:
    def binary(op: Op, x: Value, other: Value, *more: Value, **options: Value) -> Array:
        result = _combine(op, x, other, *(each for each in more if isinstance(each, Array)))
        if len(op.operands) == 2:
            suspects.check_columns(op, *op.operands)
        rounded = options.get("rounding_mode") is not None
        return result if rounded else result.replace(dtype=policy(result.dtype))

    return binary


_UNARY: dict[Policy, str] = {
    inexact: """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh arcsin arccos arctan exp
        exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid logit erf erfc erfinv lgamma
        digamma sinc deg2rad rad2deg special.expit special.erf special.gammaln""",
    same: """neg negative sign sgn floor ceil round trunc frac relu nan_to_num bitwise_not
        conj clone contiguous detach data cpu cuda pin_memory share_memory requires_grad bernoulli
        poisson dropout zero fill fill_diagonal uniform random exponential cauchy log_normal
        index_put index_fill index_add index_copy masked_scatter put renorm to_sparse to_dense""",
    real: "abs absolute real imag angle",
    boolean: "isnan isinf isfinite isneginf isposinf signbit logical_not isin",
    index_dtype: "bucketize",
    lambda dtype: INT64 if dtype.kind == "b" else dtype: "square",
}
_BINARY: dict[Policy, str] = {
    same: """add sub subtract mul multiply floor_divide remainder fmod maximum minimum fmax fmin
        bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift""",
    inexact: "div divide true_divide atan2 arctan2 hypot logaddexp xlogy copysign",
    boolean: """eq ne lt le gt ge not_equal less less_equal greater greater_equal isclose
        logical_and logical_or logical_xor""",
    _complex: "complex polar",
}
for _policy, _names in _UNARY.items():
    tensor_rule(_names, _policy)(unchanged)
for _policy, _names in _BINARY.items():
    tensor_rule(_names)(_binary(_policy))


@tensor_rule("pow")
def _power(op: Op, x: Value, exponent: Value) -> Array:
    return _combine(op, x, exponent)


@tensor_rule("addcmul addcdiv lerp")
def _of_three(op: Op, x: Value, y: Value, z: Value, *, value: Value = 1) -> Array:
    return _combine(op, x, y, z)


@tensor_rule("clamp clip clamp_min clamp_max")
def _clamp(op: Op, x: Value, min: Value = None, max: Value = None) -> Array:
    return _combine(op, x, min, max)


@tensor_rule("copy", same)
def _copy(op: Op, x: Value, src: Value, non_blocking: Value = False) -> Array:
    return _combine(op, x, src)


@tensor_rule("masked_fill", same)
def _masked_fill(op: Op, x: Value, mask: Value, value: Value) -> Array:
    return elementwise(op, op.array(x), of_kinds(op, op.array(mask), "b", "a boolean mask"))


@tensor_rule("where")
def _where(op: Op, condition: Value, x: Value, other: Value) -> Array:
    mask, a, b = op.array(condition), op.array(x), op.array(other)
    return elementwise(op, mask, a, b).replace(dtype=promote([a, b]))


def _where_method(op: Op, x: Value, condition: Value, other: Value) -> Array:
    return _where(op, condition, x, other)


RULES["torch.Tensor.where"] = _where_method


def _reduce(op: Op, x: Value, axis: Value = None, keepdims: Value = False) -> Array:
    array = op.array(x)
    return reductions.reduced(op, array, None if axis in ((), []) else axis, keepdims, array.dtype)


tensor_rule("sum nansum prod", _summed)(_reduce)
tensor_rule("amax amin")(_reduce)
tensor_rule("logsumexp", inexact)(_reduce)
tensor_rule("all any", lambda dtype: dtype if dtype.kind == "u" else dtypes.BOOL)(_reduce)
tensor_rule("argmax argmin count_nonzero", index_dtype)(_reduce)


@tensor_rule("mean nanmean")
def _mean(op: Op, x: Value, axis: Value = None, keepdims: Value = False) -> Array:
    result = _reduce(op, x, axis, keepdims)
    if op.requested is None and op.operands:
        of_kinds(op, op.operands[0], "fc", "a floating-point tensor (use .float())")
    return result


@tensor_rule("std var", real)
def _spread(
    op: Op,
    x: Value,
    axis: Value = None,
    unbiased: Value = True,
    keepdims: Value = False,
    **_: Value,
) -> Array:
    return _reduce(op, x, None if type(axis) is bool else axis, keepdims)


@tensor_rule("std_mean var_mean")
def _spread_and_mean(op: Op, x: Value, *args: Value, **named: Value) -> Value:
    return (_spread(op, x, *args[:3], **named),) * 2


@tensor_rule("norm linalg.norm linalg.vector_norm", real)
def _norm(
    op: Op, x: Value, p: Value = 2, axis: Value = None, keepdims: Value = False, *, ord: Value = 2
) -> Array:
    return _reduce(op, x, axis, keepdims)


@tensor_rule("max min median nanmedian")
def _extreme(
    op: Op, x: Value, axis: Value = None, keepdims: Value = False, *, other: Value = None
) -> Value:
    if other is not None or (isinstance(axis, Array) and keepdims is False):
        return _combine(op, x, axis, other)
    result = _reduce(op, x, axis, keepdims)
    return result if axis is None else with_indices(result)


@tensor_rule("aminmax")
def _extremes(op: Op, x: Value, *, axis: Value = None, keepdims: Value = False) -> Value:
    return (_reduce(op, x, axis, keepdims),) * 2


@tensor_rule("mode")
def _mode(op: Op, x: Value, axis: Value = -1, keepdims: Value = False) -> Value:
    return with_indices(_reduce(op, x, axis, keepdims))


@tensor_rule("kthvalue")
def _kth(op: Op, x: Value, k: Value, axis: Value = -1, keepdims: Value = False) -> Value:
    return _mode(op, x, axis, keepdims)


@tensor_rule("searchsorted", index_dtype)
def _search(op: Op, sorted_sequence: Value, values: Value, **options: Value) -> Array:
    return op.array(values).replace(dtype=INT64)


@tensor_rule("topk")
def _top_k(op: Op, x: Value, k: Value, axis: Value = -1, *flags: Value, **named: Value) -> Value:
    return with_indices(reductions.top_k(op, x, None if isinstance(k, Array) else k, axis=axis)[0])


@tensor_rule("flip")
@tensor_rule("cumsum cumprod logcumsumexp", _summed)
@tensor_rule("argsort", index_dtype)
def _along(op: Op, x: Value, axis: Value = -1, *more: Value, **named: Value) -> Array:
    array = op.array(x)
    if isinstance(axis, int | tuple | list) and array.rank:
        op.axes(array, axis)
    return array


@tensor_rule("sort cummax cummin")
def _sort(op: Op, x: Value, axis: Value = -1, descending: Value = False, **named: Value) -> Value:
    return with_indices(_along(op, x, axis))


@tensor_rule("softmax log_softmax special.softmax special.log_softmax")
def _softmax(op: Op, x: Value, axis: Value = None, *rest: Value) -> Array:
    array = _along(op, x, axis)
    op.operands.clear()
    result = reductions.softmax(op, array, axis) if type(axis) is int and array.rank else array
    return result.replace(dtype=dtypes.ANY_FLOAT) if rest else result


@tensor_rule("multinomial", index_dtype)
def _multinomial(op: Op, x: Value, num_samples: Value, replacement: Value = False) -> Array:
    array = op.array(x)
    op.require(array.rank in (None, 1, 2), "an array of rank 1 or 2")
    return Array((*op.last(array, 1)[0], op.size(num_samples)))


def _product(*ranks: int) -> Rule:
    """``matmul`` for operands of just these ranks, whose batch sizes do not broadcast."""

    def product(op: Op, x: Value, mat2: Value) -> Array:
        arrays = [op.array(x), op.array(mat2)]
        a, b = (x.replace(op.ranked(x, rank)) for x, rank in zip(arrays, ranks, strict=True))
        op.same_shape(a.shape[:-2], b.shape[:-2], "equal batch sizes")
        op.operands.clear()
        return products.matmul(op, a, b)

    return product


for _name, _ranks in {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}.items():
    tensor_rule(_name, same)(_product(*_ranks))
tensor_rule("spmm sparse.mm", same)(_product(2, 2))
tensor_rule("matmul linalg.matmul", same)(products.matmul)
tensor_rule("inner", same)(products.inner)
tensor_rule("kron")(products.kron)


@tensor_rule("addmm baddbmm", same)
def _add_product(op: Op, x: Value, a: Value, b: Value, **scales: Value) -> Array:
    result: Array = cast(Array, _product(*[3 if op.name.startswith("b") else 2] * 2)(op, a, b))
    op.broadcast_to(op.array(x).shape, result.shape)
    return result


@tensor_rule("trace", _summed)
def _trace(op: Op, x: Value) -> Array:
    op.ranked(op.array(x), 2)
    return Array(())


@tensor_rule("outer ger")
def _outer(op: Op, x: Value, vec2: Value) -> Array:
    a, b = op.array(x), op.array(vec2)
    return Array(op.ranked(a, 1) + op.ranked(b, 1), promote([a, b]), deliberate=True)


@tensor_rule("einsum")
def _einsum(op: Op, equation: Value, *operands: Value) -> Array:
    listed = len(operands) == 1 and isinstance(operands[0], tuple | list)
    if len(operands) == 1 and not listed and not isinstance(operands[0], Array):
        raise GiveUp  # It may be a list of any number.
    result = products.einsum(op, equation, *(sequence(operands[0]) if listed else operands))
    return result.replace(dtype=promote(op.operands))


@tensor_rule("tensordot", same)
def _tensordot(op: Op, a: Value, b: Value, axis: Value = 2) -> Array:
    left, right = op.array(a), op.array(b)
    if 1 in (*left.shape, *right.shape):
        raise GiveUp  # PyTorch broadcasts a contracted size of 1.
    op.operands.clear()
    return products.tensordot(op, left, right, axis)


@tensor_rule("cdist", same)
def _distances(op: Op, x1: Value, x2: Value, p: Value = 2.0, **named: Value) -> Array:
    (a, (rows, m)), (b, (columns, n)) = [op.last(x, 2) for x in [op.array(x1), op.array(x2)]]
    op.same(m, n, "equal numbers of features")
    return Array((*op.broadcast(a, b), rows, columns))


@tensor_rule("view_as_complex", _complex)
def _as_complex(op: Op, x: Value) -> Array:
    front, (size,) = op.last(op.array(x), 1)
    op.same(size, 2, "a last size of 2")
    return Array(front)


@tensor_rule("view_as_real", real)
def _as_real(op: Op, x: Value) -> Array:
    return Array((*op.array(x).shape, 2))


def _fourier(name: str) -> None:
    shared = RULES[f"jax.numpy.fft.{name}"]

    @tensor_rule(f"fft.{name}", (lambda d: real(inexact(d))) if "irfft" in name else _complex)
    def transform(op: Op, x: Value, n: Value = None, *rest: Value, **named: Value) -> Array:
        axes = [*rest[:1], *([named["axis"]] if "axis" in named else [])]
        result: Array = cast(Array, shared(op, x, named.get("s", n), *axes))
        return result


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix in ("", "2", "n"):
        _fourier(_name + _suffix)
tensor_rule("fft.fftshift fft.ifftshift")(unchanged)
tensor_rule("inverse linalg.inv linalg.cholesky matrix_exp", same)(linalg_fft.inverse)
tensor_rule("det linalg.det logdet", same)(linalg_fft.determinant)
tensor_rule("linalg.pinv", same)(linalg_fft.pseudo_inverse)

tensor_rule("linalg.svdvals", real)(linalg_fft.singular_values)
tensor_rule("diff")(reductions.difference)
