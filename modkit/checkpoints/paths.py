"""Turns what a user gave as a path into a place on this machine, or a URL for Orbax."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from modkit.errors import ArgumentTypeError, CheckpointError

PathLike: TypeAlias = str | os.PathLike[str]

# One letter is a Windows drive. One slash is what pathlib leaves of a URL's two.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/{1,2}(.*)", re.DOTALL)


def as_url(path: PathLike) -> str | None:
    """The URL that ``path`` spells, or None if it is a local path."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"expected a path, got {type(path).__name__}")
    found = _URL.fullmatch(os.fspath(path))
    return f"{found[1]}://{found[2]}" if found else None


def local(path: PathLike) -> Path:
    """The path with ``~`` expanded. A URL is refused, since it would become a local folder."""
    if url := as_url(path):
        raise CheckpointError(
            f"{url} is a URL, and this takes a path on this machine. Copy the file yourself; only "
            "mk.save and mk.load with orbax=True hand a URL on, to Orbax."
        )
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise CheckpointError(f"found no home folder for the ~ in {path}") from None
