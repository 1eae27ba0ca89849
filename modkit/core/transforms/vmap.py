"""``mk.vmap``: ``jax.vmap`` for functions that write buffers or draw keys."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from modkit.core.state.cells import Buffer, Cell
from modkit.core.state.ownership import Scope
from modkit.core.state.scope import TransformBoundary, commit
from modkit.core.transforms.module_args import StandIns, shelled_modules
from modkit.errors import StateError

R = TypeVar("R")


def _shelled_by_axis(args: tuple[Any, ...], in_axes: Any) -> tuple[Any, ...]:
    prefix: Any
    axes, prefix = jax.tree.flatten(in_axes, is_leaf=lambda axis: axis is None)
    parts = [
        shelled_modules(part, lambda _, mapped=axis is not None: mapped, axis)  # type: ignore[misc]
        for part, axis in zip(prefix.flatten_up_to(args), axes, strict=True)
    ]
    return tuple(prefix.unflatten(parts))


def _merged(scope: Scope, axis_name: Hashable) -> list[jax.Array]:
    return [
        jax.lax.pmean(array, axis_name) if isinstance(cell, Buffer) and cell.averaged else array
        for cell, array in scope.written.items()
    ]


def vmap(
    fun: Callable[..., R],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    **options: Any,
) -> Callable[..., R]:
    """``jax.vmap`` in which each example draws keys of its own.

    A mapped module's buffers are written for each example. One that all examples share takes the
    mean of their values if it is ``averaged``; otherwise they must all write the same.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    name = "examples" if axis_name is None else axis_name

    @wraps(fun, updated=())
    def transformed(*args: Any, **kwargs: Any) -> R:
        boundary, stand_ins = TransformBoundary(), StandIns()
        shared: list[Cell] = []

        def body(*inner: Any, **named: Any) -> tuple[Any, Any, Any]:
            with boundary.scope(salt=jax.lax.axis_index(name)) as scope:
                result = fun(*stand_ins.open(inner), **stand_ins.open(named))
            shared[:] = scope.written
            each = [array for _, array, _ in stand_ins.written()]
            return result, (each, scope.reports), _merged(scope, name)

        mapped = jax.vmap(body, in_axes, (out_axes, 0, None), name, **options)
        try:
            result, (each, reports), merged = mapped(
                *_shelled_by_axis(args, in_axes), **shelled_modules(kwargs, lambda _: True, 0)
            )
        except ValueError as error:
            if shared and "out_axes" in str(error) and "None" in str(error):
                raise StateError(
                    f"under mk.vmap the examples write different values to one of {shared}. Make "
                    "it mk.Buffer(..., averaged=True) to keep their mean, or map the module too."
                ) from error
            raise
        moved = [
            (cell, jnp.moveaxis(array, 0, axis or 0))
            for (cell, _, axis), array in zip(stand_ins.written(), each, strict=True)
        ]
        commit([*moved, *zip(shared, merged, strict=True)], reports)
        typed: R = result
        return typed

    return transformed
