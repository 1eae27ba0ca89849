"""Follows the scripts beside the checked one, to learn what files they write."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from modkit.shapes.domain.objects import Namespace
from modkit.shapes.domain.sources import UNREADABLE
from modkit.shapes.eval import calls, statements
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.findings import Findings
from modkit.shapes.state.frames import Frame
from modkit.shapes.state.machine import Machine, OutOfFuel
from modkit.shapes.state.modules import Modules
from modkit.shapes.state.settings import Settings

_FUEL, _MOST_SCRIPTS = 30_000, 200


def run_neighbours(m: Machine, words: Sequence[bytes]) -> Iterator[tuple[str, Settings]]:
    """Run each script in the checked file's folder that has all these words in its text."""
    subject, provider, settings = m.subject.source.path, m.modules.provider, m.settings
    pattern = os.path.join(glob.escape(os.path.dirname(subject)), "*.py")
    for path in [] if settings.is_neighbour else sorted(glob.glob(pattern))[:_MOST_SCRIPTS]:
        with suppress(*UNREADABLE):
            if path == subject or not all(word in provider.read(path) for word in words):
                continue
            settings.files[path] = None
            script = Namespace("__main__", provider.parse(path), is_library=False)
            own = Settings(settings.sizes, settings.sizes_path, decides_switches=True)
            own.is_neighbour, own.files = True, settings.files
            other = Machine(
                Modules(script, provider), Findings(path, False, False), own, calls.call
            )
            other.fuel = _FUEL
            other.push(Frame(script.scope, 0))
            with suppress(Failure, OutOfFuel):
                statements.run_block(other, script.source.tree.body)
            yield path, own
