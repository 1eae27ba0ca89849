"""Splits an array on the host over devices a few rows at a time, so it is never held twice."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

HostArray: TypeAlias = np.ndarray[Any, Any]

_ALIGNMENT = 64
"""On a CPU, JAX takes over memory that starts at a multiple of this, and copies any other."""
_LEAST, _MOST = 2**14, 2**20
"""The bounds of how many elements are handled at a time."""


class Rows(NamedTuple):
    """An array with one axis or more, of which only a range of rows is in memory at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[slice], HostArray]


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """An empty array whose memory JAX on a CPU takes over, where it would copy another's."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def split(rows: Rows, sharding: jax.sharding.Sharding) -> jax.Array:
    """The array with that sharding. Each device gets only its own shard."""
    indices = sharding.addressable_devices_indices_map(rows.shape)
    shape = sharding.shard_shape(rows.shape)
    distinct = {str(index): index for index in indices.values()}
    shards = {key: aligned(shape, rows.dtype) for key in distinct}
    for key, place, piece in _pieces(rows, distinct):
        shards[key][place] = piece
    placed = [jax.device_put(shards[str(index)], device) for device, index in indices.items()]
    array: jax.Array = jax.make_array_from_single_device_arrays(rows.shape, sharding, placed)
    return array.block_until_ready()  # a transfer holds on to its source


def equal(rows: Rows, array: jax.Array, equal_nan: bool) -> bool:
    """Whether the rows have the values of this process's shards of the array."""
    shards = {str(shard.index): shard for shard in array.addressable_shards}
    held = {key: np.asarray(shard.data) for key, shard in shards.items()}
    pieces = _pieces(rows, {key: shard.index for key, shard in shards.items()})
    return all(np.array_equal(held[key][place], piece, equal_nan) for key, place, piece in pieces)


def _pieces(rows: Rows, indices: dict[str, Any]) -> Iterator[tuple[str, slice, HostArray]]:
    """Every piece of each shard: the shard's key, the rows of it, and their values."""
    height, width = rows.shape[0], max(math.prod(rows.shape[1:]), 1)
    step = max(min(max(height * width // 16, _LEAST), _MOST) // width, 1)
    for start in range(0, height, step):
        stop, chunk = min(start + step, height), None
        for key, (first, *others) in indices.items():
            top, bottom, _ = first.indices(height)
            low, high = max(top, start), min(bottom, stop)
            if low < high:
                chunk = rows.read(slice(start, stop)) if chunk is None else chunk
                piece = chunk[(slice(low - start, high - start), *others)]
                yield key, slice(low - top, high - top), piece
