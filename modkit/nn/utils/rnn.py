"""Batches of sequences that differ in length."""

from collections.abc import Iterable
from typing import Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from modkit.core.state.host_arrays import host_copy
from modkit.errors import ArgumentError, ShapeError


def pad_sequence(
    sequences: Iterable[ArrayLike | list[int] | list[float]],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: Literal["left", "right"] = "right",
    *,
    multiple: int = 1,
) -> jax.Array:
    """Pad sequences of shape ``(length, *rest)`` to one length, and stack them.

    Outside of compiled code the padding is done by NumPy, so a new length compiles nothing.

    Args:
        sequences: Arrays or lists, which may differ only in their first axis.
        batch_first: Give ``(batch, length, *rest)`` in place of ``(length, batch, *rest)``.
        padding_value: What to pad with. The sequences' dtype must be able to hold it.
        padding_side: The end at which to pad.
        multiple: Round the length up to a multiple of this. Each length of batch compiles a
            program of its own, so ``multiple=32`` saves most of those compilations.
    """
    if padding_side not in ("left", "right"):
        raise ArgumentError(f"padding_side is 'left' or 'right', got {padding_side!r}")
    if not isinstance(multiple, int | np.integer) or multiple < 1:
        raise ArgumentError(f"multiple is a positive integer, got {multiple!r}")
    arrays = [s if isinstance(s, jax.core.Tracer) else host_copy(s) for s in sequences]
    if not arrays:
        raise ArgumentError("pad_sequence got no sequences")
    for index, array in enumerate(arrays):
        if not array.ndim or array.shape[1:] != arrays[0].shape[1:]:
            raise ShapeError(
                "pad_sequence takes sequences that differ only in their first axis, got shapes "
                f"{arrays[0].shape} at index 0 and {array.shape} at index {index}"
            )
    # An empty list has no dtype of its own, though NumPy gives it floats.
    dtype = jax.numpy.result_type(*([array for array in arrays if len(array)] or arrays))
    with np.errstate(all="ignore"):
        fill = np.asarray(padding_value).astype(dtype)
    if fill != padding_value and not jax.numpy.issubdtype(dtype, np.inexact):
        raise ArgumentError(f"sequences of {dtype} cannot be padded with {padding_value}")

    length = -(-max(map(len, arrays)) // multiple) * multiple
    traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    library = jax.numpy if traced else np
    rows = []
    for array in arrays:
        padding = np.broadcast_to(fill, (length - len(array), *array.shape[1:]))
        parts = [array.astype(dtype), padding]
        rows.append(library.concatenate(parts if padding_side == "right" else parts[::-1]))
    batch: jax.Array = jax.device_put(library.stack(rows, axis=0 if batch_first else 1))
    return batch
