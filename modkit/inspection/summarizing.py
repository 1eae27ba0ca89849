"""``summary``: a model's layers, with their outputs, parameters, bytes and FLOPs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modkit import kernels
from modkit.core.graph import names
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.module.layer_events import scope_of
from modkit.core.state.cells import Buffer, Cell, Parameter
from modkit.errors import ArgumentError, Place
from modkit.inspection.flops import flops_by_scope
from modkit.inspection.keywords import for_forward
from modkit.inspection.programs import Program, program_of
from modkit.inspection.tables import Cells, Table
from modkit.tracing import Call
from modkit.types.tensor_type import is_symbolic


@dataclass(frozen=True)
class Row:
    """One call of a layer. Its numbers include those of the layers in it."""

    path: str
    kind: str
    depth: int
    output: str | None
    """The result's type as text, or None for a layer that has arrays and was not called."""
    parameters: int
    shared: int
    """How many of the parameters an earlier row has too, by a tie or a second call."""
    nbytes: int
    """The bytes of the parameters and the buffers."""
    flops: int | str
    """An expression, such as ``"640*batch"``, if it depends on a named axis."""


class Summary(Table):
    """What :func:`~modkit.summary` returns: a table for ``print``, ``rich.print`` or a notebook.

    The totals count a tied weight once, and every call of a layer.
    """

    _headings = ("Layer", "Output", "Parameters", "Bytes", "FLOPs")
    _numeric = _headings[2:]

    def __init__(self, rows: Iterable[Row], cells: Iterable[Cell]) -> None:
        self.rows = list(rows)
        """The model's own row, then one for each call."""
        groups: dict[str, list[Cell]] = {"Trainable": [], "Frozen": [], "Buffers": []}
        for cell in cells:
            group = "Buffers" if isinstance(cell, Buffer) else "Frozen"
            groups[group if cell.frozen else "Trainable"].append(cell)
        self._groups = {name: (_parameters(g), _nbytes(g)) for name, g in groups.items() if g}
        self.parameters = self.rows[0].parameters
        """How many numbers the model's parameters hold."""
        self.trainable = _parameters(groups["Trainable"])
        """How many of them are not frozen."""
        self.nbytes = self.rows[0].nbytes
        """The bytes of its parameters and buffers."""
        self.flops = self.rows[0].flops
        """The multiplications and additions in one call's matrix products and convolutions."""

    def _body(self) -> Sequence[Cells]:
        return [
            (
                "  " * row.depth + str(Place(row.path, row.kind, built_in=False)),
                "not called" if row.output is None else row.output,
                _sharing(row) + _number(row.parameters or ""),
                _number(row.nbytes or ""),
                _number(row.flops or ""),
            )
            for row in self.rows
        ]

    def _totals(self) -> Sequence[Cells]:
        totals = ("Total", "", *map(_number, (self.parameters, self.nbytes, self.flops)))
        groups = self._groups.items()
        return [*((name, "", _number(n or ""), _number(b), "") for name, (n, b) in groups), totals]


def summary(
    model: Module | ModuleHolder[Module],
    /,
    *inputs: Any,
    depth: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    **named: Any,
) -> Summary:
    """A table of the layers that ``model(*inputs, **named)`` calls, down to ``depth`` levels.

    An input is an array or a ``TensorType``. Nothing is computed, and nothing changes, so a model
    from ``mk.abstract`` will do. ``kwargs`` are more keywords for ``forward``, such as ``depth``.
    """
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ArgumentError(f"takes a depth of 0 or more, got {depth!r}", op="summary")
    module = module_of(model)
    named = for_forward(module, inputs, named, kwargs, depth=depth)
    with kernels.forcing("reference"):  # the count is the operation's, however it is computed
        program = program_of(module, inputs, named)
    rows = (row for row in _rows(module, program) if depth is None or row.depth <= depth)
    return Summary(rows, names.named_cells(module).values())


def _rows(model: Module, program: Program) -> Iterator[Row]:
    flops = flops_by_scope(program.jaxpr)
    paths = {id(module): path for path, module in model.named_modules()}
    listed = set(map(id, program.layers.values()))
    counted: set[Cell] = set()

    def row(layer: Module, cells: list[Cell], depth: int, call: Call | None) -> Row:
        count = flops[scope_of(call)] if call else 0
        return Row(
            call.path if call else paths[id(layer)],
            type(layer).__name__,
            depth,
            call.result if call else None,
            _parameters(cells),
            _parameters(counted.intersection(cells)),
            _nbytes(cells),
            str(count) if is_symbolic(count) else int(count),
        )

    def visit(call: Call, depth: int) -> Iterator[Row]:
        layer = program.layers[call]
        cells = list(names.named_cells(layer).values())
        yield row(layer, cells, depth, call)
        for child in call.children:
            if isinstance(child, Call):
                yield from visit(child, depth + 1)
        for idle in layer.modules():
            if id(idle) not in listed and id(idle) in paths:
                listed.add(id(idle))
                if own := list(names.named_cells(idle, recurse=False).values()):
                    yield row(idle, own, depth + 1, None)
                    counted.update(own)
        counted.update(cells)

    return visit(program.root, 0)


def _parameters(cells: Iterable[Cell]) -> int:
    return sum(cell.size for cell in cells if isinstance(cell, Parameter))


def _nbytes(cells: Iterable[Cell]) -> int:
    return sum(cell.size * cell.dtype.itemsize for cell in cells)


def _number(count: int | str) -> str:
    return count if isinstance(count, str) else f"{count:,}"


def _sharing(row: Row) -> str:
    if not row.shared:
        return ""
    return "(shared) " if row.shared == row.parameters else f"({row.shared:,} shared) "
