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
    moved = {}
    for cell in named_cells(module).values():
        array = cell.value
        if dtype is not None and jnp.issubdtype(array.dtype, jnp.floating):
            array = _cast(array, dtype)
        moved[cell] = array if device is None else on_device(array, device)
    with LOCK:
        invalidation.structure_changed()
        for cell, array in moved.items():
            cell.replace(array)


def _floating(element: ElementLike) -> np.dtype[Any]:
    wanted = element_type(element)
    if wanted.dtype is None or not jnp.issubdtype(wanted.dtype, jnp.floating):
        raise ArgumentError(f"a module is cast to a floating dtype, got {wanted}")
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
