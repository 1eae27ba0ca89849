"""Replaces a file so that a crash at any moment leaves the old one or the new one."""

import errno
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _SUFFIX = ".modkit-", ".partial"
_DAY = 24 * 60 * 60

if sys.platform == "win32":  # where a folder can be neither locked nor flushed

    @contextmanager
    def _locked(folder: Path) -> Iterator[bool]:
        yield False

    def _flush(folder: Path) -> None:
        pass

else:
    import fcntl

    @contextmanager
    def _opened(folder: Path) -> Iterator[int]:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def _locked(folder: Path) -> Iterator[bool]:
        """Whether we got the folder's lock, which a process loses however it dies."""
        with _opened(folder) as descriptor:
            got = False
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                got = True
            yield got

    def _flush(folder: Path) -> None:
        with _opened(folder) as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks cannot
                    raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a draft, which takes the place of ``path`` if the block ends well."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise OSError("it is a folder or a device, not a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{_PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}-"
    _sweep(path.parent, prefix)
    # A whole folder, since safetensors puts a temporary file of its own beside the draft.
    with tempfile.TemporaryDirectory(_SUFFIX, prefix, path.parent) as folder, _locked(Path(folder)):
        draft, plain = Path(folder, "draft"), Path(folder, "plain")
        plain.touch()  # safetensors makes its file private, where this one follows the umask
        yield draft
        with draft.open("r+b") as file:
            with suppress(PermissionError):  # on a disk without modes, such as a FAT one
                shutil.copymode(path if path.is_file() else plain, draft)
            os.fsync(file.fileno())
        draft.replace(path)
    _flush(path.parent)  # the new name is on the disk only once its folder is


def _sweep(parent: Path, prefix: str) -> None:
    """Delete what killed saves left: of this file at once, and of others after a day.

    The wait is for network disks, on which another machine's lock may not be seen.
    """
    for folder in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):
            # An empty one may be so new that its owner has yet to lock it.
            due = folder.name.startswith(prefix) and any(folder.iterdir())
            if due or time.time() - folder.stat().st_mtime > _DAY:
                with _locked(folder) as abandoned:
                    if abandoned:
                        shutil.rmtree(folder)
