"""Which programs a function has, for each state of all that it depends on."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from modkit.core.graph.dependencies import Dependencies
from modkit.core.graph.records import Record
from modkit.core.jit.program import Program
from modkit.core.jit.recompile_log import Fingerprint, changed_part

Roots = Sequence[tuple[str, object]]

_MOST = 16
_numbers = itertools.count(1)


class Retrace(Exception):
    """The trace learnt something that it needed beforehand, such as another input: call again."""


@dataclass(eq=False)
class Variant:
    """The programs that are right while a walk from ``record`` gives ``fingerprint``."""

    record: Record
    fingerprint: Fingerprint
    causes: dict[str, str]
    """What had changed since the variant before, until the log has been told."""
    number: int = field(default_factory=_numbers.__next__)
    """A key for JAX's own caches, in which another variant's traces may hold old constants."""
    built: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)
    """What the Compiler's ``build`` has made, by the layout of the arguments."""
    programs: weakref.WeakSet[Program] = field(default_factory=weakref.WeakSet)

    def learn(self, roots: Roots, record: Record) -> Dependencies:
        """Take a fuller record, and walk again from it."""
        dependencies = Dependencies(roots, record)
        self.record = replace(record, hidden=tuple(map(weakref.ref, dependencies.hidden)))
        self.fingerprint = dependencies.fingerprint
        return dependencies


class Variants:
    """The most recently used variants of one function."""

    def __init__(self) -> None:
        self._recent: list[Variant] = []

    def find(self, roots: Roots) -> tuple[Variant, Dependencies]:
        """The variant for the present state, which is new if none fits, and its dependencies."""
        walks: dict[Hashable, Dependencies] = {}
        for variant in reversed(self._recent):
            if (key := variant.record.identity()) not in walks:
                walks[key] = Dependencies(roots, variant.record)
            dependencies = walks[key]
            if dependencies.fingerprint == variant.fingerprint:
                self._recent.remove(variant)
                break
        else:
            causes = {}
            if walks:
                now = next(iter(walks.values())).fingerprint
                causes = changed_part(self._recent[-1].fingerprint, now)
            dependencies = Dependencies(roots)
            variant = Variant(dependencies.record, dependencies.fingerprint, causes)
        self._recent = [*self._recent[1 - _MOST :], variant]
        return variant, dependencies
