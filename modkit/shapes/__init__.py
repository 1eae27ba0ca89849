"""The static shape checker: an abstract interpreter over ``ast``. It imports no JAX and no mypy."""

import sys
from collections.abc import Callable

from modkit.shapes.domain.report import Finding, Note, Report

__all__ = ["Finding", "Note", "Report", "check_module"]

# Each interpreted call takes a few dozen of Python's frames.
_STACK_FRAMES = 20_000


def check_module(
    name: str, find_source: Callable[[str], str | None], *, unknown: bool = False
) -> Report:
    """Check the module ``name``. ``find_source`` gives the path of a module's source, or None.

    With ``unknown``, also report where a shape is lost.
    """
    from modkit.shapes import check  # Not before it is needed: mypy imports this.
    from modkit.shapes.domain import sources

    path = find_source(name)
    source = sources.load(path) if path else None
    if source is None:
        return Report(())
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _STACK_FRAMES))
    try:
        return check.check(name, source, find_source, unknown)
    finally:
        sys.setrecursionlimit(limit)
