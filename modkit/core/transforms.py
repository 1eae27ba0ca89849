"""JAX's transforms, carrying buffers, random keys, checks and hooks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from modkit.core.cells import PARTS, Buffer, Cell
from modkit.core.copying import copy_graph
from modkit.core.levels import NOBODY, Scope, birthplace, level, staging
from modkit.core.packing import packed
from modkit.core.scopes import Crossing, commit
from modkit.core.survey import Survey
from modkit.errors import ArgumentTypeError, StateError
from modkit.tracing.recording import rehearsing

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(eq=False)
class _Original:
    node: Any
    survey: Survey
    cells: list[Cell]
    axis: int | None


@jax.tree_util.register_dataclass
@dataclass
class _Shell:
    """A module on its way into a transform, which sees only the arrays of some of its cells."""

    arrays: list[Any]
    original: _Original = field(metadata={"static": True})


def _is_stateful(node: object) -> bool:
    return isinstance(node, PARTS)


def _is_shell(node: object) -> bool:
    return isinstance(node, _Shell)


def _shelled(tree: Any, chosen: Callable[[Cell], bool], axis: int | None = None) -> Any:
    def shell(node: Any) -> Any:
        if not _is_stateful(node):
            return node
        survey = Survey([("", node)], follow=False)
        cells = list(filter(chosen, survey.cells))
        return _Shell([cell.value for cell in cells], _Original(node, survey, cells, axis))

    return jax.tree.map(shell, tree, is_leaf=_is_stateful)


class _StandIns:
    """Inside a transform, copies of its module arguments that hold the transformed arrays.

    The original stays a constant for code that closes over it, as in JAX. The two share every
    other cell.
    """

    def __init__(self) -> None:
        self._given: list[tuple[Cell, Cell, Any, int | None]] = []

    def open(self, tree: Any) -> Any:
        return jax.tree.map(self._open, tree, is_leaf=_is_shell)

    def _open(self, shell: Any) -> Any:
        if not isinstance(shell, _Shell):
            return shell
        original = shell.original
        if not original.cells:
            return original.node
        twins = {}
        for cell, array in zip(original.cells, shell.arrays, strict=True):
            twins[cell] = cell._like(array, level())
            self._given.append((cell, twins[cell], array, original.axis))
        return copy_graph(original.node, lambda c: twins.get(c, c), NOBODY, original.survey)

    def written(self) -> list[tuple[Cell, jax.Array, int | None]]:
        """Each original whose stand-in was written, with the new value and its mapped axis."""
        return [
            (c, twin._array, axis) for c, twin, old, axis in self._given if twin._array is not old
        ]


def _as_modules(grads: Any) -> Any:
    """Turn shells of gradients into modules. A weight tied between two has one gradient."""
    found: dict[Cell, Any] = {}
    for shell in filter(_is_shell, jax.tree.leaves(grads, is_leaf=_is_shell)):
        for cell, array in zip(shell.original.cells, shell.arrays, strict=True):
            found[cell] = found[cell] + array if cell in found else array

    def module(shell: Any) -> Any:
        if not _is_shell(shell):
            return shell
        node, survey, owner = shell.original.node, shell.original.survey, birthplace()
        return copy_graph(node, lambda cell: cell._like(found.get(cell), owner), owner, survey)

    return jax.tree.map(module, grads, is_leaf=_is_shell)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: Any
) -> Callable[..., tuple[Any, Any]]:
    """``jax.value_and_grad`` for a function that writes buffers or draws keys.

    A module's gradient is a module of the same form. Its buffers and frozen parameters are None.
    """

    @wraps(fun, updated=())
    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        crossing = Crossing()
        if crossing.derivatives == "none":
            crossing.derivatives = "reverse"
        chosen = [argnums] if isinstance(argnums, int) else argnums
        shelled = {i for i in range(len(args)) if i in chosen or i - len(args) in chosen}
        cells: list[Cell] = []

        def body(*inner: Any) -> tuple[Any, Any]:
            stand_ins = _StandIns()
            with crossing.scope() as scope:
                opened = [stand_ins.open(a) if i in shelled else a for i, a in enumerate(inner)]
                result = fun(*opened, **kwargs)
            written = scope.written | {cell: array for cell, array, _ in stand_ins.written()}
            cells[:] = written
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentTypeError(
                    f"with has_aux, the function returns (value, aux), got {result!r}"
                )
            value, aux = result if has_aux else (result, None)
            return value, (aux, list(written.values()), scope.reports)

        given = [
            _shelled(a, lambda c: not c.frozen) if i in shelled else a for i, a in enumerate(args)
        ]
        differentiated = jax.value_and_grad(body, argnums, has_aux=True, **options)
        (value, (aux, arrays, reports)), grads = differentiated(*given)
        commit(zip(cells, arrays, strict=True), reports)
        return (value, aux) if has_aux else value, _as_modules(grads)

    return transformed


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: Any
) -> Callable[..., Any]:
    """``jax.grad`` for a function that writes buffers or draws keys. See ``value_and_grad``."""
    both = value_and_grad(fun, argnums, has_aux, **options)

    @wraps(fun, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return transformed


def _shelled_by_axis(args: tuple[Any, ...], in_axes: Any) -> tuple[Any, ...]:
    prefix: Any
    axes, prefix = jax.tree.flatten(in_axes, is_leaf=lambda axis: axis is None)
    parts = [
        _shelled(part, lambda _, mapped=axis is not None: mapped, axis)  # type: ignore[misc]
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
        crossing, stand_ins = Crossing(), _StandIns()
        shared: list[Cell] = []

        def body(*inner: Any, **named: Any) -> tuple[Any, Any, Any]:
            with crossing.scope(salt=jax.lax.axis_index(name)) as scope:
                result = fun(*stand_ins.open(inner), **stand_ins.open(named))
            shared[:] = scope.written
            each = [array for _, array, _ in stand_ins.written()]
            return result, (each, scope.reports), _merged(scope, name)

        mapped = jax.vmap(body, in_axes, (out_axes, 0, None), name, **options)
        try:
            result, (each, reports), merged = mapped(
                *_shelled_by_axis(args, in_axes), **_shelled(kwargs, lambda _: True, 0)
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


def remat(fun: Callable[P, R], **options: Any) -> Callable[P, R]:
    """``jax.checkpoint`` for a function that writes buffers or draws keys: each happens once."""

    @wraps(fun, updated=())
    def transformed(*args: P.args, **kwargs: P.kwargs) -> R:
        if rehearsing() and not staging():  # a trace is timing the layers in it
            return fun(*args, **kwargs)
        crossing = Crossing()
        traced: list[tuple[list[Cell], Callable[[Sequence[Any]], R]]] = []

        def body() -> tuple[Any, Any, Any]:
            with crossing.scope() as scope:
                arrays, rebuild = packed(fun(*args, **kwargs))
            traced.append((list(scope.written), rebuild))
            return arrays, list(scope.written.values()), scope.reports

        arrays, written, reports = jax.checkpoint(body, **options)()
        cells, rebuild = traced[-1]
        commit(zip(cells, written, strict=True), reports)
        return rebuild(arrays)

    return transformed
