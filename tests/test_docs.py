"""Every Python block of the manual runs, each page in a namespace of its own."""

import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

import modkit as mk
from modkit.shapes.hosts import command
from modkit.types import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    module = types.ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    for base, kinds in registry._registries.items():  # a page's kinds must not outlive it
        monkeypatch.setitem(registry._registries, base, list(kinds))
    text = page.read_text()
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that tracebacks show the line
        exec(compile(padding + block[1], str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_files_that_the_guides_name_exist(page):
    names = re.findall(r"`((?:\w+/)+[\w.]*)`", (ROOT / page).read_text())
    assert names
    assert [n for n in names if not ((ROOT / n).exists() or (ROOT / "modkit" / n).exists())] == []


def test_the_readmes_program_runs_up_to_the_mistake_that_it_shows(tmp_path, monkeypatch):
    text = (ROOT / "README.md").read_text()
    program, message = (
        re.search(rf"```{kind}\n(.*?)```", text, re.DOTALL)[1] for kind in ("py", "text")
    )
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(program)
    check = [sys.executable, "-m", "modkit.shapes", "model.py"]
    assert message in subprocess.run(check, capture_output=True, text=True, check=False).stdout
    with pytest.raises(mk.ShapeError) as caught:
        runpy.run_path("model.py")
    assert f"error: {caught.value}  [shape]" in message
    assert Path("net.safetensors").exists()


def test_the_tutorials_mistake_gets_the_message_that_it_shows(tmp_path, monkeypatch, capsys):
    before, after = (ROOT / "docs" / "tutorial.md").read_text().split("```text\n")
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("\n\n".join(BLOCK.findall(before)).replace(", padding=1", ""))
    assert command.main(["check"]) == 1
    assert capsys.readouterr().out == after.partition("```")[0]
