"""Digests of source files, by which cached results are known to be out of date."""

import os
from functools import cache
from hashlib import sha256

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def file_digest(path: str) -> str | None:
    """The digest of a file's contents, or None if it cannot be read."""
    try:
        status = os.stat(path)
        return _digest(path, status.st_mtime_ns, status.st_size)
    except OSError:
        return None


@cache
def _digest(path: str, modified: int, size: int) -> str:
    if size > 2**24:  # A data file, of which the checker reads only the start.
        return f"{modified} {size}"
    with open(path, "rb") as file:
        return sha256(file.read()).hexdigest()


data_files: dict[str, str | None] = {}
"""The digest of each file other than Python's, such as a config, when the checker last read it."""


def changed_data_files() -> list[str]:
    """The paths in ``data_files`` that have changed since the checker read them."""
    return [path for path, digest in data_files.items() if file_digest(path) != digest]


def package_digest() -> str:
    """The digest of all of modkit, since the shape checker reads the layers as its rules."""
    paths = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(PACKAGE)
        for name in names
        if name.endswith((".py", ".pyi"))
    ]
    return sha256(str([file_digest(path) for path in sorted(paths)]).encode()).hexdigest()
