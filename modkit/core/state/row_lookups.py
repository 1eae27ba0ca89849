"""Looks up a table's rows so that a Trainer can differentiate those alone."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from modkit.core.state.cells import Cell
from modkit.core.state.ownership import SCOPE, level


@dataclass
class Lookups:
    """The sparse lookups of one trace.

    A table with ``probes`` is not differentiated. Each lookup adds the next probe, which is zero,
    to its rows, and the gradient of the probe is that of the rows.
    """

    probes: dict[Cell, list[jax.Array]] = field(default_factory=dict)
    ids: defaultdict[Cell, list[jax.Array]] = field(default_factory=lambda: defaultdict(list))
    dense: set[int] = field(default_factory=set)
    """The ids of the cells that were read or written in any other way."""


def take_rows(table: Cell, ids: jax.Array) -> jax.Array:
    """The rows at ``ids``, with NaN for an id past the end."""
    scope = SCOPE.get()
    lookups = scope and scope.trace and scope.trace.lookups
    if not (scope and lookups) or table.frozen:
        return jnp.take(table.value, ids, axis=0, mode="fill")
    # Under another transform the ids have no way out, so the lookup counts as a dense read.
    direct = scope.parent is None and scope.level == level()
    plain = direct and table in scope.values and table not in scope.written
    rows = jnp.take(scope.values[table] if plain else table.value, ids, axis=0, mode="fill")
    earlier = lookups.ids[table]
    if table in lookups.probes:
        rows = rows + lookups.probes[table][len(earlier)]
    earlier.append(ids)
    return rows
