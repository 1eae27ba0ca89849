"""Functions that ask about shapes and dtypes."""

from __future__ import annotations

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.values import External, Scalar, Value
from modkit.shapes.rules.dispatch import Record, attribute
from modkit.shapes.rules.op import GiveUp, Op, count, read_dtype, scalar_dtype
from modkit.shapes.rules.table import rule

_ABSTRACT_KINDS = {
    "floating": "f",
    "complexfloating": "c",
    "inexact": "fc",
    "integer": "ui",
    "signedinteger": "i",
    "unsignedinteger": "u",
    "number": "uifc",
}


@rule(jnp="shape")
def shape_of(op: Op, a: Value) -> Value:
    return op.converted(a).shape


@rule(jnp="ndim")
def rank_of(op: Op, a: Value) -> Value:
    return attribute(op.context, op.converted(a), "ndim")


@rule(jnp="size")
def size_of(op: Op, a: Value, axis: Value = None) -> Value:
    array = op.converted(a)
    return count(array.shape) if axis is None else op.axis(array, axis)[1]


@rule(jnp="broadcast_shapes", lax="broadcast_shapes")
def broadcast_shapes(op: Op, *shapes: Value) -> Value:
    arrays = [op.array(Array(op.shape(shape))) for shape in shapes]
    return op.broadcast(*(array.shape for array in arrays))


def _dtype_of(value: Value) -> DType:
    return value.dtype if isinstance(value, Array) else scalar_dtype(value) or read_dtype(value)


@rule(jnp="result_type")
def result_type(op: Op, *args: Value) -> Value:
    if not args:
        raise GiveUp
    return dtypes.promote(*(_dtype_of(arg).canonical for arg in args)).strong


@rule(jnp="promote_types")
def promote_types(op: Op, a: Value, b: Value) -> Value:
    types = read_dtype(a), read_dtype(b)
    result = dtypes.promote(*(dtype.canonical for dtype in types))
    # This one does not narrow its result to 32 bits.
    wide = any(dtype.canonical is not dtype or dtype is dtypes.UINT32 for dtype in types)
    return dtypes.loosen(result) if wide else result


@rule(jnp="dtype")
def as_dtype(op: Op, dtype: Value) -> Value:
    return read_dtype(dtype)


@rule(jax="dtypes.canonicalize_dtype")
def canonical_dtype(op: Op, dtype: Value) -> Value:
    return read_dtype(dtype).canonical


@rule(jnp="issubdtype", jax="dtypes.issubdtype")
def is_sub_dtype(op: Op, arg1: Value, arg2: Value) -> Value:
    dtype = read_dtype(arg1)
    wanted = arg2.name.rpartition(".")[2] if isinstance(arg2, External) else ""
    if wanted not in _ABSTRACT_KINDS:
        answer = dtypes.same_in_any_mode(dtype, read_dtype(arg2))
    else:
        possible = "ui" if dtype is dtypes.ANY_INT else dtype.kind
        answers = {kind in _ABSTRACT_KINDS[wanted] for kind in possible}
        answer = answers.pop() if len(answers) == 1 and dtype is not dtypes.ANY else None
    return Scalar(bool) if answer is None else answer


@rule(jnp="finfo")
def float_info(op: Op, dtype: Value) -> Value:
    # Each limit is a NumPy scalar of that type, which is not weak as a Python float is.
    limit = Array((), dtypes.loosen(_dtype_of(dtype)), library=NUMPY)
    return Record(min=limit, max=limit, eps=limit, tiny=limit, smallest_normal=limit)


@rule(jnp="iinfo")
def integer_info(op: Op, int_type: Value) -> Value:
    dtype = _dtype_of(int_type)
    if dtype.kind not in "ui" or not dtype.bits:
        raise GiveUp
    low = -(2 ** (dtype.bits - 1)) if dtype.kind == "i" else 0
    return Record(min=low, max=low + 2**dtype.bits - 1, bits=dtype.bits)


@rule(array="item")
def item(op: Op, a: Value) -> Value:
    array = op.array(a)
    op.require(dims.equal(count(array.shape), 1), "an array of one element")
    if array.dtype.kind in "ui":
        return dims.unknown_int()
    if array.dtype.kind not in "bf":
        raise GiveUp
    return Scalar(bool if array.dtype.kind == "b" else float)
