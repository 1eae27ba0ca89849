"""What a checkpoint holds: format 1.

The model's tensors have their ``state_dict`` names. A Trainer's are under ``trainer/``. The
metadata has ``modkit.format``, a Trainer's counters as JSON in ``modkit.trainer``, and
``modkit.checksum``, which covers all the rest.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np

from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module import error_hints
from modkit.core.module.base import Module
from modkit.errors import ArgumentTypeError, CheckpointError

FORMAT = 1
FORMAT_KEY, TRAINER_KEY, CHECKSUM_KEY = "modkit.format", "modkit.trainer", "modkit.checksum"
TRAINER_PREFIX = "trainer/"
ASIDE_PREFIX = f"{TRAINER_PREFIX}aside/"
# Both sizes, in bytes, are part of the format.
_ROW = 8 * 1023
"""An odd number of words, so that a row of equal words sums to zero only if they are zero."""
_BLOCK = 513 * _ROW

HostArray: TypeAlias = np.ndarray[Any, Any]
Contents: TypeAlias = tuple[dict[str, Any], dict[str, str]]
"""The tensors and the metadata."""


class Snapshot(NamedTuple):
    """All of a Trainer but its model. The arrays are valid until its next step."""

    arrays: dict[str, jax.Array]
    """The optimizer's state, which is restored in this order."""
    aside: dict[str, jax.Array]
    """That of layers which were trained, and are frozen now."""
    notes: dict[str, Any]
    """The counters, as JSON."""


@runtime_checkable
class Resumable(Protocol):
    """A Trainer, as far as checkpoints know it."""

    @property
    def model(self) -> Module | ModuleHolder[Any]: ...
    def check(self) -> None: ...
    def _snapshot(self) -> Snapshot: ...
    def _restore(self, saved: Snapshot) -> None: ...


Target: TypeAlias = Module | ModuleHolder[Any] | Resumable


def parts(target: object) -> tuple[Module, Resumable | None]:
    """The module to save or load, and its Trainer if that was given."""
    if isinstance(target, Module | ModuleHolder):
        return module_of(target), None
    if isinstance(target, Resumable):
        return module_of(target.model), target
    got = error_hints.not_a_module(target)
    raise ArgumentTypeError(f"expected a module, a holder or a Trainer and then a path, got {got}")


def blocks(array: HostArray) -> list[memoryview]:
    """The memory of a contiguous array, in the pieces that are summed."""
    memory = array.reshape(-1).view(np.uint8).data
    return [memory[start : start + _BLOCK] for start in range(0, len(memory), _BLOCK)]


def _block_sum(block: memoryview) -> int:
    """The CRC-32 of a block's row sums, column sums and remainder.

    A CRC of every byte would take longer than reading the file. Damage hides from these sums only
    if it cancels out in every row and every column, which takes four words or more.
    """
    rows = len(block) // _ROW
    total = zlib.crc32(block[rows * _ROW :])
    if rows:
        table = np.frombuffer(block[: rows * _ROW], np.uint64).reshape(rows, -1)
        for axis in (0, 1):
            total = zlib.crc32(table.sum(axis).data, total)
    return total


def checksum(
    tensors: Mapping[str, HostArray], metadata: Mapping[str, str], filled: Iterable[memoryview]
) -> str:
    """The sum of a file. ``filled`` gives every tensor's blocks in turn, each once it is ready."""
    with ThreadPoolExecutor(2) as pool:
        sums = pool.map(_block_sum, filled)
    digests = {
        name: (array.dtype.name, array.shape, [next(sums) for _ in blocks(array)])
        for name, array in tensors.items()
    }
    rest = {key: value for key, value in metadata.items() if key != CHECKSUM_KEY}
    return f"{zlib.crc32(json.dumps([digests, rest], sort_keys=True).encode()):08x}"


def is_ours(metadata: Mapping[str, str]) -> bool:
    """Any one key will do, so that damage to another does not turn the checks off."""
    return not metadata.keys().isdisjoint((FORMAT_KEY, TRAINER_KEY, CHECKSUM_KEY))


def check_format(metadata: Mapping[str, str], path: object) -> None:
    version = metadata.get(FORMAT_KEY, "")
    if is_ours(metadata) and version != str(FORMAT):
        raise CheckpointError(
            f"{path} has format {version!r}, and this modkit reads up to {FORMAT}. It is from a "
            "later release, or damaged."
        )
