"""``mk.Parameter`` and ``mk.Buffer``, and the conversion of a layer's operands to arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from modkit.shapes.domain.arrays import Array, show, unknown_array
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.domain.objects import Box, Either, Error, Many, Row, Truth
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, calls, external
from modkit.shapes.eval.native import implements
from modkit.shapes.rules.op import Op
from modkit.shapes.state import trees

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


class Cell(Box):
    """A parameter or a buffer of modkit's."""

    def attribute(self, m: Machine, name: str) -> Value:
        if name in ("shape", "dtype", "ndim", "size"):
            return attributes.get(m, self.array, name)
        return {"value": self.array, "is_abstract": False}.get(name, UNKNOWN)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name == "value" and type(value) is Array:
            op = Op(m, f"a {self.kind or 'Cell'} of shape {show(self.array.shape)}")
            need = f"a value of that shape, and not {show(value.shape)}"
            external.run(m, lambda m, new: op.same_shape(self.array.shape, new.shape, need), value)

    def is_a(self, name: str) -> Truth:
        return name == "Cell" or super().is_a(name)


@implements("modkit", "as_array")
def as_array(m: Machine, value: Value) -> Value:
    """The JAX array that an operand stands for."""
    if isinstance(value, Box):
        return value.array
    if type(value) is Array:
        return JAX.adopt(value)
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
    implements("modkit", _name)(partial(_new_cell, _name))


def traced(m: Machine, value: Value, depth: int = 0) -> Value:
    """An argument as compiled code receives it, with every library's arrays converted to JAX's."""
    if type(value) is Array:
        return JAX.adopt(value)
    if type(value) is Many:
        return Many(traced(m, value.element, depth + 1), value.optional, value.count)
    if type(value) not in (tuple, list, dict, Row) or depth > 8:
        return value
    old = list(value.values() if type(value) is dict else cast(Sequence[Value], value))
    items = [traced(m, item, depth + 1) for item in old]
    if all(a is b for a, b in zip(old, items, strict=True)):
        return value
    if type(value) is dict:
        return m.heap.new(dict(zip(value, items, strict=True)))
    return trees.rebuilt(m, value, items)


def traced_arguments(
    m: Machine, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    """A call's arguments as compiled code receives them."""
    return [traced(m, arg) for arg in args], {name: traced(m, v) for name, v in kwargs.items()}


def call_compiled(m: Machine, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call a function as a holder or a Trainer does."""
    return calls.call(m, function, *traced_arguments(m, args, kwargs))
