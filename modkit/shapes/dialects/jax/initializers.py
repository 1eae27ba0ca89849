"""``jax.nn.initializers``, with which Flax's layers and many models make their weights."""

from __future__ import annotations

from functools import partial

from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dtypes import FLOAT32, DType
from modkit.shapes.domain.values import UNKNOWN, External, Native, Unknown, Value
from modkit.shapes.rules.dispatch import run
from modkit.shapes.rules.op import Op
from modkit.shapes.rules.table import rule


@rule(nn="initializers.zeros initializers.ones")
def initial(
    op: Op, key: Value, shape: Value, dtype: Value = None, *, default: Value = None, **named: Value
) -> Array:
    return Array(op.new_shape(shape), op.dtype(default if dtype is None else dtype, FLOAT32))


_INITIALIZERS = """
    constant uniform normal truncated_normal orthogonal variance_scaling glorot_uniform
    glorot_normal xavier_uniform xavier_normal he_uniform he_normal kaiming_uniform kaiming_normal
    lecun_uniform lecun_normal delta_orthogonal
"""


@rule(nn=" ".join(f"initializers.{name}" for name in _INITIALIZERS.split()))
def initializer(op: Op, *options: Value, **named: Value) -> Value:
    # A dtype may stand anywhere among the positional options.
    typed = any(isinstance(option, External | DType | Unknown) for option in options)
    default = named.get("dtype", UNKNOWN if typed else None)
    return Native(partial(run, "jax.nn.initializers.zeros", default=default))
