"""Padding and cropping of an array's last axes."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ArgumentError, ShapeError
from modkit.kernels.ops.resampling import Table
from modkit.nn.arguments import check_choice, per_axis
from modkit.nn.functional.resampling import copied, tables_for
from modkit.nn.functional.windows import Pairs, check_spatial, with_batch
from modkit.nn.inputs import held_by


def pad(
    input: Operand, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Array:
    """Pad the last axes of ``x``. A negative amount crops.

    ``pad`` is ``(before, after)`` for the last axis, then for the one before it, and so on.
    ``mode`` is ``"constant"`` (with ``value``, by default 0), ``"reflect"``, ``"replicate"`` or
    ``"circular"``. The last three pad the 1 to 3 spatial axes of ``(N, C, *spatial)`` or
    ``(C, *spatial)``.
    """
    array = as_array(input)
    check_choice("mode", mode, ("constant", "reflect", "replicate", "circular"), op="pad")
    if not isinstance(pad, Sequence) or len(pad) % 2:
        raise ArgumentError(f"needs two amounts for each axis, got {pad!r}", op="pad")
    amounts, rank = per_axis("pad", pad, len(pad), None, op="pad"), len(pad) // 2
    pairs = tuple((amounts[2 * i], amounts[2 * i + 1]) for i in reversed(range(rank)))
    if mode == "constant":
        return _pad_with_constant(array, pairs, 0 if value is None else value)
    if value:
        raise ArgumentError(f"takes a value only in constant mode, not in {mode!r}", op="pad")
    if not 1 <= rank <= 3:
        raise ArgumentError(f"pads 1 to 3 axes in {mode!r} mode, not {rank}", op="pad")
    check_spatial(array, rank, op="pad")
    return pad_from_input(array, pairs, mode, op="pad")


def pad_from_input(x: Array, pairs: Pairs, mode: str, *, op: str) -> Array:
    """Pad the spatial axes with the input's own values. ``pairs`` is in the order of the axes."""
    for size, (before, after) in zip(x.shape[-len(pairs) :], pairs, strict=True):
        if size + before + after < 1:
            raise ShapeError(f"would crop away a whole axis of {x.shape}", op=op)
        # A reflection does not repeat the edge; a circle closes over what cropping has left.
        most = size - 1 if mode == "reflect" else size + min(before, 0) + min(after, 0)
        if mode != "replicate" and (before > most or after > most):
            raise ShapeError(
                f"can pad an axis of {size} by at most {most} in {mode!r} mode, "
                f"got {(before, after)} for {x.shape}",
                op=op,
            )
    # Between channels-last kernels, these gathers cost far less than jnp.pad's concatenations.
    rank = len(pairs)
    y, sizes = jnp.moveaxis(with_batch(x, rank), 1, -1), []
    for axis, (size, (before, after)) in enumerate(zip(x.shape[-rank:], pairs, strict=True), 1):
        sizes.append(size + before + after)
        if before != 0 or after != 0:
            y = copied(y, axis, _sources(size, before, after, mode))
    return jnp.reshape(jnp.moveaxis(y, -1, 1), (*x.shape[:-rank], *sizes)).astype(x.dtype)


def _sources(size: int, before: int, after: int, mode: str) -> Table:
    """For each position of a padded axis, the position of the input that it copies."""
    xp = tables_for(size, before, after)
    positions = xp.arange(before + size + after) - before
    if mode == "replicate":
        return xp.clip(positions, 0, size - 1)
    if mode == "reflect":
        return xp.where(positions < size, abs(positions), 2 * (size - 1) - positions)
    start, stop = max(-before, 0), size + min(after, 0)
    return start + (positions - start) % (stop - start)


def _pad_with_constant(x: Array, pairs: Pairs, value: float) -> Array:
    if len(pairs) > x.ndim:
        raise ShapeError(f"pads the last {len(pairs)} axes, got {x.shape}", op="pad")
    image = x.ndim >= 4 and len(pairs) == x.ndim - 2
    pairs = ((0, 0),) * (x.ndim - len(pairs)) + pairs
    for size, (before, after) in zip(x.shape, pairs, strict=True):
        cropped = -min(before, 0) - min(after, 0)
        if cropped > 0 and cropped > size:
            raise ShapeError(f"cannot crop {cropped} from an axis of {size} in {x.shape}", op="pad")
    fill = jnp.asarray(held_by(x, "value", value, op="pad"), x.dtype)
    amounts = [(low, high, 0) for low, high in pairs]
    if not image:
        return lax.pad(x, fill, amounts)
    # Padded channels-first, it would be transposed on its way from one kernel to the next.
    return jnp.moveaxis(lax.pad(jnp.moveaxis(x, 1, -1), fill, [*amounts[1:], (0, 0, 0)]), -1, 1)
