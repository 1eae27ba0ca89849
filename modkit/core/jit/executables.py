"""Compiled programs: found in memory or on disk, or else compiled, and bounded in number."""

from __future__ import annotations

import copyreg
import itertools
import json
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.experimental.layout import Layout

from modkit import kernels
from modkit.core.jit import disk_cache
from modkit.core.jit.digests import placement
from modkit.core.state.invalidation import clear_jax_caches

_LIMITS = ((256, 0), (68, 32_000), (8, 52_000))
"""Pairs of counts, of programs and of memory maps. Programs are dropped while both are exceeded.

A program takes hundreds or thousands of maps, and Linux ends a process at 65,530. Their number is
also a fair measure of the memory that programs take: about 50 KiB for each map.
"""
_DROPS_PER_CLEARING = 32
"""JAX keeps the traces of ``jax.numpy``'s functions for every shape, without a bound."""

_drops = itertools.count(1)
_clock = itertools.count()

_HIT = "/jax/compilation_cache/cache_hits"
_jax_events: Counter[str] = Counter()
jax.monitoring.register_event_listener(lambda event, **_: _jax_events.update([event]))

# JAX pickles this singleton as a copy, with which a loaded program's types would match no others.
copyreg.pickle(type(Layout.AUTO), lambda _: (getattr, (Layout, "AUTO")))


class Executable:
    """A compiled program, until it is dropped to make room for others."""

    def __init__(self, compiled: jax.stages.Compiled) -> None:
        self._compiled: jax.stages.Compiled | None = compiled
        self._call: Callable[..., Any] | None = None
        self.last_used = next(_clock)

    def callable(self) -> Callable[..., Any] | None:
        """The function to call, or None if it has been dropped. It counts as a use."""
        self.last_used = next(_clock)
        if self._call is None:
            # After its first call, this is the C++ function that `Compiled.__call__` wraps. With
            # no bytecode between its return and the caller, Ctrl-C cannot lose a result.
            self._call = getattr(self._compiled, "_call", None)
        return self._call or self._compiled

    def drop(self) -> None:
        self._compiled = self._call = None
        _alive.discard(self)


_alive: weakref.WeakSet[Executable] = weakref.WeakSet()
_by_key: weakref.WeakValueDictionary[str, Executable] = weakref.WeakValueDictionary()


def signature(arguments: object) -> tuple[Hashable, ...]:
    """What a compiled program needs to be the same in its arguments: types and devices."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, *(
        (leaf.aval, leaf.sharding, leaf.committed)
        if isinstance(leaf, jax.Array)
        else (jax.typeof(leaf), None, False)
        for leaf in leaves
    )


def executable(
    function: Callable[..., list[Any]],
    arguments: Sequence[Any],
    donated: Sequence[int],
    digest: str | None,
) -> Executable:
    """``function``, which returns a list of arrays, compiled for these arguments.

    ``digest`` must settle what the function computes. Without one, it is always compiled.
    """
    key = digest and _key(digest, arguments, donated)
    if key and (found := _by_key.get(key)) and found.callable():
        return found
    _make_room()
    compiled = _loaded(key, arguments) if key else None
    if compiled is None:
        hits = _jax_events[_HIT]
        compiled = kernels.jit(function, donated).trace(*arguments).lower().compile()
        # A program that came from JAX's own cache is serialized without its machine code.
        if key and hits == _jax_events[_HIT] and disk_cache.folder():
            _store(key, compiled)
    if donated:
        _check_memory(compiled)
    made = Executable(compiled)
    _alive.add(made)
    if key:
        _by_key[key] = made
    return made


def _check_memory(compiled: Any) -> None:
    """Raise now if a program's temporaries cannot be allocated.

    XLA finds that out only after it has consumed the donated arguments.
    """
    analysis = compiled.memory_analysis()  # None where the back end has none
    mebibytes = analysis.temp_size_in_bytes // 2**20 if analysis else 0
    try:
        for device in compiled.runtime_executable().local_devices() if mebibytes else ():
            if device.platform == "cpu":
                np.empty((mebibytes, 2**20), np.uint8)  # its pages are never touched
            else:
                with jax.set_mesh(None), jax.default_device(device):
                    jax.numpy.zeros((mebibytes, 2**20), np.uint8).block_until_ready()
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        raise MemoryError(
            f"this call needs {mebibytes / 2**10:.1f} GiB for its temporaries, and was not "
            "started. Use a smaller batch."
        ) from None


def _key(digest: str, arguments: Sequence[Any], donated: Sequence[int]) -> str:
    structure, *leaves = signature(arguments)
    # Most arrays share their place with others, and a description is slow to make.
    numbers: dict[Any, int] = {}
    order = [numbers.setdefault(leaf[1:], len(numbers)) for leaf in leaves]  # type: ignore[index]
    places = [(placement(sharding), committed) for sharding, committed in numbers]
    settings = sorted(jax.config.values.items()), placement(jax.sharding.get_mesh())
    return repr((digest, structure, order, places, list(donated), settings))


def _store(key: str, compiled: Any) -> None:
    try:
        payload, _, results = serialize_executable.serialize(compiled)
        devices = compiled.runtime_executable().local_devices()
    except Exception:  # not every program can be stored, nor on every platform
        return
    header = devices[0].platform, [device.id for device in devices], results.num_leaves
    disk_cache.write(key, json.dumps(header).encode() + b"\n" + payload)


def _loaded(key: str, arguments: Sequence[Any]) -> jax.stages.Compiled | None:
    if (contents := disk_cache.read(key)) is None:
        return None
    header, _, payload = contents.partition(b"\n")
    backend, ids, count = json.loads(header)
    trees = jax.tree.structure((tuple(arguments), {})), jax.tree.structure([0] * count)
    try:
        devices = {device.id: device for device in jax.devices(backend)}
        compiled: jax.stages.Compiled = serialize_executable.deserialize_and_load(
            payload, *trees, backend, [devices[number] for number in ids]
        )
    except Exception:  # it is compiled instead, and the entry replaced
        return None
    # If the types of its arguments did not survive the disk, nor did those of its results.
    types = list(map(jax.typeof, jax.tree.leaves(arguments)))
    return compiled if jax.tree.leaves(compiled.in_avals) == types else None


def _make_room() -> None:
    """Drop the least recently used programs, until there is room for one more."""
    for oldest in sorted(_alive, key=lambda each: each.last_used):
        count = len(_alive)
        if not any(count >= programs and _memory_maps() >= maps for programs, maps in _LIMITS):
            return
        oldest.drop()
        if next(_drops) % _DROPS_PER_CLEARING == 0:
            clear_jax_caches()


def _memory_maps() -> int:
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:  # not Linux
        return 0
