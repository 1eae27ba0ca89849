"""Runs a stack of like layers under one ``lax.scan``, which is traced and compiled only once."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from modkit.core.graph.survey import Survey
from modkit.core.state import invalidation
from modkit.core.state.arguments import packed, signature_of
from modkit.core.state.cells import Cell
from modkit.core.state.ownership import is_staging
from modkit.core.state.scope import TransformBoundary, commit
from modkit.tracing.recording import rehearsing


class _Unlike(Exception):
    """One trace cannot stand for all the layers."""


def scan_layers(layers: Sequence[Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Pass ``x`` through each layer in turn, with the other arguments unchanged.

    It is a plain loop where nothing is being compiled, and where the layers differ in more than
    their arrays, have hooks, or change the type of ``x``.
    """
    if len(layers) > 1 and is_staging() and not rehearsing():
        try:
            return _scanned(layers, x, args, kwargs)
        except _Unlike:
            pass
    for layer in layers:
        x = layer(x, *args, **kwargs)
    return x


def _columns(layers: Sequence[Any]) -> list[tuple[Cell, ...]]:
    """For each cell of the first layer that the others do not share, that cell of every layer."""
    surveys = [Survey([("", layer)], follow=False) for layer in layers]
    if any(survey.fingerprint != surveys[0].fingerprint for survey in surveys):
        raise _Unlike
    modules = [module for survey in surveys for module in survey.modules]
    for module in modules:
        invalidation.note_use(module, module._owner)
    columns = [c for c in zip(*(s.cells for s in surveys), strict=True) if len(set(c)) > 1]
    tied = len({cell for column in columns for cell in column}) < len(columns) * len(layers)
    uneven = any(len({(cell.shape, cell.dtype) for cell in column}) > 1 for column in columns)
    if tied or uneven or any(module._hooks for module in modules):
        raise _Unlike
    return columns


def _scanned(layers: Sequence[Any], x: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    columns = {column[0]: column for column in _columns(layers)}
    start, rebuild = packed(x)
    boundary = TransformBoundary()
    changed: list[Cell] = []

    def body(carry: list[jax.Array], inputs: tuple[jax.Array, list[jax.Array]]) -> tuple[Any, Any]:
        index, arrays = inputs
        with boundary.scope(dict(zip(columns, arrays, strict=True)), salt=index) as scope:
            result = layers[0](rebuild(carry), *args, **kwargs)
        observed = not all(report.is_check for report in scope.reports)
        if (
            signature_of(result) != signature_of(x)
            or scope.written.keys() - columns.keys()
            or observed
        ):
            raise _Unlike
        changed[:] = scope.written
        return packed(result)[0], (list(scope.written.values()), scope.reports)

    stacked = [jnp.stack([cell.value for cell in column]) for column in columns.values()]
    end, (written, reports) = jax.lax.scan(body, start, (jnp.arange(len(layers)), stacked))
    rows = (
        zip(columns[first], stack, strict=True)
        for first, stack in zip(changed, written, strict=True)
    )
    commit((pair for row in rows for pair in row), reports)
    return rebuild(end)
