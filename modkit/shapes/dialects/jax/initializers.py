"""``jax.nn.initializers``, with which Flax's layers and many models make their weights."""

from __future__ import annotations

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import unknown_array
from modkit.shapes.domain.context import Context
from modkit.shapes.domain.values import UNKNOWN, External, Native, Value
from modkit.shapes.eval.native import implements

_HOME = "jax.nn.initializers"


@implements(_HOME, "ones zeros")
def _initialise(
    m: Context, key: Value, shape: Value, dtype: Value = None, out_sharding: Value = None
) -> Value:
    array = m.call(External("jax.numpy.zeros"), shape, dtypes.FLOAT32 if dtype is None else dtype)
    return unknown_array() if array is UNKNOWN else array


@implements(_HOME, "constant delta_orthogonal normal orthogonal truncated_normal uniform")
@implements(_HOME, "glorot_normal glorot_uniform he_normal he_uniform kaiming_normal")
@implements(_HOME, "kaiming_uniform lecun_normal lecun_uniform variance_scaling")
@implements(_HOME, "xavier_normal xavier_uniform")
def _initializer(m: Context, /, *settings: Value, dtype: Value = None, **named: Value) -> Native:
    # A dtype may also be among the settings, at a position that differs between the functions.
    default = dtype if all(type(each) in (int, float, str) for each in settings) else UNKNOWN
    return Native(lambda m, key, shape, dtype=default, **_: _initialise(m, key, shape, dtype))
