"""What layers over ``(N, C, *spatial)`` share: the input's axes, and where windows lie on them."""

from typing import TypeAlias

import numpy as np
from jax import Array
from numpy.typing import NDArray

from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import IntOrInts, check_int, per_axis
from modkit.nn.functional.resampling import tables_for
from modkit.types.tensor_type import is_symbolic

PerAxis: TypeAlias = tuple[int, ...]
Pairs: TypeAlias = tuple[tuple[int, int], ...]
"""For each spatial axis, the padding before it and after it."""
OutputSize: TypeAlias = int | tuple[int | None, ...] | list[int] | list[int | None]

SPATIAL_NAMES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def check_spatial(x: Array, rank: int, *, op: str) -> None:
    """Refuse ``x`` unless it is ``(N, C, *spatial)`` or ``(C, *spatial)``; only N may be 0."""
    if x.ndim != rank + 1 and x.ndim != rank + 2:
        axes = f"channels, {SPATIAL_NAMES[rank]}"
        raise ShapeError(f"takes (batch, {axes}) or ({axes}), got {x.shape}", op=op)
    for size in x.shape[-rank - 1 :]:
        if size == 0:
            raise ShapeError(f"takes no empty axis but the batch, got {x.shape}", op=op)


def check_channels(x: Array, axis: int, channels: int, *, op: str) -> None:
    """Refuse ``x`` unless it has this many channels, on ``axis``."""
    if x.shape[axis] != channels:
        cure = ""
        if x.shape[-1] == channels:
            cure = f". If the channels are last, use jnp.moveaxis(x, -1, {axis % x.ndim})"
        elif channels == 1 and axis == -x.ndim:
            cure = ". If that is a batch, add the channel axis with x[:, None]"
        raise ShapeError(
            f"takes {channels} channels, got {x.shape[axis]} in {x.shape}{cure}", op=op
        )


def with_batch(x: Array, rank: int) -> Array:
    """``x``, with a batch axis of size 1 if it had none."""
    return x[None] if x.ndim == rank + 1 else x


def batched_like(y: Array, x: Array) -> Array:
    """``y``, without its batch axis if ``x`` came without one."""
    return y if y.ndim == x.ndim else y[0]


def check_window_fits(
    x: Array, window: PerAxis, dilation: PerAxis, padding: Pairs, *, op: str
) -> None:
    """Refuse an input on which not even one window lies."""
    sizes = x.shape[-len(window) :]
    least = tuple(
        d * (k - 1) + 1 - low - high
        for k, d, (low, high) in zip(window, dilation, padding, strict=True)
    )
    for size, needed in zip(sizes, least, strict=True):
        if size < needed:
            raise ShapeError(
                f"has a window of {window}, which does not fit in {sizes} of {x.shape}", op=op
            )


def pool_arguments(
    rank: int,
    kernel_size: IntOrInts,
    stride: IntOrInts | None,
    padding: IntOrInts,
    *,
    op: str,
) -> tuple[PerAxis, PerAxis, PerAxis]:
    """A pooling's window, stride and padding, checked and spelt out for each axis."""
    window = per_axis("kernel_size", kernel_size, rank, op=op)
    steps = window if stride is None else per_axis("stride", stride, rank, op=op)
    margins = per_axis("padding", padding, rank, 0, op=op)
    for size, margin in zip(window, margins, strict=True):
        if margin > size // 2:
            raise ArgumentError(
                f"needs padding of at most half of kernel_size {window}, got {margins}", op=op
            )
    return window, steps, margins


def pool_padding(
    x: Array,
    window: PerAxis,
    stride: PerAxis,
    margins: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    *,
    op: str,
) -> Pairs:
    """The padding within which exactly the wanted windows fit whole.

    ``ceil_mode`` adds a last, partial window, unless that would start beyond the input.
    """
    pairs = []
    for size, k, step, margin, d in zip(
        x.shape[-len(window) :], window, stride, margins, dilation, strict=True
    ):
        overhang = 0
        if ceil_mode and is_symbolic(size):  # the most that any size needs adds no other window
            overhang = min(step - 1, d * (k - 1) - margin)
        elif ceil_mode:
            last_start = size + 2 * margin - (d * (k - 1) + 1)
            overhang = -last_start % step
            if last_start + overhang >= size + margin or last_start + overhang < 0:
                overhang = 0
        pairs.append((margin, margin + overhang))
    check_window_fits(x, window, dilation, tuple(pairs), op=op)
    return tuple(pairs)


def output_sizes(output_size: OutputSize, rank: int, *, op: str) -> tuple[int | None, ...]:
    """An adaptive pooling's size for each axis, checked; ``None`` keeps the input's."""
    if not isinstance(output_size, (tuple, list)):
        return per_axis("output_size", output_size, rank, op=op)
    if len(output_size) != rank:
        raise ArgumentError(f"needs one size or {rank} for output_size, got {output_size}", op=op)
    for size in output_size:
        if size is not None:
            check_int("output_size", size, op=op)
    return tuple(output_size)


def adaptive_sizes(x: Array, output_size: OutputSize, rank: int, *, op: str) -> PerAxis:
    """The spatial shape to which an adaptive pooling brings ``x``."""
    wanted = output_sizes(output_size, rank, op=op)
    check_spatial(x, rank, op=op)
    return tuple(
        size if count is None else count
        for size, count in zip(x.shape[-rank:], wanted, strict=True)
    )


def adaptive_windows(size: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The positions that ``count`` windows cover in ``size``, a row each, and which are real.

    Window ``i`` runs from ``floor(i * size / count)`` to ``ceil((i + 1) * size / count)``, so
    windows can overlap, and rows shorter than the longest are filled out.
    """
    xp = tables_for(size, count)
    index = xp.arange(count)[:, None]
    start, stop = index * size // count, -(-(index + 1) * size // count)
    positions = start + xp.arange((stop - start).max() if xp is np else size // count + 2)
    return positions, positions < stop
