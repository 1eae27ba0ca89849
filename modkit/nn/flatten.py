"""Layers that merge and split axes."""

from collections.abc import Sequence

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.nn.arguments import check_int
from modkit.nn.functional.reshaping import flatten, split_sizes, unflatten


class Flatten(Module):
    """Merges the axes from ``start_dim`` to ``end_dim``: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        check_int("start_dim", start_dim, None, op="Flatten")
        check_int("end_dim", end_dim, None, op="Flatten")
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Operand) -> Array:
        return flatten(x, self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits axis ``dim`` into ``unflattened_size``, in which one size may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        check_int("dim", dim, None, op="Unflatten")
        self.dim = dim
        self.unflattened_size = split_sizes(unflattened_size, op="Unflatten")

    def forward(self, x: Operand) -> Array:
        return unflatten(x, self.dim, self.unflattened_size)
