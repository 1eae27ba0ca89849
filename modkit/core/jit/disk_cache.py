"""Keeps compiled programs in the user's cache folder, for later processes.

Each entry is one file, which is put in place whole and starts with a hash of its contents. So
processes need no lock, and a damaged entry counts as missing. No failure here is an error.
"""

import hashlib
import os
import platform
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
import jaxlib.version
import numpy as np
import platformdirs

_MOST_BYTES = 2**30
_SUFFIX = ".program"
_HASH_BYTES = 32


def folder() -> Path | None:
    """Where entries are kept, or None if the cache is off or the user has set JAX's own."""
    config = jax.config.values
    if (
        os.environ.get("MODKIT_CACHE", "1").lower() in ("0", "false", "no", "off")
        or config["jax_compilation_cache_dir"]
        or not config["jax_enable_compilation_cache"]
        or "--xla_dump" in os.environ.get("XLA_FLAGS", "")
        or jax.process_count() > 1
    ):
        return None
    try:
        path = platformdirs.user_cache_path("modkit")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path if _make_private(path) else None
    except (OSError, RuntimeError):  # the latter if the user has no home
        return None


def _make_private(path: Path) -> bool:
    """Close the folder to other users, and return whether it is this user's own."""
    if sys.platform == "win32":
        return True  # the folder is in the user's profile
    status = path.stat()
    if status.st_uid != os.getuid():
        return False
    if status.st_mode & 0o077:
        path.chmod(stat.S_IMODE(status.st_mode) & 0o700)
    return True


def read(key: str) -> bytes | None:
    """The entry's contents, or None if there is no sound one."""
    if (place := folder()) is None:
        return None
    path = place / _file_name(key)
    try:
        with path.open("rb") as file:
            # An entry is machine code, so one that another user has put here must not run.
            if sys.platform != "win32" and os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            expected, contents = file.read(_HASH_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # its time tells when it was last used
    return contents if _checksum(path.name, contents) == expected else None


def write(key: str, contents: bytes) -> None:
    """Store an entry, and remove the least recently used ones that no longer fit."""
    if (place := folder()) is None or len(contents) > _MOST_BYTES // 4:
        return
    name = _file_name(key)
    with suppress(OSError):
        _make_room(place, len(contents) + _HASH_BYTES)
        descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", place)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([_checksum(name, contents), contents])
            os.replace(partial, place / name)
        finally:
            Path(partial).unlink(missing_ok=True)


def _make_room(place: Path, needed: int) -> None:
    entries = []
    for entry in os.scandir(place):
        with suppress(OSError):  # another process may have removed it
            if entry.name.endswith(_SUFFIX):
                status = entry.stat()
                entries.append((status.st_mtime, max(status.st_size, 2**16), entry.path))
    excess = sum(size for _, size, _ in entries) + needed - _MOST_BYTES
    for _, size, path in sorted(entries):
        if excess <= 0:
            return
        with suppress(OSError):
            os.unlink(path)
        excess -= size


def _checksum(name: str, contents: bytes) -> bytes:
    checksum = hashlib.sha256(name.encode())
    checksum.update(contents)
    return checksum.digest()


def _file_name(key: str) -> str:
    return hashlib.sha256(f"{_machine()}\n{key}".encode()).hexdigest() + _SUFFIX


def _hash_sources() -> str:
    """A hash of the parts of modkit that turn a traced program into machine code."""
    sources = hashlib.sha256()
    for package in "kernels", "types", "devices", "core/jit":
        for path in sorted((Path(__file__).parents[2] / package).rglob("*.py")):
            sources.update(path.read_bytes())
    return sources.hexdigest()


_SOURCES = _hash_sources()
"""Taken on import, since an upgrade may replace the files while their old code still runs."""


@cache
def _machine() -> str:
    """All that decides, besides the program and JAX's settings, what machine code it becomes."""
    devices = {(device.client.platform_version, device.device_kind) for device in jax.devices()}
    versions = sys.version, jax.__version__, jaxlib.version.__version__, np.__version__, _SOURCES
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    return repr(
        (versions, flags, sorted(devices), jax.device_count(), os.cpu_count(), _processor())
    )


def _processor() -> list[str]:
    """The CPU's model and instructions. Where they are unknown, the name of this machine."""
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return [platform.machine(), platform.node()]
    steady = ("vendor", "cpu family", "model", "flags", "Features", "CPU ", "isa")
    return [platform.machine(), *(line for line in first.splitlines() if line.startswith(steady))]
