"""Reads safetensors files, ours or anyone's, whole or in shards, one tensor at a time."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open

from modkit.checkpoints import contents
from modkit.checkpoints.contents import Source
from modkit.core.graph.state_dict import is_split
from modkit.core.state.cells import Cell
from modkit.core.state.shards import HostArray, Rows, aligned
from modkit.errors import CheckpointError

_USUAL = ("model.safetensors", "model.safetensors.index.json")
_INDEX = re.compile(r".*\.safetensors\.index\b.*\.json", re.IGNORECASE)
_WHOLE = re.compile(r"(?!.*-\d+-of-\d+).*\.safetensors", re.IGNORECASE)
_PICKLE = re.compile(rb"PK\x03\x04|\x80[\x02-\x05][^\0]")

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(jnp.bfloat16),
    "F8_E4M3": np.dtype(jnp.float8_e4m3fn),
    "F8_E5M2": np.dtype(jnp.float8_e5m2),
    "C64": np.dtype(np.complex64),
}


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Open a file, an index of shards, or a folder with either."""
    if path.is_dir():
        path = _find_in(path)
    elif len(path.parts) == 2 and not path.parent.exists():
        raise CheckpointError(
            f"could not read {path}: there is no such file. If it names a model on Hugging "
            "Face, pass hf_hub_download(name, 'model.safetensors')."
        )
    if path.suffix.lower() == ".json" and not _is_safetensors(path):
        yield _Shards(path)
    else:
        with _opened_file(path) as file:
            yield file


def _find_in(folder: Path) -> Path:
    """The file with the usual name, or else the only one that holds or lists weights."""
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    found = (
        [name for name in _USUAL if name in names][:1]
        or [name for name in names if _INDEX.fullmatch(name) or _WHOLE.fullmatch(name)]
        or [name for name in names if name == "pytorch_model.bin"]  # its error says how to convert
    )
    if len(found) != 1:
        choice = f". Give the path of one of {found}" if found else ""
        raise CheckpointError(f"{folder} is a folder with no {' or '.join(_USUAL)}{choice}")
    return folder / found[0]


def _is_safetensors(path: Path) -> bool:
    """Whether a file starts with the length of a header, as no text does."""
    with _naming(path), path.open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except (OSError, ValueError) as error:
        raise CheckpointError(f"could not read {path}: {error}") from error


@contextmanager
def _opened_file(path: Path) -> Iterator[Source]:
    with _naming(path):
        file = path.open("rb")
    with file:
        yield _File(path, file)


class _Shards:
    """The files that an index lists."""

    def __init__(self, index: Path) -> None:
        self._index = index
        self._shards: dict[Path, list[str]] = {}
        try:
            homes = json.loads(index.read_bytes())["weight_map"]
            for name, home in homes.items():
                self._shards.setdefault(index.with_name(home), []).append(name)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise CheckpointError(
                f"{index} is not an index of shards beside it: {error!r}"
            ) from error
        self.names: Collection[str] = homes.keys()
        self.metadata: dict[str, str] = {}

    def tensors(self, wanted: Mapping[str, Cell | None]) -> Iterator[tuple[str, Any]]:
        for path, names in self._shards.items():
            with _opened_file(path) as shard:
                if absent := [f"{n} in {path.name}" for n in names if n not in shard.names]:
                    raise CheckpointError(
                        f"{self._index} lists tensors that are not there: {', '.join(absent)}"
                    )
                yield from shard.tensors({n: wanted[n] for n in names if n in wanted})


class _File:
    """One safetensors file.

    The library vets the layout. Its own reader would cost a second copy, and lacks float8.
    """

    def __init__(self, path: Path, file: BufferedReader) -> None:
        self._path, self._file = path, file
        with _naming(path):
            _vet(path, file)
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        self._start = file.tell()
        self.metadata: dict[str, str] = header.pop("__metadata__", None) or {}
        contents.check_format(self.metadata, path)
        self._entries = dict(sorted(header.items(), key=lambda item: item[1]["data_offsets"]))
        self.names: Collection[str] = self._entries.keys()
        if unknown := [
            f"{n} ({e['dtype']})" for n, e in header.items() if e["dtype"] not in DTYPES
        ]:
            listed = ", ".join(unknown)
            raise CheckpointError(f"{path} has dtypes that modkit does not read: {listed}")

    def tensors(self, wanted: Mapping[str, Cell | None]) -> Iterator[tuple[str, Any]]:
        """A tensor for a cell on several devices comes as ``Rows``, and is never whole."""
        ours = contents.is_ours(self.metadata)
        sums: dict[str, list[Future[int]]] = {}
        with _naming(self._path), ThreadPoolExecutor(2) as pool:
            for name, entry in self._entries.items():
                start, end = (self._start + offset for offset in entry["data_offsets"])
                shape, dtype, cell = tuple(entry["shape"]), DTYPES[entry["dtype"]], wanted.get(name)
                in_rows = cell is not None and is_split(cell)
                summed = sums[name] = []
                self._file.seek(start)
                if name in wanted and not in_rows:
                    tensor = aligned(shape, dtype)
                    filled = map(self._fill, contents.blocks(tensor))
                    summed += [pool.submit(contents.block_sum, block) for block in filled if ours]
                    yield name, tensor
                    del tensor, filled  # before the next is read
                elif ours:  # the checksum covers it, so it passes through a block at a time
                    summed += self._sum_in_passing(end - start, pool)
                if in_rows:
                    yield name, Rows(shape, dtype, partial(self._rows, start, shape, dtype))
        if ours:
            self._verify(sums)

    def _sum_in_passing(self, size: int, pool: ThreadPoolExecutor) -> Iterator[Future[int]]:
        spare = np.empty(min(contents.BLOCK, size), np.uint8).data
        for offset in range(0, size, contents.BLOCK):
            yield (total := pool.submit(contents.block_sum, self._fill(spare[: size - offset])))
            total.result()

    def _rows(self, start: int, shape: tuple[int, ...], dtype: Any, rows: slice) -> HostArray:
        array = np.empty((rows.stop - rows.start, *shape[1:]), dtype)
        with _naming(self._path):
            self._file.seek(start + rows.start * (array.nbytes // len(array)))
            self._fill(array.reshape(-1).view(np.uint8).data)
        return array

    def _fill(self, block: memoryview) -> memoryview:
        if self._file.readinto(block) != len(block):
            raise OSError("it was truncated while it was read")
        return block

    def _verify(self, sums: Mapping[str, list[Future[int]]]) -> None:
        digests = {
            name: (DTYPES[e["dtype"]].name, tuple(e["shape"]), [s.result() for s in sums[name]])
            for name, e in self._entries.items()
        }
        if contents.checksum(digests, self.metadata) != self.metadata.get(contents.CHECKSUM_KEY):
            raise CheckpointError(
                f"{self._path} is damaged: its contents do not match their checksum"
            )


def _vet(path: Path, file: BufferedReader) -> None:
    """Raise unless the header is sound, and its tensors cover the rest of the file exactly."""
    try:
        with safe_open(path, "numpy", backend="pread"):
            return
    except SafetensorError as error:
        start = file.read(64)
        if _PICKLE.match(start):
            what = (
                "a pickle or a zip archive, as from torch.save. Loading one can run code, so "
                "modkit does not. Convert it with safetensors.torch.save_file("
                "{name: tensor.contiguous().clone() for name, tensor in "
                f"torch.load({str(path)!r}, 'cpu', weights_only=True).items()}}, "
                "'model.safetensors')"
            )
        elif start.startswith(b"version https://git-lfs"):
            what = "a Git LFS pointer, not the weights: run `git lfs pull`"
        else:
            what = f"truncated, damaged or not a safetensors file: {error}" if start else "empty"
        raise CheckpointError(f"{path} is {what}") from error
