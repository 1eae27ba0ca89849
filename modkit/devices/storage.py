"""Storage properties: how an array lies in memory, and where."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

import jax
from jax.experimental.layout import Layout
from jax.sharding import Sharding

from modkit.devices.contexts import PINNED, DeviceContext, GPUPinnedContext, device
from modkit.errors import ArgumentTypeError
from modkit.types import DistTensor, Kind, register_kind, type_of
from modkit.types.elements import is_key_dtype

T = TypeVar("T")


@dataclass(frozen=True)
class StorageProperties(Kind, base=True):
    """The base of what :func:`storage_properties` gives."""

    layout: Layout
    """The order of the axes in memory, as ``major_to_minor``, and any tiling."""
    sharding: Sharding

    @property
    def memory_kind(self) -> str:
        """``"device"``, ``"pinned_host"`` or another of JAX's names."""
        return str(self.sharding.memory_kind)

    @property
    def contexts(self) -> tuple[DeviceContext, ...]:
        """Those of this process that hold some of the array."""
        context = GPUPinnedContext if self.memory_kind == PINNED else device
        return tuple(map(context, sorted(self.sharding.addressable_devices, key=attrgetter("id"))))


@register_kind
class LocalProperties(StorageProperties):
    """Of an array that lies whole on one device."""

    def __str__(self) -> str:
        return f"on {self.contexts[0]}"


@register_kind
@dataclass(frozen=True)
class ShardedProperties(StorageProperties):
    """Of a ``DistTensor``."""

    shard_shape: tuple[int, ...]
    """The shape of the part that each device has."""

    def __str__(self) -> str:
        how = "whole" if self.sharding.is_fully_replicated else f"in parts of {self.shard_shape}"
        return f"{how} on {self.sharding.num_devices} devices"


def storage_properties(array: jax.Array) -> StorageProperties:
    """An array's layout, memory kind and sharding. For a parameter, pass its ``.value``."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        what = "traced array" if isinstance(array, jax.Array) else type(array).__name__
        raise ArgumentTypeError(
            f"only a concrete JAX array has storage properties, got a {what} ({type_of(array)})"
        )
    stored: Any = jax.random.key_data(array) if is_key_dtype(array.dtype) else array
    if DistTensor.classof(array):
        part = array.sharding.shard_shape(array.shape)
        return ShardedProperties(stored.format.layout, array.sharding, part)
    return LocalProperties(stored.format.layout, array.sharding)


def is_on_host(array: object) -> bool:
    """Whether an array, traced or not, is in host memory, where its device cannot compute on it."""
    return isinstance(array, jax.Array) and jax.typeof(array).memory_space is jax.memory.Space.Host


def fetched(array: T) -> T:
    """The array in its device's own memory."""
    return jax.device_put(array, jax.memory.Space.Device) if is_on_host(array) else array


def stored_like(array: T, home: jax.Array) -> T:
    """The array back in host memory, if that is where ``home`` is."""
    return jax.device_put(array, jax.memory.Space.Host) if is_on_host(home) else array
