"""Runs lines of code for real and under the shape checker, and compares what each says."""

import re
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

from modkit.shapes import check_module


class Outcome(NamedTuple):
    """One expression: its real value or error, and what the checker said of it."""

    code: str
    real: str | None
    error: Exception | None
    said: str | None
    finding: str | None

    @property
    def is_wrong(self):
        """Whether it is a false alarm, or a shape or a dtype that is not the real one."""
        if self.error is not None:
            return False
        return self.finding is not None or not (
            self.said is None or re.fullmatch(_pattern(self.said), self.real)
        )

    @property
    def is_missed(self):
        return self.error is not None and self.finding is None

    @property
    def is_exact(self):
        """Whether the checker found the error, or knew every size."""
        if self.error is not None:
            return self.finding is not None
        return re.findall(r"\(.*?\)", self.said or "") == re.findall(r"\(.*?\)", self.real)


def _pattern(said):
    loose = {"floating": r"b?float\d+", "integer": r"u?int\d+", "complex": r"complex\d+"}

    def array(match):
        sizes = [size.strip() for size in match[1].split(",") if size.strip()]
        parts = (
            r"(\d+,? ?)*" if size[0] in ".*" else f"{size},? ?" if size.isdigit() else r"\d+,? ?"
            for size in sizes
        )
        dtype = loose.get(match[2], match[2]) or r"<?\w+"
        return rf"\({''.join(parts)}\) {dtype}"

    said = said.replace("[", r"\[").replace("]", r"\]").replace("unknown", ".*")
    return re.sub(r"\(([^)]*)\)(?: (\w+))?", array, said)


def _described(value):
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_described, value))}]"
    if not hasattr(value, "shape"):
        return "None" if value is None else "other"
    return f"{tuple(value.shape)} {str(value.dtype).removeprefix('torch.')}"


def compare(setup, expressions):
    """The outcome of each expression, after the statements of ``setup`` have run."""
    first = len(setup.splitlines()) + 1
    source = "\n".join([*setup.splitlines(), *(f"_ = {code}" for code in expressions)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "subject.py")
        path.write_text(source)
        report = check_module("subject", {"subject": str(path)}.get, shapes=True)
    assert not report.faults, report.faults[0]
    errors = [f for f in report.findings if f.code == "shape"]
    findings = {line: f.message for f in errors for line in (f.line, *(n.line for n in f.notes))}
    findings = {line: text for line, text in findings.items() if line >= first}
    said = {at.line: at.texts[0] for at in report.shapes if at.is_target and not at.column}
    outcomes, names = [], {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(setup, names)
        for line, code in enumerate(expressions, first):
            try:
                real, error = _described(eval(code, names)), None
            except Exception as raised:
                real, error = None, raised
            outcomes.append(Outcome(code, real, error, said.get(line), findings.get(line)))
    return outcomes


def assert_agrees(setup, expressions):
    """Require that the checker finds each error, and knows each shape that is not one."""
    outcomes = compare(setup, expressions)
    bad = [each for each in outcomes if each.is_wrong or not each.is_exact]
    assert not bad, "\n".join(map(str, bad))
