"""Shape and dtype rules for the functions whose source the checker does not read.

Every entry point takes and gives abstract values, raises `Mismatch` for an operation that always
fails, and gives ``UNKNOWN`` for what it does not understand.
"""

from __future__ import annotations

import math
from functools import partial

from modkit.shapes.domain.values import UNKNOWN, Native, Value
from modkit.shapes.rules.dispatch import assign, attribute, binary, index, run, unary
from modkit.shapes.rules.table import table

__all__ = ["assign", "attribute", "binary", "constant", "function", "index", "table", "unary"]

_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}


def function(name: str) -> Native | None:
    """The rule for a dotted name such as ``jax.numpy.sum``, if there is one."""
    return Native(partial(run, name)) if name in table() else None


def constant(name: str) -> Value:
    """The value of a dotted name such as ``jax.numpy.pi``, or ``UNKNOWN``."""
    home, _, last = name.rpartition(".")
    return _CONSTANTS.get(last, UNKNOWN) if home in ("jax.numpy", "numpy") else UNKNOWN
