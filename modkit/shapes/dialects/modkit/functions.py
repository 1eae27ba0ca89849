"""The functions and cells of modkit's core, whose source is about tracing and not about shapes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit import holder as holders
from modkit.shapes.dialects.modkit import module as modules
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, show, unknown_array
from modkit.shapes.domain.objects import RUNS, Cell, Either, Error, Maybe, Text
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, external, sequences
from modkit.shapes.eval.native import Builtin, identity, ignore, implements
from modkit.shapes.rules.dispatch import Receiver
from modkit.shapes.rules.op import Op

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

core = partial(implements, "modkit")


core("check seed save load update", spread=True)(ignore)
core("next_key")(lambda m: Array((), dtypes.KEY))
core("host_generator")(lambda m: Receiver("numpy.random.Generator"))
core("remat shard")(identity)
# Shapes follow the same rules as for a dense array of known sizes.
core("is_sparse is_symbolic")(lambda m, value: False)


@core("type_of")
def _type_of(m: Machine, value: Value) -> Value:
    """A layer uses a type only for its text in a message."""
    if type(value) is not Array or not m.frame.is_library:
        return UNKNOWN
    return Text(f"{value.dtype}[{', '.join(map(repr, value.shape))}]")


def _transform(name: str, m: Machine, /, *args: Value, **kwargs: Value) -> Value:
    return external.call_external(m, f"jax.{name}", list(args), kwargs)


for _name in ("grad", "value_and_grad", "vmap"):
    core(_name)(partial(_transform, _name))


def _inspect(own: set[str], m: Machine, model: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call the model to no effect, without the options that are the inspecting function's own."""
    mark = m.heap.branch()
    try:
        m.call(model, *args, **{name: value for name, value in kwargs.items() if name not in own})
    finally:
        m.heap.rewind(mark)
    return UNKNOWN


core("summary")(partial(_inspect, {"depth"}))
core("export")(partial(_inspect, {"path", "platforms"}))
core("explain")(partial(_inspect, {"engine", "training"}))


@core("as_array")
def as_array(m: Machine, value: Value) -> Value:
    """The JAX array that an operand stands for."""
    if type(value) is Cell:
        return value.array
    if type(value) is Array:
        return value.replace(dtype=value.dtype.canonical, host=False) if value.host else value
    if type(value) is Either:
        return m.each_option(value, partial(as_array, m))
    if isinstance(value, tuple | list) and any(type(item) in (Array, tuple) for item in value):
        parts = [_array_shape(item) for item in value]
        if len(set(parts)) > 1:
            message = f"takes an array, got a {type(value).__name__} of {len(value)}"
            raise m.failure(Error(None, message, op="it"))
    converted = external.call_external(m, "jax.numpy.asarray", [value], {})
    return converted if type(converted) is Array else unknown_array()


def _array_shape(value: Value) -> Value:
    return value.rank if type(value) is Array else type(value)


def _new_cell(kind: str, m: Machine, value: Value, /, *args: Value, **kwargs: Value) -> Cell:
    array = as_array(m, value)
    array = array if type(array) is Array else unknown_array()
    if kind == "Parameter" and array.dtype.kind in "biu":
        m.fail(f"a Parameter holds floats, got {array.dtype}")
    # Broadcasting against a parameter is how parameters are used.
    return Cell(Array(array.shape, array.dtype.strong, deliberate=True), kind)


for _name in ("Parameter", "Buffer"):
    core(_name)(partial(_new_cell, _name))


def cell_attribute(m: Machine, cell: Cell, name: str) -> Value:
    """``cell.name``."""
    if name in ("shape", "dtype", "ndim", "size"):
        return attributes.get(m, cell.array, name)
    return cell.array if name == "value" else UNKNOWN


def write_cell(m: Machine, cell: Cell, name: str, value: Value) -> None:
    """``cell.name = value``. A new array must have the old one's shape."""
    if name == "value" and type(value) is Array:
        op = Op(m, f"a {cell.kind} of shape {show(cell.array.shape)}")
        need = f"a value of that shape, and not {show(value.shape)}"
        external.run(m, lambda m, new: op.same_shape(cell.array.shape, new.shape, need), value)


@core("check_range")
def _check_range(m: Machine, ids: Value, /, *args: Value, **kwargs: Value) -> Array:
    return Array(ids.shape, dtypes.BOOL) if type(ids) is Array else unknown_array(dtypes.BOOL)


@core("take_rows")
def _take_rows(m: Machine, table: Value, ids: Value) -> Value:
    return external.call_external(m, "jax.numpy.take", [as_array(m, table), ids], {"axis": 0})


@implements("modkit.kernels.dispatching.run", "dispatch", spread=True)
def _dispatch(m: Machine, op: Value, /, *operands: Value) -> Value:
    shape, dtype = attributes.get(m, op, "out_shape"), attributes.get(m, op, "out_dtype")

    def result(*form: Value) -> Value:
        made = external.call_external(m, "jax.numpy.empty", list(form), {})
        first = operands[0] if operands else None
        # Attention, dropout and the norms leave the heads where they were.
        if type(made) is Array and type(first) is Array and made.shape[:-1] == first.shape[:-1]:
            return Array(made.shape, made.dtype, heads=first.heads)
        return made

    if isinstance(shape, tuple) and isinstance(dtype, tuple):
        counted = not any(type(item) in RUNS for item in (*shape, *dtype))
        return tuple(map(result, shape, dtype)) if counted else UNKNOWN
    return result(shape, dtype)


@core("scan_layers", spread=True)
def _scan_layers(m: Machine, layers: Value, x: Value, /, *args: Value, **kwargs: Value) -> Value:
    def step(x: Value, layer: Value) -> Value:
        return m.call(layer, x, *args, **kwargs)

    return python.folded(m, step, sequences.items_of(m, layers), x)


@core("functional")
def _functional(m: Machine, model: Value) -> Value:
    def apply(
        m: Machine, params: Value, buffers: Value, key: Value, /, *args: Value, **kwargs: Value
    ) -> Value:
        return m.call(model, *args, **kwargs), UNKNOWN

    return Builtin(apply), UNKNOWN, UNKNOWN


@core("evaluating")
def _evaluating(m: Machine, model: Value) -> Value:
    modules.train(m, holders.unwrapped(model), Maybe())
    return UNKNOWN
