"""Proves from its operations that an optimizer updates a table's used rows as it would alone.

The update is traced twice: on whole tables, and on only as many rows as a batch uses. The two must
be the same operations with the same constants, so nothing looks at a table's size. An array whose
shape differs between them has one row for each of the table's. Such arrays may only be combined
row by row, or be reduced where the unused rows are known to add nothing, as in a gradient's norm.
Any operation that is not known here counts as mixing rows.
"""

from typing import Any

import numpy as np

from modkit.training.dataflow import ELEMENTWISE, Dataflow, Operation, Value

_ZERO_OF_ZEROS = {
    *("add", "add_any", "sub", "neg", "abs", "sign", "square", "sqrt", "tanh", "real", "imag"),
    *("conj", "ne", "or", "max", "min", "convert_element_type", "copy", "stop_gradient"),
    *("broadcast_in_dim", "reduce_sum", "reduce_or", "reduce_max"),
}
_REDUCTIONS = {"reduce_sum", "reduce_or", "reduce_and", "reduce_max", "reduce_min"}


def rows_are_independent(whole: Dataflow, part: Dataflow, gradients: int) -> bool:
    """Compare the two traces, whose first ``gradients`` arguments are the tables' gradients."""
    if len(whole.operations) != len(part.operations):
        return False
    unused = _UnusedRows(whole.arguments[:gradients])
    twins = dict(zip(whole.arguments, part.arguments, strict=True))
    for ours, theirs in zip(whole.operations, part.operations, strict=True):
        if ours.name != theirs.name or not _same_values(ours.inputs, theirs.inputs, twins):
            return False
        twins.update(zip(ours.outputs, theirs.outputs, strict=True))
        pairs = zip(ours.inputs + ours.outputs, theirs.inputs + theirs.outputs, strict=True)
        by_row = [(a.shape, b.shape) for a, b in pairs if a.shape != b.shape]
        if not by_row:
            if repr(ours.equation.params) != repr(theirs.equation.params):
                return False
        elif any(a[1:] != b[1:] for a, b in by_row) or not _keeps_rows_apart(ours, theirs, unused):
            return False
        elif ours.outputs[0].shape != theirs.outputs[0].shape:
            unused.follow(ours)
    return _same_values(whole.results, part.results, twins)


def _same_values(ours: list[Value], theirs: list[Value], twins: dict[Value, Value]) -> bool:
    def same(a: Value, b: Value) -> bool:
        if a.constant is None or b.constant is None:
            return twins.get(a) is b
        return a.constant is b.constant or np.array_equal(a.constant, b.constant, equal_nan=True)

    return len(ours) == len(theirs) and all(map(same, ours, theirs))


def _keeps_rows_apart(ours: Operation, theirs: Operation, unused: "_UnusedRows") -> bool:
    params = ours.equation.params
    if ours.name == "broadcast_in_dim":
        operand, dimensions = ours.inputs[0].shape, params["broadcast_dimensions"]
        return operand == theirs.inputs[0].shape or dimensions[0] == 0
    if params != theirs.equation.params:
        return False
    if ours.name in _REDUCTIONS:
        return 0 not in params["axes"] or unused.add_nothing_to(ours)
    return ours.name in ELEMENTWISE


class _UnusedRows:
    """What is known of each array in the rows that the batch did not use."""

    def __init__(self, gradients: list[Value]) -> None:
        self._zero = set(gradients)

    def add_nothing_to(self, reduction: Operation) -> bool:
        (operand,) = reduction.inputs
        if reduction.name == "reduce_max":
            magnitudes = operand.source is not None and operand.source.name in ("abs", "square")
            return magnitudes and operand in self._zero
        return reduction.name in ("reduce_sum", "reduce_or") and operand in self._zero

    def follow(self, operation: Operation) -> None:
        """Note what is known of a result that has a row for each of the table's."""
        name, zero = operation.name, list(map(self._is_zero, operation.inputs))
        if (
            (name in _ZERO_OF_ZEROS and all(zero))
            or (name == "mul" and any(zero))
            or (name == "div" and zero[0])
            or (name == "integer_pow" and zero[0] and operation.equation.params["y"] > 0)
            or (name == "select_n" and all(zero[1:]))
            or (name == "max" and any(zero) and any(_number(v) <= 0 for v in operation.inputs))
            or (name == "min" and any(zero) and any(_number(v) >= 0 for v in operation.inputs))
        ):
            self._zero.update(operation.outputs)

    def _is_zero(self, value: Value) -> bool:
        return value in self._zero or _number(value) == 0


def _number(value: Value) -> Any:
    """The value of a real constant, or NaN for anything else."""
    while value.source and value.source.name == "convert_element_type":
        value = value.source.inputs[0]
    known = value.constant is not None and not value.shape and value.dtype.kind in "biuf"
    return np.asarray(value.constant).item() if known else np.nan
