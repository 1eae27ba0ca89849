"""``reveal_shape`` and ``assert_shape``, as the checker sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modkit.shapes.dialects.modkit.cells import Cell
from modkit.shapes.domain import specs
from modkit.shapes.domain.arrays import Array, Variadic, show
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.values import Value
from modkit.shapes.eval import contracts
from modkit.shapes.eval.native import implements
from modkit.shapes.state.joins import is_vague

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


@implements("modkit", "reveal_shape")
def _reveal(m: Machine, x: Value) -> Value:
    if m.frame.scope.module is m.subject and m.frame.node is not None:
        m.findings.reveal(m.frame.node, x.array if type(x) is Cell else x)
    return x


@implements("modkit", "assert_shape")
def _assert(m: Machine, x: Value, spec: Value) -> Value:
    array = x.array if type(x) is Cell else x
    if type(spec) is not str:
        return x
    axes = specs.parse(spec)
    if axes is None:
        m.fail(f'assert_shape cannot read the shape "{spec}"')
    doubt = ""
    if type(array) is not Array:
        doubt = "the shape is unknown"
    elif not _settles(array, axes, m.frame.names):
        doubt = f"the shape is only known as {show(array.shape)}"
    if m.frame.scope.module is m.subject and m.frame.node is not None:
        m.findings.asserted(m.frame.node, doubt and f'assert_shape expects "{spec}", but {doubt}')
    if type(array) is not Array:
        return x
    array = contracts.fit(m, spec, array, dict(m.frame.names), "assert_shape expects", True)
    return array if type(x) is Array else x


def _settles(array: Array, axes: tuple[specs.Axis, ...], names: dict[str, Value]) -> bool:
    """Whether enough is known of a shape for the assertion to say something about it."""
    star = next((position for position, axis in enumerate(axes) if axis.variadic), None)
    if star is None:
        pairs = list(zip(axes, array.shape, strict=False))
        if array.rank is None:
            return False
    else:
        pairs = [*zip(axes[:star], array.shape, strict=False)]
        pairs += zip(axes[:star:-1], array.shape[::-1], strict=False)
    return all(
        type(size) is int or (type(size) is Sym and not is_vague(size) and "?" not in str(size))
        for axis, size in pairs
        if axis.formula is not None or axis.name in names or type(size) is Variadic
    )
