"""Memory for a step's temporaries on the CPU, kept from one step to the next.

XLA asks ``malloc`` for a call's temporaries in one block. A large block goes back to the system
when the call ends, so every step would fault all its pages in again, which can take a third of
its time. But XLA also puts temporaries into an output's memory until that output is written. So a
step takes spare arrays, donated, and overwrites them last.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.kernels.cpu.passes.lifetimes import temporaries

Sizes = tuple[int, ...]

_SMALLEST = 2**17
_LEFT_TO_MALLOC = 2**24
"""The bytes that need no spare arrays: half of what glibc serves without ``mmap``, to be safe."""
_CACHED = 2**21
_MOST = 2**30


class Workspace:
    """A Trainer's spare arrays: a set for each shape of batch, while they fit in ``_MOST``."""

    def __init__(self) -> None:
        self._sets: dict[Sizes, list[jax.Array]] = {}

    def sizes_for(self, slots: Sequence[int]) -> Sizes:
        """The bytes of a step's spare arrays, which would hold the larger of its ``slots``."""
        left, room, sizes = sum(slots), _MOST - sum(map(sum, self._sets)), []
        for size in slots if left > _LEFT_TO_MALLOC else ():
            if left > _LEFT_TO_MALLOC // 2 and size <= room:
                sizes.append(size)
                left, room = left - size, room - size
        self._sets.setdefault(tuple(sizes), [])
        return tuple(sizes)

    def lend(self, sizes: Sizes, home: jax.Array) -> list[jax.Array]:
        """Arrays of these sizes beside ``home``. A step that fails never gives them back."""
        spare, self._sets[sizes] = self._sets[sizes], []
        if not spare or spare[0].sharding != home.sharding:
            blanks = [np.zeros(-(-size // 4), np.float32) for size in sizes]
            place = home.sharding if home.committed else None
            spare = jax.device_put(blanks, place, may_alias=False)
        return spare

    def take_back(self, sizes: Sizes, spare: list[jax.Array]) -> None:
        self._sets[sizes] = spare


def slots_of(closed: Any) -> list[int]:
    """The bytes of each piece of memory that XLA would want for a jaxpr's temporaries.

    As in XLA, from the largest down each temporary takes the smallest slot that is free for it.
    """
    arrays = temporaries(closed, _SMALLEST)
    sizes: list[int] = []
    busy: list[int] = []
    for array in sorted(arrays, key=lambda array: -array.nbytes):
        during = (2 << array.last) - (1 << array.first)  # a bit for each moment
        slot = next((i for i in reversed(range(len(busy))) if not busy[i] & during), None)
        if slot is None:
            sizes.append(array.nbytes)
            busy.append(during)
        else:
            busy[slot] |= during
    return sizes


def overwritten(spare: Sequence[jax.Array], last: jax.Array) -> list[jax.Array]:
    """Outputs to take the place of ``spare``, which cannot be written before ``last`` is."""
    mark = jnp.any(last.ravel()[:1] != 0).astype(np.float32)
    for array in spare:  # JAX would drop an argument that is not read; XLA drops an empty read
        mark += jax.lax.slice(array, (0,), (0,)).sum()
    # XLA fills one of several equal arrays and copies it. That saves code, and time if it is small.
    return [
        jnp.full(array.shape, mark + index if array.nbytes > _CACHED else mark)
        for index, array in enumerate(spare)
    ]
