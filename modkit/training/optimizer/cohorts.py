"""Gives a parameter that joins late its own step count, for bias correction.

Optax keeps one count for all parameters, so under Adam a late one would miss the correction and
move several times too far. Parameters with the same counts form a cohort. The optimizer runs once
for each cohort with that cohort's counts, and XLA drops the work whose results are not taken. Each
run sees every gradient, and schedules keep their counts, so clipping and schedules stay global.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from modkit.training.optimizer.paths import Path, label, labelled, owner
from modkit.training.optimizer.protocols import Named

Cohorts = tuple[tuple[str, ...], ...]
"""The parameters' names, oldest cohort first. That one's counts are the optimizer's own."""
Counts = dict[str, int]
"""A parameter's value of each counter, by the counter's label. One that is left out is 0."""

_COUNTERS = {"count", "t"}
_MOMENTS = {"mu", "nu", "m", "ema", "v_row"}
"""The fields of Optax's states whose bias is corrected by a counter beside them."""


def counters(state: Any) -> Named:
    """The leaves of an optimizer's state that count the updates of its moments, by label."""
    leaves = jax.tree.leaves_with_path(state)
    corrected = {path[:-2] for path, _ in leaves if _field(path[:-1]) in _MOMENTS}
    return {
        label(path): leaf
        for path, leaf in leaves
        if _field(path) in _COUNTERS and path[:-1] in corrected and not leaf.shape
    }


def _field(path: Path) -> str | None:
    return getattr(path[-1], "name", None) if path else None


def grouped(counts: Mapping[str, Counts]) -> Cohorts:
    """The cohorts of parameters with these counts."""
    alike = defaultdict(list)
    for name, own in counts.items():
        alike[frozenset(item for item in own.items() if item[1])].append(name)
    oldest_first = sorted(alike, key=lambda own: -sum(count for _, count in own))
    return tuple(tuple(alike[own]) for own in oldest_first)


def update_each(
    update: Callable[[Any], tuple[Named, Any]], state: Any, cohorts: Cohorts, late: Sequence[Named]
) -> tuple[Named, Any, list[Named]]:
    """The updates, the new state, and the new counters of the cohorts after the first."""
    updates, merged = update(state)
    counted = []
    for names, own in zip(cohorts[1:], late, strict=True):
        leaves = list((labelled(state) | own).values())
        theirs, after = update(jax.tree.unflatten(jax.tree.structure(state), leaves))
        updates = updates | {name: theirs[name] for name in names}
        merged = _taken(set(names), merged, after)
        counted.append(counters(after))
    return updates, merged, counted


def _taken(names: set[str], state: Any, source: Any) -> Any:
    return jax.tree.map_with_path(lambda p, a, b: b if owner(p, names) else a, state, source)
