"""Runs layers of one structure under ``mk.scan``, so that only one is traced and compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from modkit.core.graph.walk import Structure
from modkit.core.state import invalidation
from modkit.core.state.arguments import Packer, packed, signature_of, unpack
from modkit.core.state.cells import Cell
from modkit.core.state.ownership import is_staging
from modkit.core.state.scope import TransformBoundary, commit
from modkit.core.transforms.control_flow import scan
from modkit.tracing.recording import rehearsing

Step = Callable[[Any, Any, Any], tuple[Any, Any]]


class _Unlike(Exception):
    """The layers differ too much to share one trace, so a Python loop must run them."""


def scan_layers(layers: Sequence[Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Pass ``x`` through each layer in turn, with the other arguments unchanged."""

    def step(layer: Any, x: Any, _: None) -> tuple[Any, None]:
        return layer(x, *args, **kwargs), None

    return scan_stack(step, layers, x, [None] * len(layers))[0]


def scan_stack(
    step: Step, layers: Sequence[Any], x: Any, inputs: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """Run ``x, result = step(layer, x, input)`` for each layer; return ``x`` and the results.

    It is a plain loop where nothing is being compiled, and where the layers or their inputs differ
    in more than their arrays, the layers have hooks, or they change the type of ``x``.
    """
    if len(layers) > 1 and is_staging() and not rehearsing():
        try:
            return _scanned(step, layers, x, inputs)
        except _Unlike:
            pass
    results = []
    for layer, given in zip(layers, inputs, strict=True):
        x, result = step(layer, x, given)
        results.append(result)
    return x, results


def _columns(layers: Sequence[Any]) -> list[tuple[Cell, ...]]:
    """The layers' corresponding cells, grouped for stacking. Cells that all share are left out."""
    walks = list(map(Structure, layers))
    if any(walk.fingerprint != walks[0].fingerprint for walk in walks):
        raise _Unlike
    modules = [module for walk in walks for module in walk.modules]
    for module in modules:
        invalidation.note_use(module, module._owner)
    columns = [c for c in zip(*(w.cells for w in walks), strict=True) if len(set(c)) > 1]
    tied = len({cell for column in columns for cell in column}) < len(columns) * len(layers)
    uneven = any(len({(cell.shape, cell.dtype) for cell in column}) > 1 for column in columns)
    if tied or uneven or any(module._hooks or module._captures for module in modules):
        raise _Unlike
    return columns


def _stacked(inputs: Sequence[Any]) -> tuple[list[jax.Array], Callable[[Sequence[Any]], Any]]:
    """The inputs' arrays, stacked, and a function that makes one input from a row of them."""
    packers = [Packer() for _ in inputs]
    layouts = [packer.pack(given) for packer, given in zip(packers, inputs, strict=True)]
    objects = {tuple(map(id, packer.objects)) for packer in packers}
    if len(objects) > 1 or len(set(map(signature_of, inputs))) > 1:
        raise _Unlike
    stacks = [jnp.stack(column) for column in zip(*(p.arrays for p in packers), strict=True)]
    return stacks, lambda row: unpack(layouts[0], row, packers[0].objects)


def _scanned(
    step: Step, layers: Sequence[Any], x: Any, inputs: Sequence[Any]
) -> tuple[Any, list[Any]]:
    columns = {column[0]: column for column in _columns(layers)}
    start, rebuild_x = packed(x)
    stacked_inputs, rebuild_input = _stacked(inputs)
    traced: list[tuple[list[Cell], Callable[[Sequence[Any]], Any]]] = []

    def body(carry: list[jax.Array], row: tuple[list[jax.Array], list[jax.Array]]) -> Any:
        values = dict(zip(columns, row[0], strict=True))
        with TransformBoundary().scope(values, returns_values=True) as scope:
            y, result = step(layers[0], rebuild_x(carry), rebuild_input(row[1]))
        if (
            signature_of(y) != signature_of(x)
            or scope.written.keys() - columns.keys()
            or not all(report.is_check for report in scope.reports)
        ):
            raise _Unlike
        commit((), scope.reports)
        arrays, rebuild = packed(result)
        traced.append((list(scope.written), rebuild))
        return packed(y)[0], (list(scope.written.values()), arrays)

    weights = [jnp.stack([cell.value for cell in column]) for column in columns.values()]
    end, (written, results) = scan(body, start, (weights, stacked_inputs), len(layers))
    changed, rebuild_result = traced[-1]
    for first, stack in zip(changed, written, strict=True):
        commit(zip(columns[first], stack, strict=True), ())
    return rebuild_x(end), [rebuild_result([a[i] for a in results]) for i in range(len(layers))]
