"""``jax.checkpoint`` for functions that write buffers or draw keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax

from modkit.core.state.arguments import packed
from modkit.core.state.cells import Cell
from modkit.core.state.ownership import is_staging
from modkit.core.state.scope import TransformBoundary, commit
from modkit.tracing.recording import rehearsing

P = ParamSpec("P")


R = TypeVar("R")


def remat(fun: Callable[P, R], **options: Any) -> Callable[P, R]:
    """``jax.checkpoint`` for a function that writes buffers or draws keys: each happens once."""

    @wraps(fun, updated=())
    def transformed(*args: P.args, **kwargs: P.kwargs) -> R:
        if rehearsing() and not is_staging():  # a trace is timing the layers in it
            return fun(*args, **kwargs)
        boundary = TransformBoundary()
        traced: list[tuple[list[Cell], Callable[[Sequence[Any]], R]]] = []

        def body() -> tuple[Any, Any, Any]:
            with boundary.scope() as scope:
                arrays, rebuild = packed(fun(*args, **kwargs))
            traced.append((list(scope.written), rebuild))
            return arrays, list(scope.written.values()), scope.reports

        arrays, written, reports = jax.checkpoint(body, **options)()
        cells, rebuild = traced[-1]
        commit(zip(cells, written, strict=True), reports)
        return rebuild(arrays)

    return transformed
