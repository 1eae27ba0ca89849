"""modkit. The source of its layers and kernels is the rule, and its core is known by name."""

import os

from modkit import errors
from modkit.shapes.dialects.modkit import (
    assertions,
    cells,
    functions,
    holder,
    intercepting,
    module,
    trainer,
)
from modkit.shapes.dialects.modkit.suspects import WATCHERS
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.libraries import JAX
from modkit.shapes.eval.native import Builtin
from modkit.shapes.rules.dispatch import Record

__all__ = [
    "DIALECT",
    "assertions",
    "cells",
    "functions",
    "holder",
    "intercepting",
    "module",
    "trainer",
]

_GUARDS = (
    errors.ShapeError,
    errors.ArgumentError,
    errors.ArgumentTypeError,
    errors.IndexRangeError,
)


def _canonical(name: str) -> str:
    """Only the last name counts, so that the core's files can move."""
    return f"modkit.{name.rpartition('.')[2]}" if "." in name else name


def _locate(name: str) -> str | None:
    stem = os.path.join(os.path.dirname(errors.__file__), *name.split(".")[1:])
    candidates = (f"{stem}.py", f"{stem}/__init__.pyi", f"{stem}/__init__.py")
    return next(filter(os.path.isfile, candidates), None)


DIALECT = Dialect(
    has_contracts=True,
    arrays=JAX,
    box_types=frozenset({"modkit.Cell", "modkit.Parameter", "modkit.Buffer"}),
    constants={"modkit.ABSTRACT": Record(get=Builtin(lambda m: False))},
    canonical=_canonical,
    source=("modkit.nn.", "modkit.kernels."),
    locate=_locate,
    is_guard=_GUARDS.__contains__,
    watchers=WATCHERS,
    errors=errors,
    read_only=("modkit.",),
    objects=("modkit.",),
    generic_types=("modkit.",),
)
