"""Putting the maxima of a pooling back in their places."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand
from modkit.core.state.host_reports import check_range
from modkit.errors import ShapeError
from modkit.nn.arguments import IntOrInts, per_axis
from modkit.nn.functional.windows import PerAxis, check_spatial, pool_arguments
from modkit.nn.inputs import check_shape, floating, integral


def max_unpool1d(
    input: Operand,
    indices: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with the maxima ``(N, C, L)`` at the ``indices`` that `max_pool1d` gave."""
    return max_unpool_nd(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Operand,
    indices: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with the maxima ``(N, C, H, W)`` at the ``indices`` that `max_pool2d` gave."""
    return max_unpool_nd(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Operand,
    indices: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    output_size: Sequence[int] | None = None,
) -> Array:
    """Zeros, with the maxima ``(N, C, D, H, W)`` at the ``indices`` that `max_pool3d` gave."""
    return max_unpool_nd(3, input, indices, kernel_size, stride, padding, output_size)


def max_unpool_nd(
    rank: int,
    x: Operand,
    indices: Operand,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    padding: IntOrInts,
    output_size: Sequence[int] | None,
) -> Array:
    """Unpooling over ``rank`` spatial axes."""
    op = f"max_unpool{rank}d"
    x, places = floating(x, op=op), integral(indices, "indices", op=op)
    window, steps, margins = pool_arguments(rank, kernel_size, stride, padding, op=op)
    check_spatial(x, rank, op=op)
    check_shape("indices", places, x.shape, op=op)
    sizes = tuple(
        (size - 1) * step + k - 2 * margin
        for size, k, step, margin in zip(x.shape[-rank:], window, steps, margins, strict=True)
    )
    if output_size is not None:
        sizes = _wanted_sizes(output_size, sizes, steps, x, op=op)
    for size in sizes:
        if size < 1:
            raise ShapeError(f"has padding {margins}, which leaves no output for {x.shape}", op=op)
    advice = "indices (pass the pooled input's shape as output_size)"
    valid = check_range(places, math.prod(sizes), advice, op=op)
    rows = (math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:]))
    # Where nothing can raise, an index out of range is clipped, and puts a NaN there.
    values = jnp.where(valid, x, jnp.nan).reshape(rows)
    zeros = jnp.zeros((rows[0], math.prod(sizes)), x.dtype)
    placed = jax.vmap(_place)(zeros, values, places.reshape(rows))
    return jnp.reshape(placed, (*x.shape[:-rank], *sizes)).astype(x.dtype)


def _wanted_sizes(
    output_size: Sequence[int], usual: PerAxis, stride: PerAxis, x: Array, *, op: str
) -> PerAxis:
    rank = len(usual)
    if not isinstance(output_size, Sequence) or len(output_size) not in (rank, rank + 2, x.ndim):
        raise ShapeError(
            f"takes an output_size of {rank} or {x.ndim} sizes for {x.shape}, got {output_size}",
            op=op,
        )
    wanted = per_axis("output_size", output_size[-rank:], rank, op=op)
    for size, middle, step in zip(wanted, usual, stride, strict=True):
        if size <= middle - step or size >= middle + step:
            raise ShapeError(
                f"can give sizes less than a stride of {stride} from {usual} for {x.shape}, not "
                f"{wanted}",
                op=op,
            )
    return wanted


@jax.custom_jvp
def _place(zeros: Array, values: Array, places: Array) -> Array:
    # Of the values that name one place, the last wins. A GPU's scatter would take any of them.
    last = jnp.full(zeros.shape, -1).at[places].max(jnp.arange(places.size), mode="clip")
    return jnp.where(last >= 0, values[last], zeros)


@_place.defjvp
def _place_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    # As in PyTorch, every window that names a place gets its gradient, not only the last.
    zeros, _, places = primals
    return _place(*primals), zeros.at[places].add(tangents[1], mode="clip")
