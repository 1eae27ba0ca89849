"""Reads a Jupyter notebook as one Python module: its code cells in order, without magics."""

import ast
import json
import re
from typing import Any, NamedTuple

_RUNS_ITS_BODY = frozenset({"capture", "prun", "time"})
"""Cell magics that run the rest of the cell once, as Python, in the notebook's namespace."""

_TIMED = re.compile(r"(\s*)%time\s+(.*)")
_ASSIGNED = re.compile(r"(\s*[\w\s,.()*]+=\s*)[!%].*")
_MAGIC = re.compile(r"(\s*)(?:[!%?].*|[\w.*]+\?\??\s*|(?:cd|conda|ls|mkdir|pip|rm|uv)\s.*)")


class Notebook(NamedTuple):
    """A notebook's code, and where each line of it stands."""

    text: str
    places: list[tuple[int, int]]
    """For each line of ``text``, its cell and its line in that cell. Both count from 1."""


def read(data: bytes) -> Notebook:
    """Parse a notebook's file. Raises ValueError if it is none, or is not in Python."""
    notebook = json.loads(data)
    try:
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = [_code_of(cell) for cell in notebook["cells"]]
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it is not a notebook in format 4, which has a list of cells") from None
    if "python" not in str(language).lower():
        raise ValueError(f"the notebook's language is {language}")
    places = [(n, line) for n, cell in enumerate(cells, 1) for line in range(1, len(cell) + 1)]
    return Notebook("".join(f"{line}\n" for cell in cells for line in cell), places)


def _code_of(cell: dict[str, Any]) -> list[str]:
    """A cell as Python, line for line."""
    if cell["cell_type"] != "code":
        return []
    lines = re.split(r"\r\n?|\n", "".join(cell["source"]))
    for index, line in enumerate(lines):
        if line.startswith("%%"):
            if line[2:].partition(" ")[0] not in _RUNS_ITS_BODY:
                return []
            lines[index] = ""
        elif line.strip():
            indent = line[: len(line) - len(line.lstrip())]  # IPython drops a cell's indentation
            return _without_magics([each.removeprefix(indent) for each in lines])
    return lines


def _without_magics(lines: list[str]) -> list[str]:
    """Replace each magic at which Python stops. A `%` in a string or an expression stays."""
    while True:
        try:
            ast.parse("\n".join(lines))
        except SyntaxError as error:
            stop = min(error.lineno or 1, len(lines)) - 1
            if (python := _as_python(lines[stop])) is None:
                return lines
            following = stop
            while lines[following].endswith("\\") and following + 1 < len(lines):
                following += 1
            lines[stop : following + 1] = [python] + [""] * (following - stop)
        else:
            return lines


def _as_python(line: str) -> str | None:
    if match := _TIMED.fullmatch(line):
        return match[1] + match[2]
    if match := _ASSIGNED.fullmatch(line):
        return f"{match[1]}get_ipython()"
    return f"{match[1]}pass" if (match := _MAGIC.fullmatch(line)) else None
