"""Which layer is running, so that an error or a trace can name it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from modkit.core.objects import HolderBase, ModuleBase, descendants
from modkit.errors import Place

CALLERS: ContextVar[tuple[object, ...]] = ContextVar("callers", default=())
"""The modules whose calls are under way, outermost first."""

_PATHS: ContextVar[dict[int, str] | None] = ContextVar("paths", default=None)
"""A cache of each running model's layer paths, by the layer's id."""


@contextmanager
def calling(root: object) -> Iterator[None]:
    """Name layers by their path from ``root``, even if they are called without it."""
    callers, paths = CALLERS.set((root,)), _PATHS.set(_module_paths(root, ""))
    try:
        yield
    finally:
        CALLERS.reset(callers)
        _PATHS.reset(paths)


@contextmanager
def located(callee: object) -> Iterator[str]:
    """The path of the innermost layer. One walk of the model serves all the calls in the block.

    The layers of a module from outside the model are named from its class.
    """
    paths = _PATHS.get() or _module_paths(CALLERS.get()[0], "")
    if id(callee) not in paths:
        paths = _module_paths(callee, type(callee).__name__) | paths | {id(callee): ""}
    token = _PATHS.set(paths)
    try:
        yield paths[id(callee)]
    finally:
        _PATHS.reset(token)


def _module_paths(root: object, name: str) -> dict[int, str]:
    return {
        id(node): path for path, node in descendants(root, name) if isinstance(node, ModuleBase)
    }


def path_to(target: object, root: object) -> str | None:
    """The first name of ``target`` under ``root``."""
    return next((path for path, node in descendants(root, "") if node is target), None)


def path_of_callee() -> str:
    """The name of the innermost running module, from the outermost one that holds it."""
    callers = CALLERS.get()
    paths = (path_to(callers[-1], caller) for caller in callers)
    return next(path for path in paths if path is not None)


def place() -> Place | None:
    """The innermost running layer."""
    callers = CALLERS.get()
    if (
        not callers
        or isinstance(callers[-1], HolderBase)
        or not isinstance(callers[-1], ModuleBase)
    ):
        return None
    kind = type(callers[-1])
    return Place(path_of_callee(), kind.__name__, kind.__module__.startswith("modkit."))


def is_caller_evaluating() -> bool:
    """Whether the innermost running module, or else a Trainer's model, is in evaluation mode."""
    callers = CALLERS.get()
    return bool(callers) and not getattr(callers[-1], "training", True)


def name_in_caller(cell: object) -> str | None:
    """A cell's name in the innermost running module that has it."""
    names = (path_to(cell, caller) for caller in reversed(CALLERS.get()))
    return next((name for name in names if name), None)
