"""A context for each kind of device, and the look-up of one by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import jax
from jax.extend.backend import backends
from jax.sharding import Sharding

from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.types import Kind, register_kind

PINNED = "pinned_host"


@dataclass(frozen=True)
class DeviceContext(Kind, base=True):
    """One device of this process, with one of its memories. ``mk.device`` takes its ``str``."""

    jax_device: jax.Device

    engine: ClassVar[str] = "other"
    """The name of the kernel list that serves this kind of device."""
    backends: ClassVar[tuple[str, ...]] = ()
    """JAX's names for the back ends that have such devices."""

    @property
    def platform(self) -> str:
        """``"cpu"``, ``"gpu"``, ``"tpu"`` or a plugin's name."""
        return str(self.jax_device.platform)

    @property
    def memory_kind(self) -> str:
        """JAX's name for the memory that keeps this context's arrays."""
        return str(self.jax_device.default_memory().kind)

    @property
    def sharding(self) -> Sharding:
        """What ``jax.device_put`` takes to put an array here."""
        single: Sharding = jax.sharding.make_single_device_sharding(self.jax_device)
        return single.with_memory_kind(self.memory_kind)

    def __str__(self) -> str:
        pinned = "_pinned" if self.memory_kind == PINNED else ""
        return f"{self.platform}{pinned}:{_index(self.jax_device)}"


@register_kind
class CPUContext(DeviceContext):
    """The host's processor."""

    engine, backends = "cpu", ("cpu",)


@register_kind
class GPUContext(DeviceContext):
    """A CUDA or ROCm device."""

    engine, backends = "gpu", ("cuda", "rocm")


@register_kind
class GPUPinnedContext(DeviceContext):
    """Pinned host memory, from which ``jax_device`` fetches arrays as it needs them.

    JAX offers it beside a TPU and a CPU too.
    """

    engine = "gpu"

    @property
    def memory_kind(self) -> str:
        """``"pinned_host"``."""
        return PINNED


@register_kind
class TPUContext(DeviceContext):
    """A TPU core."""

    engine, backends = "tpu", ("tpu",)


@register_kind
class XPUContext(DeviceContext):
    """A device of the ``xpu`` plugin."""


@register_kind
class CustomContext(DeviceContext):
    """A device of any other PJRT plugin."""


DeviceLike: TypeAlias = str | jax.Device | DeviceContext
"""A device's name, a ``jax.Device`` or a context."""

_CONTEXTS = {"cpu": CPUContext, "gpu": GPUContext, "tpu": TPUContext, "xpu": XPUContext}

ENGINES = {kind.engine: kind.backends for kind in _CONTEXTS.values()}
"""Each engine, with JAX's names for its platforms. The last serves every other platform."""


def device(spec: DeviceLike) -> DeviceContext:
    """The context of a device, given as ``"cpu"``, ``"gpu:1"``, ``"cuda"`` or a ``jax.Device``.

    ``"gpu_pinned:1"`` is that device's pinned host memory, and ``"pinned"`` the default device's.
    """
    if isinstance(spec, DeviceContext):
        return spec
    if isinstance(spec, jax.Device):
        return _CONTEXTS.get(spec.platform, CustomContext)(spec)
    if not isinstance(spec, str):
        raise ArgumentTypeError(
            f"a device is a name such as 'gpu:0', a jax.Device or a context, got {spec!r}"
        )
    name = f"{jax.default_backend()}_pinned" if spec == "pinned" else spec
    for backend, context in _present():
        names = (str(context), backend + str(context).removeprefix(context.platform))
        if name in names or f"{name}:0" in names:
            return context
    present = ", ".join(str(context) for _, context in _present())
    raise ArgumentError(f"there is no device {spec!r}; present: {present}")


def _present() -> Iterator[tuple[str, DeviceContext]]:
    for backend, client in backends().items():
        for each in client.local_devices():
            yield backend, device(each)
            if any(memory.kind == PINNED for memory in each.addressable_memories()):
                yield backend, GPUPinnedContext(each)


def _index(jax_device: jax.Device) -> int | str:
    local = jax_device.client.local_devices()
    return local.index(jax_device) if jax_device in local else f"remote{jax_device.id}"
