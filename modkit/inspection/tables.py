"""A table of text that shows itself plainly, through Rich, and in a notebook."""

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, TypeAlias

import rich.box
import rich.cells
import rich.table
import rich.text

from modkit.tracing.texts import printable

Cells: TypeAlias = Sequence[str]


class Table(ABC):
    """No cell is ever read as markup."""

    _headings: ClassVar[Cells]
    _numeric: ClassVar[Cells] = ()
    """The headings of the columns that are aligned to the right."""

    @abstractmethod
    def _body(self) -> Sequence[Cells]: ...

    def _totals(self) -> Sequence[Cells]:
        return ()

    def _sections(self) -> list[list[list[str]]]:
        sections = [self._headings], self._body(), self._totals()
        return [[list(map(printable, row)) for row in rows] for rows in sections]

    def _sides(self) -> list[Literal["left", "right"]]:
        return ["right" if heading in self._numeric else "left" for heading in self._headings]

    def __str__(self) -> str:
        sections = [rows for rows in self._sections() if rows]
        columns = zip(*(row for rows in sections for row in rows), strict=True)
        widths = [max(map(rich.cells.cell_len, column)) for column in columns]

        def line(row: Cells) -> str:
            cells = []
            for cell, width, side in zip(row, widths, self._sides(), strict=True):
                gap = " " * (width - rich.cells.cell_len(cell))
                cells.append(gap + cell if side == "right" else cell + gap)
            return "  ".join(cells).rstrip()

        rule = line(["-" * width for width in widths])
        return f"\n{rule}\n".join("\n".join(map(line, rows)) for rows in sections)

    def __repr__(self) -> str:
        return str(self)

    def __rich__(self) -> rich.table.Table:
        _, body, totals = self._sections()
        table = rich.table.Table(box=rich.box.ROUNDED, border_style="dim")
        for heading, side in zip(self._headings, self._sides(), strict=True):
            style = None if table.columns else "cyan"
            table.add_column(heading, justify=side, overflow="fold", style=style)
        for rows, weight in (body, None), (totals, "bold"):
            table.add_section()
            for row in rows:
                table.add_row(*map(rich.text.Text, row), style=weight)
        return table

    def _repr_html_(self) -> str:
        def line(tag: str, row: Cells) -> str:
            cells = (
                f'<{tag} style="text-align: {side}; white-space: pre">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, self._sides(), strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>\n"

        parts = ("thead", "th"), ("tbody", "td"), ("tfoot", "th")
        groups = (
            f"<{group}>\n{''.join(line(tag, row) for row in rows)}</{group}>\n"
            for (group, tag), rows in zip(parts, self._sections(), strict=True)
            if rows
        )
        return f"<table>\n{''.join(groups)}</table>"
