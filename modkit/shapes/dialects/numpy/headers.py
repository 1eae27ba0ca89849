"""Reads shapes and dtypes from the start of the files that NumPy loads."""

from __future__ import annotations

import ast
import zipfile
from typing import IO

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.libraries import NUMPY

_MAGIC, _LONGEST_HEADER, _MOST_ARRAYS = b"\x93NUMPY", 10_000, 256
_LONGEST_TEXT = 256 * 1024
_KINDS = {"b": "bool", "u": "uint", "i": "int", "f": "float", "c": "complex"}


def load(path: str) -> Array | dict[str, Array | None] | None:
    """The array in an ``.npy`` file, or those in an ``.npz`` file by name.

    An array of objects, records or text is None. Raises ValueError, with the cause.
    """
    try:
        if not path.endswith(".npz"):
            with open(path, "rb") as file:
                return _header(file)
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            if len(archive.namelist()) > _MOST_ARRAYS:
                raise ValueError(f"it has more than {_MOST_ARRAYS} arrays")
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = _header(member)
        return arrays
    except (
        OSError,
        SyntaxError,
        LookupError,
        TypeError,
        RuntimeError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(str(error)) from error


def _header(file: IO[bytes]) -> Array | None:
    if file.read(6) != _MAGIC:
        raise ValueError("it is not in NumPy's format")
    length = int.from_bytes(file.read(2 if file.read(2)[0] == 1 else 4), "little")
    header = ast.literal_eval(file.read(min(length, _LONGEST_HEADER)).decode("latin-1"))
    code = header["descr"]
    if type(code) is not str or code[1] not in _KINDS:
        return None
    name = "bool" if code[1] == "b" else f"{_KINDS[code[1]]}{8 * int(code[2:])}"
    return Array(map(int, header["shape"]), dtypes.NAMED.get(name, dtypes.ANY), library=NUMPY)


def columns(path: str, delimiter: str | None, skipped: int) -> int:
    """The number of columns in a text file, or 0 unless its first two rows are plain numbers."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = file.read(_LONGEST_TEXT).splitlines()[skipped:]
        rows = [row for line in lines if (row := line.partition("#")[0].strip())][:2]
        first, second = (len([float(cell) for cell in row.split(delimiter)]) for row in rows)
    except (OSError, ValueError):
        return 0
    return first if first == second else 0
