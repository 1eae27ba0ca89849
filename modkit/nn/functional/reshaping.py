"""Merging and splitting axes."""

import math
from collections.abc import Sequence

from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.inputs import axis_of


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Array:
    """Merge the axes from ``start_dim`` to ``end_dim``, both included, as ``torch.flatten``."""
    x = as_array(input)
    shape = (1,) if x.ndim == 0 else x.shape
    start, end = axis_of(start_dim, shape, op="flatten"), axis_of(end_dim, shape, op="flatten")
    if start > end:
        raise ShapeError(
            f"merges axes {start_dim} to {end_dim}, which run backwards in {x.shape}", op="flatten"
        )
    return x.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def unflatten(input: Operand, dim: int, sizes: Sequence[int]) -> Array:
    """Split axis ``dim`` into ``sizes``, one of which may be -1, as ``torch.unflatten``."""
    x, sizes = as_array(input), split_sizes(sizes, op="unflatten")
    axis = axis_of(dim, x.shape, op="unflatten")
    length, known = x.shape[axis], math.prod([size for size in sizes if size != -1])
    fits = (known != 0 and length % known == 0) if -1 in sizes else known == length
    if not fits:
        raise ShapeError(f"cannot split axis {dim} of {x.shape} into {sizes}", op="unflatten")
    parts = [length // known if size == -1 else size for size in sizes]
    return x.reshape((*x.shape[:axis], *parts, *x.shape[axis + 1 :]))


def split_sizes(sizes: Sequence[int], *, op: str) -> tuple[int, ...]:
    """``sizes`` as a tuple, refused unless some axis could be split into them."""
    if not isinstance(sizes, (tuple, list)):
        raise ArgumentTypeError(f"needs a tuple of sizes, got {sizes!r}", op=op)
    for size in sizes:
        check_int("each size", size, -1, op=op)
    if len(sizes) == 0 or len([size for size in sizes if size == -1]) > 1:
        raise ArgumentError(f"needs at least one size, and at most one -1, got {sizes}", op=op)
    return tuple(sizes)
