"""Checks one module, with its flags at their defaults and then undecided, and writes the report."""

from __future__ import annotations

from collections.abc import Iterator

from modkit.shapes.domain.config_files import load_sizes
from modkit.shapes.domain.objects import Namespace
from modkit.shapes.domain.report import Finding, Note, Report
from modkit.shapes.domain.sources import UNREADABLE, SourceProvider
from modkit.shapes.eval import calls
from modkit.shapes.passes import Passes
from modkit.shapes.state.findings import Findings
from modkit.shapes.state.machine import Machine
from modkit.shapes.state.modules import Modules, modules_in
from modkit.shapes.state.settings import Settings

_MOST_SOURCES = 4


def check(
    name: str, provider: SourceProvider, sizes_path: str | None, unknown: bool, shapes: bool
) -> Report:
    """Check a module. The arguments are those of ``check_module``."""
    sizes = load_sizes(provider, sizes_path) if sizes_path else {}
    path = provider.find(name)
    if path is None:
        return Report(())
    try:
        source = provider.parse(path)
    except UNREADABLE as error:
        line, cause = _cause(error)
        finding = Finding(line, 0, "shape", f"shapes cannot be checked: {cause}", end_line=line)
        return Report((finding,), parsed=False)

    def run(decides_switches: bool) -> Machine:
        modules = Modules(Namespace(name, source, is_library=False), provider)
        findings = Findings(path, unknown and decides_switches, shapes and decides_switches)
        m = Machine(
            modules, findings, Settings(sizes, sizes_path or "", decides_switches), calls.call
        )
        if modules.uses_arrays():
            Passes(m).run(definitions_too=decides_switches)
        return m

    m = run(decides_switches=True)
    settings, faults, layers = m.settings, m.findings.faults, m.findings.calls
    found = [_with_sources(finding, settings) for finding in m.findings.collect()]
    # Code that fails on an option's None may be run only with that option given.
    found = [each for each in found if not (settings.has_none and "None" in each.message)]
    if settings.has_switches and not any(map(_is_mistake, found)):
        # The defaults may have left code out. With the flags undecided, it is reached.
        other = run(decides_switches=False).findings
        lines = {each.line for each in found}
        found += [
            each for each in other.collect() if each.line not in lines and each.severity == "error"
        ]
        faults += other.faults
        m.findings.fault_notes |= other.fault_notes
        layers.merge(other.calls)
    found += m.findings.fault_notes.values()
    return Report(
        tuple(sorted([*map(_on_one_line, found), *_broken_imports(m.modules)])),
        tuple(faults),
        m.findings.shapes(),
        files=(*settings.files, *filter(None, [sizes_path])),
        layer_calls=layers.positions(),
        known_layer_calls=frozenset(layers.known),
        lost=layers.first_losses(),
        notes=tuple(settings.problems.values()),
        unfinished=len(settings.unfinished) + len(m.findings.fault_notes),
    )


def _is_mistake(finding: Finding) -> bool:
    return finding.code == "shape" and finding.severity == "error"


def _with_sources(finding: Finding, settings: Settings) -> Finding:
    """Add notes to an error that say where the sizes came from, such as a config file."""
    if not _is_mistake(finding):
        return finding
    return finding._replace(notes=(*finding.notes, *[*settings.sources.values()][:_MOST_SOURCES]))


def _on_one_line(finding: Finding) -> Finding:
    """Cut a message to its first paragraph, on one line, since tools read one finding a line."""
    return finding._replace(message=" ".join(finding.message.partition("\n\n")[0].split()))


def _broken_imports(modules: Modules) -> Iterator[Finding]:
    for node in modules.subject.source.imports:
        for name in modules_in(modules.subject, node):
            if modules.read(name) is None and name in modules.broken:
                path, error = modules.broken[name]
                text = f"shapes cannot be followed into {name}, which cannot be parsed"
                place = {"end_line": node.end_lineno or 0, "end_column": node.end_col_offset or 0}
                notes = (Note(path, *_cause(error)),)
                yield Finding(node.lineno, node.col_offset, "shape", text, "error", notes, **place)


def _cause(error: Exception) -> tuple[int, str]:
    """The line and the message of an error in reading a file."""
    return getattr(error, "lineno", None) or 1, str(
        getattr(error, "msg", error)
    ) or "it is too complex"
