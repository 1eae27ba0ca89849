"""What the loops and ``mk.cond`` share: passing a carry, buffer writes and reports through JAX."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.jit.eager_loops import as_variable, run_loop
from modkit.core.state.cells import Cell
from modkit.core.state.host_reports import Report
from modkit.core.state.ownership import Scope
from modkit.core.state.scope import TransformBoundary, commit
from modkit.core.transforms.module_args import as_input
from modkit.errors import ArgumentTypeError, ShapeError, StateError

T = TypeVar("T")


class TraceAgain(Exception):
    """The loop's body needs more state than the loop was carrying."""


class LoopState:
    """The cells that a loop's body writes. Only tracing the body tells which they are."""

    def __init__(self) -> None:
        self._boundary = TransformBoundary()
        self._cells: list[Cell] = []

    def settle(self, loop: Callable[[list[jax.Array]], T]) -> T:
        """Call ``loop`` on the written cells' arrays, until its body writes no new cell."""
        while True:
            try:
                return run_loop(partial(loop, [cell.value for cell in self._cells]))
            except TraceAgain:
                continue

    @contextmanager
    def iteration(self, arrays: list[jax.Array], count: jax.Array) -> Iterator[Scope]:
        """The scope of one pass, with random keys of its own. ``arrays`` is updated in place."""
        with self._boundary.scope(dict(zip(self._cells, arrays, strict=True)), salt=count) as scope:
            yield scope
        if new := [cell for cell in scope.written if cell not in scope.values]:
            self._cells += new
            raise TraceAgain
        arrays[:] = (scope.values | scope.written).values()

    def commit(self, arrays: Sequence[jax.Array], reports: Sequence[Report]) -> None:
        commit(zip(self._cells, arrays, strict=True), reports)


def flattened(carry: Any) -> tuple[list[Any], Callable[[Iterable[Any]], Any]]:
    """A first carry's leaves, and a function that builds a carry from others."""
    leaves, tree = jax.tree.flatten(carry)
    return [as_variable(as_input(leaf)) for leaf in leaves], partial(jax.tree.unflatten, tree)


def matching_leaves(given: Any, returned: Any, op: str) -> list[Any]:
    """The leaves of a body's new carry, which must have the form of the one that it was given."""
    tree: object
    before, tree = jax.tree.flatten_with_path(given)
    after, new_tree = jax.tree.flatten(returned)
    if tree != new_tree:
        raise ArgumentTypeError(
            f"needs a body that returns a carry like the one it takes, {tree}, got {new_tree}",
            op=op,
        )
    for (path, old), new in zip(before, after, strict=True):
        was, now = jax.typeof(old), jax.typeof(new)
        if was.shape != now.shape or (was.dtype != now.dtype and not was.weak_type):
            raise ShapeError(
                f"takes carry{jax.tree_util.keystr(path)} as {was.str_short()}, but its body "
                f"returns {now.str_short()}",
                op=op,
            )
    return after


def refuse_captures(reports: Sequence[Report], op: str) -> None:
    if any(report.is_due for report in reports):
        raise StateError(
            f"mk.capture cannot see into {op}, where a layer may not run at all. Capture inside "
            "the function, and return the value."
        )


def passing(check: Report) -> list[jax.Array]:
    """Arrays of the report's types that say that its check passed, for code that did not run."""
    ok, *seen = map(jax.typeof, check.arrays)
    return [jnp.ones(ok.shape, ok.dtype), *(jnp.zeros(a.shape, a.dtype) for a in seen)]


def for_each_pass(reports: Sequence[Report], count: jax.Array, reverse: bool) -> list[Report]:
    """A scan body's reports, changed so that hooks run once for each pass after stacking."""
    hooks = [report for report in reports if not (report.is_check or report.is_due)]
    others = [report for report in reports if report.is_check or report.is_due]
    if not hooks:
        return others
    plan = [(hook.deliver, [np.ndim(array) for array in hook.arrays]) for hook in hooks]
    arrays = [array for hook in hooks for array in hook.arrays]
    return [*others, Report([count, *arrays], partial(_deliver_passes, plan, reverse))]


def _deliver_passes(
    plan: list[tuple[Callable[..., None], list[int]]], reverse: bool, counts: Any, *stacked: Any
) -> None:
    passes = range(counts.shape[-1])
    for index in reversed(passes) if reverse else passes:
        arrays = iter(stacked)
        for deliver, ranks in plan:
            # Counted from the end, since a vmap around the scan adds its axis in front.
            deliver(*(next(arrays)[(..., index, *[slice(None)] * rank)] for rank in ranks))
