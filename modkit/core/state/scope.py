"""Carries buffer writes, random keys and reports out of a holder, a Trainer or an mk transform."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import jax

from modkit import kernels
from modkit.core.state import invalidation, numpy_constants
from modkit.core.state.cells import Cell
from modkit.core.state.host_reports import Report, send
from modkit.core.state.ownership import SCOPE, TOP, Scope, TraceNotes, level
from modkit.core.state.random import SOURCE, Source, Stream, drawing_from
from modkit.errors import ModkitError


class TransformBoundary:
    """Remembers the scope and level outside a JAX transform, so that a scope can open inside it."""

    def __init__(self) -> None:
        self._parent, self._level = SCOPE.get(), level()
        self.derivatives = kernels.derivatives()
        if self._parent is None:
            numpy_constants.refresh()

    @classmethod
    def from_top(cls, derivatives: kernels.Derivatives) -> TransformBoundary:
        """The boundary of a holder's or a Trainer's call, made when already under ``jax.jit``."""
        boundary = cls()
        boundary._level, boundary.derivatives = TOP, derivatives
        return boundary

    @contextmanager
    def scope(
        self,
        values: Mapping[Cell, jax.Array] | None = None,
        *,
        stream: Stream | None = None,
        salt: jax.Array | None = None,
        trace: TraceNotes | None = None,
        returns_values: bool = False,
    ) -> Iterator[Scope]:
        """Run code with ``values`` in place of those cells' own, collecting what it does.

        Keys come from ``stream``, or else from the stream outside with ``salt`` folded in.
        """
        parent = self._parent
        trace = trace or (parent.trace if parent else None)
        scope = Scope(parent, self._level, level(), dict(values or {}), trace, returns_values)
        source = Source(stream) if stream else SOURCE.get()
        if salt is not None:
            source = source._replace(salts=(*source.salts, salt))
        depth = sum(1 for _ in _outwards(scope))
        token = SCOPE.set(scope)
        try:
            with (
                drawing_from(source),
                invalidation.separate_caches(depth),
                kernels.differentiated(self.derivatives),
            ):
                yield scope
        except LookupError as error:
            waiting = any(not (report.is_check or report.is_due) for report in scope.reports)
            if waiting and not isinstance(error, ModkitError):
                error.add_note(
                    "Forward hooks have not run yet: they run after the whole call. To use a "
                    "layer's output here, open `with mk.capture(model, pattern) as seen:`."
                )
            raise
        finally:
            SCOPE.reset(token)


def _outwards(scope: Scope | None) -> Iterator[Scope]:
    while scope is not None:
        yield scope
        scope = scope.parent


def commit(written: Iterable[tuple[Cell, jax.Array]], reports: Iterable[Report]) -> None:
    """Send the reports of a closed scope, then do its writes, unless one of its checks fails."""
    for report in reports:
        send(report)
    for cell, array in written:
        cell.write(array)
