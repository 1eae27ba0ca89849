"""Chex: its dataclasses are pytrees, and its assertions change nothing."""

from modkit.shapes.dialects.jax.registration import struct_dataclass
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.objects import Class, Partial
from modkit.shapes.domain.values import Value
from modkit.shapes.eval.native import Builtin, implements, method, opaque
from modkit.shapes.state.machine import Machine


@implements("chex", "dataclass")
def _dataclass(m: Machine, cls: Value = None, /, **options: Value) -> Value:
    if cls is None:
        return Partial(Builtin(_dataclass), **options)
    if type(cls) is Class:  # Its instances are mappings too, which is not followed.
        for name in ("__getitem__", "__iter__", "__len__"):
            if name not in cls.scope:
                m.heap.set(cls.scope, name, method(opaque))
    return struct_dataclass(m, cls, **{"frozen": False, **options})


DIALECT = Dialect(read_only=("chex.assert_",))
