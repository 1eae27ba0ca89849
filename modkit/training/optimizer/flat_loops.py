"""Runs an update's elementwise work on a convolution's weights as loops over flat arrays.

XLA's CPU compiler does not vectorise a loop whose last axes are as short as a 3x3 window's, and
Adam's update then takes five times as long.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp

from modkit.kernels.dispatching.barrier import stored
from modkit.kernels.dispatching.operation import Shape
from modkit.training.dataflow import ELEMENTWISE, Operation, Value, evaluate, read
from modkit.training.optimizer.stacking import LARGEST_STACKED

_LONG_AXIS = 16


def evaluate_flat(
    operations: Sequence[Operation], known: Mapping[Value, Any], results: Sequence[Value]
) -> dict[Value, Any]:
    """``evaluate``, of whose arrays only those of ``results`` are to be used."""
    shapes, arrays = _flattened_shapes(operations), dict(known)
    inputs = dict.fromkeys(value for each in operations for value in each.inputs if value in known)
    # Without the barriers, XLA would cancel the reshapes.
    for shape in shapes:
        given = [value for value in inputs if value.shape == shape]
        arrays.update(zip(given, stored([known[value].ravel() for value in given]), strict=True))
    for operation in operations:
        if operation.name == "broadcast_in_dim" and (made := operation.outputs[0]).shape in shapes:
            (number,) = read(operation.inputs, arrays)
            arrays[made] = jnp.broadcast_to(number, math.prod(made.shape))
        else:
            arrays.update(evaluate([operation], {v: arrays.get(v) for v in operation.inputs}))
    for shape in shapes:
        new = [value for value in results if value.shape == shape and value not in known]
        new = [value for value in new if value.constant is None]
        flat = stored([arrays[value] for value in new])
        arrays.update((value, array.reshape(shape)) for value, array in zip(new, flat, strict=True))
    return arrays | dict(known)


def _flattened_shapes(operations: Sequence[Operation]) -> list[Shape]:
    """The shapes with short last axes, of which no operation needs the axes."""
    can_flatten: dict[Shape, bool] = {}
    for operation in operations:
        arrays = [value for value in (*operation.inputs, *operation.outputs) if value.shape]
        shapes = {value.shape for value in arrays}
        fills = operation.name == "broadcast_in_dim" and len(arrays) == 1
        alike = len(shapes) == 1 and all(value.constant is None for value in arrays)
        for shape in filter(_has_short_axes, shapes):
            fits = alike and (fills or operation.name in ELEMENTWISE)
            can_flatten[shape] = fits and can_flatten.get(shape, True)
    return [shape for shape, fits in can_flatten.items() if fits]


def _has_short_axes(shape: Shape) -> bool:
    return math.prod(shape) > LARGEST_STACKED and len(shape) > 2 and 1 < shape[-1] < _LONG_AXIS
