"""Functions that make arrays."""

from __future__ import annotations

import math
from typing import cast

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import FLOAT32, INT32
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.op import GiveUp, Op, count, integer, promoted, scalar_dtype, sizes
from modkit.shapes.rules.suspects import converted, derived
from modkit.shapes.rules.table import rule


@rule(jnp="zeros ones empty")
def filled(op: Op, shape: Value, dtype: Value = None, *, device: Value = None) -> Array:
    return Array(op.new_shape(shape), op.dtype(dtype, FLOAT32))


@rule(jnp="full", lax="full")
def full(op: Op, shape: Value, fill_value: Value, dtype: Value = None) -> Array:
    fill, target = op.array(fill_value), op.new_shape(shape)
    op.broadcast_to(fill.shape, target)
    return Array(target, op.dtype(dtype, fill.dtype))


@rule(jnp="zeros_like ones_like empty_like")
def filled_like(op: Op, a: Value, dtype: Value = None, shape: Value = None) -> Array:
    array = op.array(a)
    target = array.shape if shape is None else op.new_shape(shape)
    return derived(array, target, op.dtype(dtype, array.dtype))


@rule(jnp="full_like", lax="full_like")
def full_like(
    op: Op, a: Value, fill_value: Value, dtype: Value = None, shape: Value = None
) -> Array:
    result = filled_like(op, a, dtype, shape)
    op.broadcast_to(op.array(fill_value).shape, result.shape)
    return result


@rule(jnp="array asarray")
def as_array(
    op: Op, a: Value, dtype: Value = None, *, copy: Value = None, order: Value = None
) -> Array:
    nested = op.like_numpy and isinstance(a, tuple | list)
    if nested and op.dtype(dtype, dtypes.BOOL) is dtypes.ANY:
        raise GiveUp  # Objects may be ragged, and a record takes a whole tuple.
    array = op.converted(a)
    return converted(array, op.dtype(dtype, array.dtype))


@rule(jnp=" ".join(dtypes.NAMED).replace("bool", "bool_"))
def scalar_type(op: Op, x: Value) -> Array:
    """``jnp.float32(x)`` and its like, where the function's name is the dtype."""
    return as_array(op, x, op.name)


@rule(jnp="arange")
def arange(
    op: Op, start: Value, stop: Value = None, step: Value = None, dtype: Value = None
) -> Array:
    bounds = [0, start] if stop is None else [start, stop]
    bounds.append(1 if step is None else step)
    default = promoted(Array((), scalar_dtype(x) or dtypes.ANY) for x in bounds).strong
    return Array((_range_length(*bounds),), op.dtype(dtype, default), deliberate=True)


def _range_length(start: Value, stop: Value, step: Value) -> Dim:
    if isinstance(start, Dim) and isinstance(stop, Dim) and isinstance(step, Dim):
        if dims.less(0, step):
            return dims.maximum(dims.ceil_divide(stop - start, step), 0)
        if dims.less(step, 0):
            return dims.maximum(dims.ceil_divide(start - stop, -step), 0)
    elif all(isinstance(x, int | float) and math.isfinite(x) for x in (start, stop, step)) and step:
        low, high, stride = cast(tuple[float, ...], (start, stop, step))
        count = math.ceil((high - low) / stride)
        return max(count, 0)
    return dims.unknown_size()


@rule(jnp="linspace logspace geomspace")
def spaced(
    op: Op,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    *,
    dtype: Value = None,
) -> Array:
    ends = [op.array(start), op.array(stop)]
    shape = op.new_shape((num,)) + op.broadcast(*(end.shape for end in ends))
    return Array(shape, op.dtype(dtype, dtypes.inexact(promoted(ends)).strong), deliberate=True)


@rule(jnp="eye tri")
def eye(op: Op, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    return filled(op, (N, N if M is None else M), dtype)


@rule(jnp="identity")
def identity(op: Op, n: Value, dtype: Value = None) -> Array:
    return filled(op, (n, n), dtype)


@rule(jnp="hanning hamming blackman bartlett")
def window(op: Op, M: Value) -> Array:
    return Array((dims.maximum(op.size(M), 0),), FLOAT32, deliberate=True)


@rule(lax="iota")
def iota(op: Op, dtype: Value, size: Value) -> Array:
    return Array(op.new_shape((size,)), op.dtype(dtype, INT32), deliberate=True)


@rule(lax="broadcasted_iota")
def broadcasted_iota(op: Op, dtype: Value, shape: Value, dimension: Value) -> Array:
    array = filled(op, shape, dtype)
    op.require(integer(dimension) >= 0, "a dimension of 0 or more", dimension)
    op.axes(array, dimension)
    return array


@rule(jnp="indices")
def indices(op: Op, dimensions: Value, dtype: Value = None) -> Array:
    shape = sizes(op.new_shape(dimensions))
    return Array((len(shape), *shape), op.dtype(dtype, INT32))


@rule(jnp="meshgrid")
def mesh_grid(op: Op, *xi: Value, indexing: Value = "xy") -> Value:
    arrays = [op.array(x) for x in xi]
    shape = [count(x.shape) if op.like_numpy else op.ranked(x, 1)[0] for x in arrays]
    if indexing == "xy":
        shape[:2] = shape[1::-1]
    elif indexing != "ij":
        raise GiveUp
    return [Array(shape, array.dtype) for array in arrays]


@rule(jnp="tril triu")
def triangle(op: Op, m: Value, k: Value = 0) -> Array:
    array = op.array(m)
    if op.like_numpy and array.rank == 1:
        return array.replace(array.shape * 2)
    if op.like_numpy and array.rank is None:
        raise GiveUp
    op.last(array, 2)
    return array


@rule(jnp="diag")
def diag(op: Op, v: Value, k: Value = 0) -> Array:
    array = op.array(v)
    shape = sizes(array.shape)
    op.require(len(shape) in (1, 2), "an array of rank 1 or 2")
    if len(shape) == 2:
        return diagonal(op, array, k)
    return Array((shape[0] + abs(integer(k)),) * 2, array.dtype)


@rule(jnp="diagonal", array="diagonal")
def diagonal(op: Op, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Array:
    array, k = op.array(a), integer(offset)
    shape, positions = op.axes(array, (axis1, axis2))
    rows, columns = sizes(tuple(shape[i] for i in positions))
    length = dims.maximum(dims.minimum(rows + min(k, 0), columns - max(k, 0)), 0)
    return Array((*(n for i, n in enumerate(shape) if i not in positions), length), array.dtype)


@rule(jnp="trace", array="trace")
def trace(op: Op, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Array:
    array = diagonal(op, a, offset, axis1, axis2)
    dtype = array.dtype.strong if array.dtype.kind in "fc?" else dtypes.ANY_INT
    return Array(array.shape[:-1], dtype)
