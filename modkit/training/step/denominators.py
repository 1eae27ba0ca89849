"""Finds what a traced loss is a mean over, by following it back to a marked division."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.state.means import DIVISOR
from modkit.training.dataflow import Dataflow, Value, evaluate, read

_SAME_MEAN = {"neg", "convert_element_type", "reshape", "squeeze", "broadcast_in_dim", "copy"}


def denominator(flow: Dataflow, loss: Value, arguments: Sequence[Any]) -> jax.Array | None:
    """The count of the mean that ``loss`` is a multiple of, or None for any other loss."""
    count = _count_of(flow, loss)
    if count is None:
        return None
    given = dict(zip(flow.arguments, arguments, strict=True))
    # XLA merges these operations with the equal ones in the loss.
    (array,) = read([count], evaluate(flow.upstream([count]), given))
    return jnp.asarray(array, jnp.float32).reshape(())


def _count_of(flow: Dataflow, value: Value) -> Value | None:
    while (operation := value.source) is not None and value.form.size == 1:
        inputs = operation.inputs
        if operation.name == "div" and (count := _marked_count(inputs[1])):
            return count
        if (
            operation.name in _SAME_MEAN
            or operation.name == "reduce_sum"
            or (operation.name in ("mul", "div") and _is_factor(flow, inputs[1]))
        ):
            value = inputs[0]
        elif operation.name == "mul" and _is_factor(flow, inputs[0]):
            value = inputs[1]
        elif operation.name in ("add", "sub") and any(map(_is_zero, inputs)):
            value = inputs[1] if _is_zero(inputs[0]) else inputs[0]
        else:
            break
    return None


def _marked_count(value: Value) -> Value | None:
    """The argument of the call of ``divisor`` that gave this value, if one did."""
    while value.source and value.source.name == "convert_element_type":
        value = value.source.inputs[0]
    mark = value.source
    if mark is None or mark.name != "name" or mark.equation.params["name"] != DIVISOR:
        return None
    addition = mark.inputs[0].source
    return addition.inputs[0] if addition and addition.name == "add" else None


def _is_zero(value: Value) -> bool:
    """Whether it is the constant 0, with which ``sum`` and a running total start."""
    while value.source and value.source.name in _SAME_MEAN:
        value = value.source.inputs[0]
    known = value.constant is not None and not isinstance(value.constant, jax.core.Tracer)
    return known and not np.asarray(value.constant).any()


def _is_factor(flow: Dataflow, value: Value) -> bool:
    """Whether it comes from single numbers alone, and so not from the examples."""
    operations = flow.upstream([value])
    return all(each.form.size == 1 for operation in operations for each in operation.inputs)
