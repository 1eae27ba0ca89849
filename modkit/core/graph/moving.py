"""``Module.to``: moves a module's arrays to a device, or casts them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit import devices
from modkit.core.graph.names import named_cells
from modkit.core.graph.state_dict import is_key
from modkit.core.objects import ModuleBase
from modkit.core.state import invalidation
from modkit.core.state.abstract import Unfilled
from modkit.core.state.cells import Buffer, Cell
from modkit.core.state.ownership import LOCK, is_eager
from modkit.devices import DeviceContext, DeviceLike, GPUPinnedContext
from modkit.devices.storage import fetched, is_on_host, stored_like
from modkit.errors import (
    ArgumentError,
    StateError,
)
from modkit.types.elements import ElementLike, element_type


def move(module: ModuleBase, device: DeviceContext | None, element: ElementLike | None) -> None:
    """Put every array on ``device``, and cast the floating ones to ``element``."""
    dtype = None if element is None else _floating(element)
    if not is_eager():
        raise StateError("move or cast a module outside of any transform")
    moved: dict[Cell, Any] = {}
    for cell in named_cells(module).values():
        wanted = _dtype_for(cell, dtype)
        if cell.is_abstract:
            sharding = cell.peek().sharding if device is None else device.sharding
            moved[cell] = Unfilled(cell.shape, wanted, sharding=sharding)
        else:
            array = _cast(cell.value, wanted)
            moved[cell] = array if device is None else on_device(array, device)
    with LOCK:
        invalidation.structure_changed()
        for cell, array in moved.items():
            cell.replace(array)


def _dtype_for(cell: Cell, dtype: np.dtype[Any] | None) -> np.dtype[Any]:
    if dtype is None or not jnp.issubdtype(cell.dtype, jnp.floating):
        return cell.dtype
    # In half precision a running average stops moving once its steps round to nothing.
    running = isinstance(cell, Buffer) and cell.averaged
    return np.dtype(np.float32) if running and dtype.itemsize < 4 else dtype


def _floating(element: ElementLike) -> np.dtype[Any]:
    wanted = element_type(element)
    if wanted.dtype is None or not jnp.issubdtype(wanted.dtype, jnp.inexact):
        raise ArgumentError(f"a module is cast to a floating or complex dtype, got {wanted}")
    if jax.dtypes.canonicalize_dtype(wanted.dtype) != wanted.dtype:
        raise ArgumentError(
            f"JAX has no {wanted} until you call jax.config.update('jax_enable_x64', True)"
        )
    return wanted.dtype


def on_device(array: jax.Array, device: DeviceLike) -> jax.Array:
    """The array in that device's memory."""
    context = devices.device(device)
    if is_key(array):  # its type would not say that it is on the host, so nothing would fetch it
        context = devices.device(context.jax_device)
    within = array.sharding.device_set == {context.jax_device}
    if not within and (is_on_host(array) or isinstance(context, GPUPinnedContext)):
        array = jax.device_put(fetched(array), context.jax_device)  # one change at a time
    placed: jax.Array = jax.device_put(array, context.sharding)
    return placed


def _cast(array: jax.Array, dtype: Any) -> jax.Array:
    if array.dtype == dtype:
        return array
    if array.committed:
        return stored_like(fetched(array).astype(dtype), array)
    on_host: jax.Array = jax.device_put(np.asarray(array).astype(dtype))  # compiles nothing
    return on_host
