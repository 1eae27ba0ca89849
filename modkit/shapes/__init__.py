"""The static shape checker: an abstract interpreter over ``ast``. It imports no JAX and no mypy."""

import gc
import sys
from collections.abc import Callable, Mapping

from modkit.shapes.domain.report import Finding, Note, Report, ShapeAt, SizesError

__all__ = ["Finding", "Note", "Report", "ShapeAt", "SizesError", "check_module"]

# Each interpreted call takes a few dozen of Python's frames.
_STACK_FRAMES = 20_000


def check_module(
    name: str,
    find_source: Callable[[str], str | None],
    *,
    sizes: str | None = None,
    unknown: bool = False,
    shapes: bool = False,
    unsaved: Mapping[str, str] | None = None,
) -> Report:
    """Check one module.

    Args:
        name: The module's dotted name.
        find_source: Gives the path of a module's source, or None.
        sizes: The path of a JSON, TOML or YAML file that gives values to settings, by key.
            `SizesError` is raised if it cannot be read.
        unknown: Also report each place where a shape is lost.
        shapes: Collect the shape of every expression in ``Report.shapes``.
        unsaved: Text to use in place of a file's contents, by path.
    """
    # Imported late, so that a mypy run from its cache never loads the interpreter.
    from modkit.shapes.check import check
    from modkit.shapes.domain.sources import SourceProvider

    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()  # A check makes little garbage, and each collection walks every syntax tree.
    sys.setrecursionlimit(max(limit, _STACK_FRAMES))
    try:
        return check(name, SourceProvider(find_source, unsaved or {}), sizes, unknown, shapes)
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.enable()
