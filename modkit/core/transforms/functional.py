"""``mk.functional`` and ``mk.update``: a model as a pure function, for hand-written loops."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from modkit.core.graph import names
from modkit.core.graph.copying import copy_graph
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.state.cells import Cell, as_array
from modkit.core.state.ownership import LOCK, NOBODY, current_owner
from modkit.core.state.random import Stream, stream_of
from modkit.core.state.scope import TransformBoundary, commit
from modkit.errors import ArgumentError, ShapeError, StateError

Arrays = dict[str, jax.Array]


def _split(model: Module) -> tuple[dict[str, Cell], dict[str, Cell]]:
    cells = names.named_cells(model).items()
    return {n: c for n, c in cells if not c.frozen}, {n: c for n, c in cells if c.frozen}


def _matched(cells: dict[str, Cell], arrays: Mapping[str, Any], what: str) -> dict[Cell, jax.Array]:
    if cells.keys() != arrays.keys():
        missing, extra = sorted(cells.keys() - arrays), sorted(arrays.keys() - cells)
        raise ArgumentError(f"{what} do not fit the model: missing {missing}, unexpected {extra}")
    for name, cell in cells.items():
        if arrays[name].shape != cell.shape:
            raise ShapeError(f"{name} has shape {cell.shape}, got {arrays[name].shape}")
    return {cell: as_array(arrays[name]) for name, cell in cells.items()}


def functional(
    model: Module | ModuleHolder[Module],
) -> tuple[Callable[..., tuple[Any, Arrays]], Arrays, Arrays]:
    """Return ``apply, params, buffers``: the model as a pure function and its arrays.

    ``apply(params, buffers, key, *args)`` returns ``(out, buffers)``.
    ``params`` holds what is trainable, and ``buffers`` all else, frozen parameters included.
    ``apply`` is pure: it keeps the layers and the mode that the model has now. Its ``key`` may
    be None if nothing draws.
    """
    module = module_of(model)
    params, buffers = ({n: c.value for n, c in cells.items()} for cells in _split(module))

    def hollow(cell: Cell) -> Cell:
        return cell._like(jax.ShapeDtypeStruct(cell.shape, cell.dtype), NOBODY)

    fixed = copy_graph(module, hollow, NOBODY)
    trained, kept = _split(fixed)

    def apply(
        params: Mapping[str, jax.Array],
        buffers: Mapping[str, jax.Array],
        key: jax.Array | None,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[Any, Arrays]:
        values = _matched(trained, params, "the params") | _matched(kept, buffers, "the buffers")
        stream = Stream(None, current_owner()) if key is None else stream_of(key)
        with TransformBoundary().scope(values, stream=stream, returns_values=True) as scope:
            out = fixed(*args, **kwargs)
        if lost := [name for name, cell in trained.items() if cell in scope.written]:
            raise StateError(f"forward writes the parameters {lost}, which apply cannot return")
        commit([(c, a) for c, a in scope.written.items() if c not in values], scope.reports)
        return out, {name: scope.written.get(cell, values[cell]) for name, cell in kept.items()}

    return apply, params, buffers


def update(
    model: Module | ModuleHolder[Module],
    params: Mapping[str, jax.Array],
    buffers: Mapping[str, jax.Array] | None = None,
) -> None:
    """Write the arrays of ``mk.functional`` back into the model, after checking them all."""
    trained, kept = _split(module_of(model))
    values = _matched(trained, params, "the params")
    if buffers is not None:
        values |= _matched(kept, buffers, "the buffers")
    with LOCK:
        commit([(cell, cell._fitted(array)) for cell, array in values.items()], ())
