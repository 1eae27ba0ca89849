"""Device contexts and storage properties: where arrays live and kernels run."""

from modkit.devices.contexts import (
    CPUContext,
    CustomContext,
    DeviceContext,
    DeviceLike,
    GPUContext,
    GPUPinnedContext,
    TPUContext,
    XPUContext,
    device,
)
from modkit.devices.storage import (
    LocalProperties,
    ShardedProperties,
    StorageProperties,
    storage_properties,
)

__all__ = [
    "CPUContext",
    "CustomContext",
    "DeviceContext",
    "DeviceLike",
    "GPUContext",
    "GPUPinnedContext",
    "LocalProperties",
    "ShardedProperties",
    "StorageProperties",
    "TPUContext",
    "XPUContext",
    "device",
    "storage_properties",
]
