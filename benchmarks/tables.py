"""Prints saved figures of whole models as Markdown: python -m benchmarks.tables FILE ..."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.zoo import MODULES
from benchmarks.zoo.cases import CASES, GPU_CASES

Figures = dict[str, dict[str, float]]
"""Of one case: for each measure, each library's value."""
Column = tuple[str, dict[str, str]]
"""A heading, and the cells by their rows' names."""

MEAN = "geometric mean"
UNITS = {
    "step": ("training step, ms", 1e3),
    "mixed step": ("bfloat16 step, ms", 1e3),
    "share": ("% of peak", 100.0),
    "batch 1": ("batch 1, ms", 1e3),
    "batch 32": ("batch 32, ms", 1e3),
    "first step": ("first step, s", 1.0),
    "memory": ("peak memory, MiB", 2**-20),
}
RIVALS = {"JAX": ("Flax", "Equinox"), "PyTorch": ("PyTorch", "torch.compile")}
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


def _columns(measure: str, cases: dict[str, Figures], joined: bool) -> list[Column]:
    """``joined`` puts the libraries in one column."""
    title, scale = UNITS[measure]
    rows = {name: figures[measure] for name, figures in cases.items() if measure in figures}
    if not rows:
        return []
    libraries = list(dict.fromkeys(library for values in rows.values() for library in values))
    groups = {title: libraries} if joined else {library: [library] for library in libraries}

    def cell(values: dict[str, float], group: list[str]) -> str:
        return " / ".join(number(scale * values[each]) for each in group if each in values)

    columns = [
        (heading, {name: cell(values, group) for name, values in rows.items()})
        for heading, group in groups.items()
    ]
    leads = {name: _leads(values) for name, values in rows.items()}
    for kind in RIVALS:
        if found := {name: each[kind] for name, each in leads.items() if kind in each}:
            columns.append(_ratios(f"vs {kind}", found))
    return columns


def _gains(cases: dict[str, Figures]) -> list[Column]:
    """What modkit gains by mixed precision, where both steps were timed."""
    gains = {
        name: figures["step"]["modkit"] / figures["mixed step"]["modkit"]
        for name, figures in cases.items()
        if figures.keys() >= {"step", "mixed step"}
    }
    return [_ratios("vs float32", gains)] if gains else []


def _ratios(heading: str, values: dict[str, float]) -> Column:
    with_mean = values | {MEAN: geometric_mean(values.values())}
    return heading, {name: ratio(value) for name, value in with_mean.items()}


def _table(corner: str, cases: dict[str, Figures], columns: list[Column]) -> str:
    rows = ([name, *(cells.get(name, "") for _, cells in columns)] for name in (*cases, MEAN))
    return markdown([corner, *(heading for heading, _ in columns)], rows)


def report(setting: str, cases: dict[str, Figures]) -> str:
    first = next(iter(next(iter(cases.values())).values()))
    libraries = " / ".join(library for library in first if library in MODULES)
    parts = [f"{setting}."]
    for measure, more in (
        ("step", _columns("share", cases, joined=True)),
        ("mixed step", _gains(cases)),
    ):
        if columns := _columns(measure, cases, joined=False):
            parts.append(_table(UNITS[measure][0], cases, columns + more))
    for measures in JOINED:
        if columns := [c for each in measures for c in _columns(each, cases, joined=True)]:
            parts.append(_table(libraries, cases, columns))
    return "\n\n".join(parts)


def line(name: str, figures: Figures) -> str:
    """One case, to show progress."""
    cells = (
        f"{title}: {' / '.join(number(scale * value) for value in figures[measure].values())}"
        for measure, (title, scale) in UNITS.items()
        if measure in figures
    )
    return f"{name}: {'; '.join(cells) or 'compiled'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help="a later file's case replaces one before"
    )
    runs = [json.loads(path.read_text()) for path in parser.parse_args().files]
    settings = {run["setting"] for run in runs}
    if len(settings) > 1:
        parser.error(f"the files come from different settings: {sorted(settings)}")
    found = {name: figures for run in runs for name, figures in run["cases"].items()}
    print(
        report(settings.pop(), {name: found[name] for name in CASES | GPU_CASES if name in found})
    )


if __name__ == "__main__":
    main()
