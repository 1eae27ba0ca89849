"""Reads safetensors files, ours or anyone's, whole or in shards."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open

from modkit.checkpoints import contents
from modkit.checkpoints.contents import Contents, HostArray
from modkit.errors import CheckpointError

# PyTorch's pickles come last, and only so that the error says how to convert them.
_IN_A_FOLDER = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_PICKLE = re.compile(rb"PK\x03\x04|\x80[\x02-\x05][^\0]")
_ALIGNMENT = 64
"""On a CPU, JAX takes over memory that starts at a multiple of this, and copies any other."""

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


def read(path: Path) -> Contents:
    """What is in a file, in an index of shards, or in a folder with either."""
    if path.is_dir():
        found = next((path / name for name in _IN_A_FOLDER if (path / name).exists()), None)
        if found is None:
            raise CheckpointError(f"{path} is a folder with no {' or '.join(_IN_A_FOLDER[:2])}")
        path = found
    elif len(path.parts) == 2 and not path.parent.exists():
        raise CheckpointError(
            f"could not read {path}: there is no such file. If it names a model on Hugging "
            "Face, pass hf_hub_download(name, 'model.safetensors')."
        )
    return _read_shards(path) if path.name.endswith(".index.json") else _read_file(path)


def _read_shards(index: Path) -> Contents:
    try:
        homes = json.loads(index.read_bytes())["weight_map"]
        shards = {name: index.with_name(name) for name in homes.values()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{index} is not an index of shards beside it: {error!r}") from error
    held = {name: _read_file(shard)[0] for name, shard in shards.items()}
    if absent := [f"{name} in {home}" for name, home in homes.items() if name not in held[home]]:
        raise CheckpointError(f"{index} lists tensors that are not there: {', '.join(absent)}")
    return {name: held[home][name] for name, home in homes.items()}, {}


def _read_file(path: Path) -> Contents:
    """The library vets the layout. Its own reader would cost a second copy, and lacks float8."""
    try:
        with path.open("rb") as file:
            _vet(path, file)
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            metadata = header.pop("__metadata__", None) or {}
            contents.check_format(metadata, path)
            names = sorted(header, key=lambda name: header[name]["data_offsets"])
            if unknown := [n for n in names if header[n]["dtype"] not in DTYPES]:
                listed = ", ".join(f"{name} ({header[name]['dtype']})" for name in unknown)
                raise CheckpointError(f"{path} has dtypes that modkit does not read: {listed}")
            tensors = {n: _aligned(header[n]["shape"], DTYPES[header[n]["dtype"]]) for n in names}
            filled = _fill(file, tensors.values())
            if not contents.is_ours(metadata):
                list(filled)
            elif contents.checksum(tensors, metadata, filled) != metadata.get(
                contents.CHECKSUM_KEY
            ):
                raise CheckpointError(
                    f"{path} is damaged: its contents do not match their checksum"
                )
    except CheckpointError:
        raise
    except (OSError, ValueError) as error:
        raise CheckpointError(f"could not read {path}: {error}") from error
    return tensors, metadata


def _aligned(shape: list[int], dtype: np.dtype[Any]) -> HostArray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def _fill(file: BufferedReader, tensors: Iterable[HostArray]) -> Iterator[memoryview]:
    for tensor in tensors:
        for block in contents.blocks(tensor):
            if file.readinto(block) != len(block):
                raise OSError("it was truncated while it was read")
            yield block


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
                f"torch.load({str(path)!r}, weights_only=True), 'model.safetensors')"
            )
        elif start.startswith(b"version https://git-lfs"):
            what = "a Git LFS pointer, not the weights: run `git lfs pull`"
        else:
            what = f"truncated, damaged or not a safetensors file: {error}" if start else "empty"
        raise CheckpointError(f"{path} is {what}") from error
