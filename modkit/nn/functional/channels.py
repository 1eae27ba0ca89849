"""Mixing groups of channels."""

from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ShapeError
from modkit.nn.arguments import check_int


def channel_shuffle(input: Operand, groups: int) -> Array:
    """Split the channels of ``(N, C, *spatial)`` into ``groups``, and interleave the groups."""
    x, op = as_array(input), "channel_shuffle"
    check_int("groups", groups, op=op)
    if x.ndim < 3:
        raise ShapeError(f"takes (batch, channels, *spatial), got {x.shape}", op=op)
    if x.shape[1] % groups != 0:
        raise ShapeError(f"cannot split the channels of {x.shape} into {groups} groups", op=op)
    grouped = x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return grouped.swapaxes(1, 2).reshape(x.shape)
