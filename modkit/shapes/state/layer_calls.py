"""Counts the calls of layers whose input had a known shape, and says where shapes were lost."""

from __future__ import annotations

import ast
from os.path import basename
from typing import NamedTuple

from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.objects import Site, is_sequence
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import Unknown, Value
from modkit.shapes.state.display import quote

Position = tuple[str, int, int]
_ANNOTATE = 'annotate it, as in x: Annotated[Array, "batch 3 32 32"]'


class _Loss(NamedTuple):
    model: str
    call: Site
    source: Site | None
    is_layer_known: bool
    entry: Site | None


class LayerCalls:
    """The calls of layers in the user's files that a check has reached."""

    def __init__(self) -> None:
        self.known: set[Position] = set()
        self.sources: dict[Value, Site | None] = {}
        """For each unknown size or run of axes, the line at which it first appeared."""
        self.outside: set[Site | None] = set()
        """The lines whose value came from code that is not followed."""
        self._losses: dict[Position, _Loss] = {}

    def reached(
        self, call: Site, model: str, first: Value, is_layer_known: bool, entry: Site | None
    ) -> None:
        """Record a call of one of a model's layers, with its first argument.

        ``entry`` is the line that called the model, if any did.
        """
        position = (call.path, call.node.lineno, call.node.col_offset)
        if is_layer_known and _is_known(first):
            self.known.add(position)
        elif position not in self._losses:
            sizes = first.shape if type(first) is Array else ()
            sources = [getattr(first, "site", None), *map(self.sources.get, sizes)]
            self.outside.add(sources[0])
            source = next(filter(None, sources), None)
            self._losses[position] = _Loss(model, call, source, is_layer_known, entry)

    def merge(self, other: LayerCalls) -> None:
        """Add what another pass has reached."""
        self.known |= other.known
        self._losses = other._losses | self._losses

    def positions(self) -> frozenset[Position]:
        """The position of every call that was reached, with a known input or not."""
        return frozenset(self.known | self._losses.keys())

    def lost_sources(self) -> list[Site]:
        """The lines that made an array whose shape a layer then did not know."""
        losses = (loss for at, loss in self._losses.items() if at not in self.known)
        return [loss.source for loss in losses if loss.source and loss.source in self.outside]

    def first_losses(self) -> tuple[Note, ...]:
        """A note for each model, at the first call whose input was never known."""
        notes: dict[str, Note] = {}
        for position, loss in self._losses.items():
            if position not in self.known and loss.model not in notes:
                text = (
                    f"{loss.model}: shapes are not known at {quote(loss.call.node)}. {_why(loss)}"
                )
                notes[loss.model] = Note(*position[:2], text)
        return tuple(notes.values())


def _why(loss: _Loss) -> str:
    if not loss.is_layer_known:
        return "Its layer is built or changed by code that is not followed; build it in __init__"
    site = loss.source or loss.entry
    if site is None:
        return f"Nothing gives it an input of known shape; call the model, or {_ANNOTATE}"
    path, node = site
    place = f"line {node.lineno}" if path == loss.call.path else f"{basename(path)}:{node.lineno}"
    origin = quote(node) if isinstance(node, ast.expr) else "the statement"
    cause = "comes from" if loss.source else "is already unknown in"
    return f"Its input {cause} {origin} at {place}; {_ANNOTATE}"


def _is_known(value: Value) -> bool:
    """Whether an input counts as known: its rank, and all sizes but the batch and one length."""
    if is_sequence(value):
        return all(map(_is_known, value[:8]))
    if type(value) is not Array:
        return not isinstance(value, Unknown)
    if value.rank is None:
        return False
    unknown = ["?" in str(size) for size in value.shape[1:]]
    return sum(unknown) <= 1 and (value.dtype.kind in "biu" or not any(unknown[-1:]))
