"""What a checkpoint holds: format 1.

The model's tensors have their ``state_dict`` names. A Trainer's are under ``trainer/``. The
metadata has ``modkit.format``, a Trainer's counters as JSON in ``modkit.trainer``, and
``modkit.checksum``, which covers all the rest.
"""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np

from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module import error_hints
from modkit.core.module.base import Module
from modkit.core.state.cells import Cell
from modkit.core.state.shards import HostArray
from modkit.errors import ArgumentTypeError, CheckpointError

FORMAT = 1
FORMAT_KEY, TRAINER_KEY, CHECKSUM_KEY = "modkit.format", "modkit.trainer", "modkit.checksum"
PART_KEY = "modkit.part"
TRAINER_PREFIX = "trainer/"
ASIDE_PREFIX = f"{TRAINER_PREFIX}aside/"
# Both sizes, in bytes, are part of the format.
_ROW = 8 * 1023
"""An odd number of words, so that a row of equal words sums to zero only if they are zero."""
BLOCK = 513 * _ROW

Contents: TypeAlias = tuple[dict[str, Any], dict[str, str]]
"""The tensors and the metadata."""

Digest: TypeAlias = tuple[str, tuple[int, ...], list[int]]
"""A tensor as the checksum sees it: its dtype's name, its shape and the sum of each block."""


class Source(Protocol):
    """A checkpoint that is open for reading."""

    names: Collection[str]
    metadata: dict[str, str]

    def tensors(self, wanted: Mapping[str, Cell | None]) -> Iterator[tuple[str, Any]]:
        """Each tensor whose name is in ``wanted``, which gives the cell that it is for.

        Damage may be found only after the last, so nothing is to be changed until then.
        """


class Snapshot(NamedTuple):
    """All of a Trainer but its model. The arrays are valid until its next step."""

    arrays: dict[str, jax.Array]
    """The optimizer's state, which is restored in this order."""
    aside: dict[str, jax.Array]
    """The optimizer's state for layers that were trained and are frozen now."""
    notes: dict[str, Any]
    """The counters, as JSON."""


@runtime_checkable
class Resumable(Protocol):
    """The part of a Trainer that saving and loading use."""

    @property
    def model(self) -> Module | ModuleHolder[Any]: ...
    def check(self) -> None: ...
    def _snapshot(self) -> Snapshot: ...
    def _check_restorable(self) -> None: ...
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
    return [memory[start : start + BLOCK] for start in range(0, len(memory), BLOCK)]


def block_sum(block: memoryview) -> int:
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


def digests(tensors: Mapping[str, HostArray]) -> dict[str, Digest]:
    with ThreadPoolExecutor(2) as pool:
        sums = {name: pool.map(block_sum, blocks(array)) for name, array in tensors.items()}
    return {name: (a.dtype.name, a.shape, list(sums[name])) for name, a in tensors.items()}


def checksum(tensors: Mapping[str, Digest], metadata: Mapping[str, str]) -> str:
    """The checksum of a file, from the digest of each of its tensors."""
    rest = {key: value for key, value in metadata.items() if key != CHECKSUM_KEY}
    return f"{zlib.crc32(json.dumps([tensors, rest], sort_keys=True).encode()):08x}"


def is_ours(metadata: Mapping[str, str]) -> bool:
    """Whether modkit wrote the file. Any one key says so, since another may be damaged."""
    return not metadata.keys().isdisjoint((FORMAT_KEY, TRAINER_KEY, CHECKSUM_KEY))


def check_format(metadata: Mapping[str, str], path: object) -> None:
    version = metadata.get(FORMAT_KEY, "")
    if is_ours(metadata) and version != str(FORMAT):
        raise CheckpointError(
            f"{path} has format {version!r}, and this modkit reads up to {FORMAT}. It is from a "
            "later release, or damaged."
        )
