"""A layer that mixes groups of channels."""

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import check_int
from modkit.nn.functional.channels import channel_shuffle


class ChannelShuffle(Module):
    """Splits the channels of ``(N, C, *spatial)`` into ``groups``, and interleaves the groups."""

    def __init__(self, groups: int) -> None:
        check_int("groups", groups, op="ChannelShuffle")
        self.groups = groups

    def forward(self, x: Operand) -> Array:
        return channel_shuffle(x, self.groups)
