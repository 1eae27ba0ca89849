"""Remembers which files hold a Trainer's past, so that resuming can tell what it would drop."""

import json
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from modkit.checkpoints.contents import CHECKSUM_KEY, TRAINER_KEY, Resumable


class Lineage(NamedTuple):
    checksums: set[str]
    """The checksums of the file that the Trainer last loaded, and of all that it saved since."""
    steps: int
    """The step count in the last of those files."""


_KNOWN: weakref.WeakKeyDictionary[Resumable, Lineage] = weakref.WeakKeyDictionary()


def of(trainer: Resumable) -> Lineage:
    return _KNOWN.get(trainer) or Lineage(set(), 0)


def note(trainer: Resumable, metadata: Mapping[str, str], loaded: bool) -> None:
    """Note that the Trainer was saved to, or loaded from, a file with this metadata."""
    checksums = set() if loaded else of(trainer).checksums
    if CHECKSUM_KEY in metadata:  # Orbax's folders have none
        checksums.add(metadata[CHECKSUM_KEY])
    _KNOWN[trainer] = Lineage(checksums, json.loads(metadata[TRAINER_KEY])["steps"])
