"""Prints saved figures of whole models as Markdown: python -m benchmarks.tables FILE ..."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

Figures = dict[str, dict[str, float]]
"""Of one case: for each measure, each library's value."""

UNITS = {
    "step": ("training step, ms", 1e3),
    "batch 1": ("batch 1, ms", 1e3),
    "batch 32": ("batch 32, ms", 1e3),
    "first step": ("first step, s", 1.0),
    "memory": ("peak memory, MiB", 2**-20),
}
RIVALS = {"JAX": ("Flax", "Equinox"), "PyTorch": ("PyTorch",)}
JOINED = (("batch 1", "batch 32"), ("first step", "memory"))


def number(value: float) -> str:
    """With about three digits."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([row(header), "|---" * len(header) + "|", *map(row, rows)])


def ratio(value: float) -> str:
    """In bold where modkit loses."""
    return f"**{value:.2f}**" if round(value, 2) < 1 else f"{value:.2f}"


def _leads(values: dict[str, float]) -> dict[str, float]:
    """The best value among each kind of rival, over modkit's."""
    found = {kind: [values[n] for n in names if n in values] for kind, names in RIVALS.items()}
    return {kind: min(theirs) / values["modkit"] for kind, theirs in found.items() if theirs}


def _columns(measure: str, cases: dict[str, Figures], joined: bool) -> list[list[str]]:
    """Each with its heading and its last row. ``joined`` puts the libraries in one column."""
    (title, scale), rows = UNITS[measure], [figures[measure] for figures in cases.values()]
    cells = {name: [number(scale * each[name]) for each in rows] for name in rows[0]}
    if joined:
        cells = {title: [" / ".join(each) for each in zip(*cells.values(), strict=True)]}
    columns = [[heading, *column, ""] for heading, column in cells.items()]
    for kind in _leads(rows[0]):
        leads = [_leads(each)[kind] for each in rows]
        columns.append([f"vs {kind}", *map(ratio, leads), ratio(geometric_mean(leads))])
    return columns


def _table(corner: str, cases: dict[str, Figures], columns: list[list[str]]) -> str:
    header, *rows = zip([corner, *cases, "geometric mean"], *columns, strict=True)
    return markdown(header, rows)


def report(setting: str, cases: dict[str, Figures]) -> str:
    first = next(iter(cases.values()))
    parts = [f"{setting}.", _table(UNITS["step"][0], cases, _columns("step", cases, False))]
    for measures in JOINED:
        columns = [c for each in measures if each in first for c in _columns(each, cases, True)]
        parts.append(_table(" / ".join(first["step"]), cases, columns))
    return "\n\n".join(parts)


def line(name: str, figures: Figures) -> str:
    """One case, to show progress."""
    cells = (
        f"{title}: {' / '.join(number(scale * value) for value in figures[measure].values())}"
        for measure, (title, scale) in UNITS.items()
        if measure in figures
    )
    return f"{name}: {'; '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help="a later file's case replaces one before"
    )
    runs = [json.loads(path.read_text()) for path in parser.parse_args().files]
    settings = {run["setting"] for run in runs}
    if len(settings) > 1:
        parser.error(f"the files come from different settings: {sorted(settings)}")
    print(report(settings.pop(), {name: c for run in runs for name, c in run["cases"].items()}))


if __name__ == "__main__":
    main()
