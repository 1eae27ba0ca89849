"""Runs the shape checker for mypy: in its process, or in another while mypy loads its cache."""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .digests import PACKAGE, file_digest
from .shape_records import Message, Record


class Job(NamedTuple):
    """A module to check."""

    module: str
    version: str
    unknown: bool
    """Whether to report lost shapes."""
    cache: str | None
    """The plugin's folder in mypy's cache, if there is one."""
    sizes: str | None = None
    """The file of sizes that mypy's configuration names."""

    def run(self, find_source: Callable[[str], str | None]) -> Record:
        """Check the module, noting what is read."""
        paths: dict[str, str | None] = {}
        digests: dict[str, str | None] = {}

        def find_and_note(name: str) -> str | None:
            path = paths[name] = find_source(name)
            if path is not None:
                digests.setdefault(path, file_digest(path))
            return path

        with _bytecode_in(self.cache):
            from modkit.shapes import check_module  # Never loaded when nothing has changed.

            report = check_module(
                self.module, find_and_note, unknown=self.unknown, sizes=self.sizes
            )
        digests.update({path: file_digest(path) for path in report.files})
        if self.sizes:
            digests[self.sizes] = file_digest(self.sizes)
        messages = [
            Message(f.line, f.column, f.code, f.message, f.severity, [*f.notes])
            for f in report.with_notes(paths.get(self.module) or "")
        ]
        return Record(self.version, self.unknown, paths, digests, messages)


class Background:
    """A job in a process of its own, with the sources where they were found last time."""

    def __init__(self, job: Job, paths: dict[str, str | None]) -> None:
        self.module = job.module
        self._process = subprocess.Popen(
            # -P keeps the user's own files from being imported.
            [sys.executable, "-P", "-m", __name__, json.dumps([job, paths])],
            env={**os.environ, "PYTHONPATH": os.path.dirname(PACKAGE)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def result(self) -> Record | None:
        """Wait for the record. Without one, the job is run again where its error can be seen."""
        output, _ = self._process.communicate()
        return None if self._process.returncode else Record.parse(output)


@contextmanager
def _bytecode_in(folder: str | None) -> Iterator[None]:
    """Where Python may write no bytecode beside the sources, keep the checker's in this folder.

    Compiling the checker on every run would take longer than most checks do.
    """
    before = sys.dont_write_bytecode, sys.pycache_prefix
    if sys.dont_write_bytecode and folder:
        sys.dont_write_bytecode, sys.pycache_prefix = False, os.path.join(folder, "bytecode")
    try:
        yield
    finally:
        sys.dont_write_bytecode, sys.pycache_prefix = before


if __name__ == "__main__":
    gc.disable()  # The process is too short-lived to gain by it.
    fields, known_paths = json.loads(sys.argv[1])
    json.dump(Job(*fields).run(known_paths.get), sys.stdout)
