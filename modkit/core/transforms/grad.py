"""``mk.grad`` and ``mk.value_and_grad``, which carry buffers, random keys, checks and hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.graph.copying import copy_graph
from modkit.core.graph.dependencies import Dependencies
from modkit.core.graph.watches import Watch
from modkit.core.jit.eager_loops import as_variable, run_loop
from modkit.core.module.hooks import refusing_reads
from modkit.core.state.cells import Cell
from modkit.core.state.host_reports import Report
from modkit.core.state.ownership import current_owner, is_eager
from modkit.core.state.scope import TransformBoundary, commit
from modkit.core.transforms.module_args import StandIns, is_shell, shelled_modules
from modkit.errors import ArgumentTypeError


def _as_modules(grads: Any) -> Any:
    """Turn each module's list of gradients into a module. Those of a tied weight are summed."""
    found: dict[Cell, Any] = {}
    for shell in filter(is_shell, jax.tree.leaves(grads, is_leaf=is_shell)):
        for cell, array in zip(shell.original.cells, shell.arrays, strict=True):
            found[cell] = found[cell] + array if cell in found else array

    def module(shell: Any) -> Any:
        if not is_shell(shell):
            return shell
        node, survey, owner = shell.original.node, shell.original.survey, current_owner()
        return copy_graph(node, lambda cell: cell._like(found.get(cell), owner), owner, survey)

    return jax.tree.map(module, grads, is_leaf=is_shell)


def _deliver_unread(watches: list[Watch], deliver: Callable[..., None], *arrays: Any) -> None:
    with refusing_reads(watches):
        deliver(*arrays)


def _guarded(reports: list[Report], fun: Callable[..., Any], arguments: object) -> list[Report]:
    """The reports, with hooks made to raise if they fill something that ``fun`` reads."""
    if all(report.is_check for report in reports):
        return reports
    watches = Dependencies([("", fun), ("argument", arguments)]).watches
    return [
        r if r.is_check else replace(r, deliver=partial(_deliver_unread, watches, r.deliver))
        for r in reports
    ]


def _in_half_precision(args: Sequence[Any], chosen: Sequence[int]) -> bool:
    """Whether the chosen arguments are all floats, and some have fewer bits than float32."""
    if not all(-len(args) <= index < len(args) for index in chosen):
        return False
    leaves = jax.tree.leaves([args[index] for index in chosen])
    dtypes = {np.dtype(float) if type(x) is float else getattr(x, "dtype", object) for x in leaves}
    floats = all(jnp.issubdtype(dtype, jnp.floating) for dtype in dtypes)
    return floats and any(np.dtype(dtype).itemsize < 4 for dtype in dtypes)


def _with_compiled_backward(
    body: Callable[..., Any], argnums: int | Sequence[int], *args: Any
) -> tuple[Any, Any]:
    """``jax.value_and_grad`` with ``has_aux``. Only compiled code has its sums widened."""
    chosen = [index % len(args) for index in ([argnums] if isinstance(argnums, int) else argnums)]

    def of_chosen(varied: dict[int, Any]) -> Any:
        return body(*(varied.get(index, arg) for index, arg in enumerate(args)))

    value, backward, aux = jax.vjp(of_chosen, {i: args[i] for i in chosen}, has_aux=True)
    jax.grad(lambda _: value)(0.0)  # raises JAX's own error unless the value is one float
    (found,) = run_loop(partial(jax.tree.map(as_variable, backward), jnp.ones_like(value)))
    grads = tuple(found[index] for index in chosen)
    return (value, aux), grads[0] if isinstance(argnums, int) else grads


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: Any
) -> Callable[..., tuple[Any, Any]]:
    """``jax.value_and_grad`` for a function that writes buffers or draws keys.

    A module's gradient is a module of the same form. Its buffers and frozen parameters are None.
    """

    @wraps(fun, updated=())
    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        boundary = TransformBoundary()
        if boundary.derivatives == "none":
            boundary.derivatives = "reverse"
        chosen = [argnums] if isinstance(argnums, int) else argnums
        shelled = {i for i in range(len(args)) if i in chosen or i - len(args) in chosen}
        cells: list[Cell] = []

        def body(*inner: Any) -> tuple[Any, Any]:
            stand_ins = StandIns()
            with boundary.scope() as scope:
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
            shelled_modules(a, lambda c: not c.frozen) if i in shelled else a
            for i, a in enumerate(args)
        ]
        differentiated = jax.value_and_grad(body, argnums, has_aux=True, **options)
        if is_eager() and not options and _in_half_precision(given, chosen):
            differentiated = partial(_with_compiled_backward, body, argnums)
        (value, (aux, arrays, reports)), grads = differentiated(*given)
        commit(zip(cells, arrays, strict=True), _guarded(reports, fun, (args, kwargs)))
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
