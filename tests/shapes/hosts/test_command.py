"""``modkit check``, and the messages that the manual shows."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from modkit.shapes.hosts import command
from modkit.shapes.rules.table import RULES, find_rule

PAGE = (Path(__file__).parents[3] / "docs" / "shapes.md").read_text()
IMPORTS = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
EXAMPLES = re.findall(r"```py\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
MISTAKE = "import jax.numpy as jnp\njnp.ones(2) + jnp.ones(3)"


def main(arguments):
    return command.main(["check", *arguments])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("code", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manual_shows_the_real_messages(code, shown, capsys):
    Path("model.py").write_text(IMPORTS + code)
    assert main(["model.py", *["--unknown"] * ("[shape-unknown]" in shown)]) == 1
    *messages, _ = capsys.readouterr().out.splitlines(keepends=True)
    offset = IMPORTS.count("\n")
    assert re.sub(r"(?<=py:)\d+", lambda n: str(int(n[0]) - offset), "".join(messages)) == shown


def test_the_manual_has_an_example_of_each_code():
    assert len(EXAMPLES) == PAGE.count("```py\n")
    codes = set(re.findall(r"\[(shape[\w-]*)\]$", "".join(s for _, s in EXAMPLES), re.MULTILINE))
    assert codes == {"shape", "shape-assumes", "shape-suspect", "shape-unknown"}


@pytest.mark.parametrize(
    ("comment", "status"),
    [
        ("", 1),
        ("# type: ignore", 0),
        ("# type: ignore[misc, shape]", 0),
        ("# type: ignore[misc]", 1),
    ],
)
def test_an_ignored_error_does_not_count(comment, status):
    Path("model.py").write_text(f"{MISTAKE}  {comment}\n")
    assert main(["model.py"]) == status


def test_a_package_is_checked_with_its_relative_imports(capsys):
    files = {
        "pkg/__init__.py": "from .sizes import N",
        "pkg/sizes.py": "N = 3",
        "pkg/parts/__init__.py": "",
        "pkg/parts/model.py": "from jax.numpy import ones\nfrom .. import N\nones(N) + ones(2)",
        "pkg/.hidden/model.py": MISTAKE,
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert main(["pkg"]) == 1
    error, summary = capsys.readouterr().out.splitlines()
    assert error.startswith(f"{Path('pkg/parts/model.py')}:3: error: ")
    assert summary == "1 shape error in 4 files; no call of a layer was found"


def test_a_library_that_pip_put_in_any_folder_is_known_by_its_rules(monkeypatch, capsys):
    files = {
        "target/einops/__init__.py": "def rearrange(*args): ...",
        "target/einops-0.8.dist-info/RECORD": "einops/__init__.py,,",
        "target/sizes.py": "N = 3",
        "model.py": f"{IMPORTS}import einops, sizes\neinops.rearrange(jnp.ones(sizes.N), '1 -> 1')",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path("target").absolute())
    assert main(["model.py"]) == 1
    assert "(3,)" in capsys.readouterr().out


def test_a_file_that_cannot_be_checked_is_named(capsys):
    Path("broken.py").write_text("def broken(:")
    assert main(["broken.py", "missing.py"]) == 2
    assert re.findall(r"^(\S+):1: cannot be checked", capsys.readouterr().err, re.MULTILINE) == [
        "broken.py",
        "missing.py",
    ]


def test_the_checker_needs_neither_jax_nor_mypy():
    Path("model.py").write_text(MISTAKE)
    line = [sys.executable, "-X", "importtime", "-m", "modkit.shapes", "model.py"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("[shape]")) == (1, 1)
    assert not re.search(r"\| +(jax|mypy|numpy)$", done.stderr, re.MULTILINE)


MODEL = """\
import jax.numpy as jnp, library
from modkit import nn
größe = nn.Linear(4, 2); y = größe(jnp.ones((8, 4)))
größe(library.load(y))
größe(jnp.ones((8, 5)))
"""


def test_the_verdict_says_how_much_was_followed_and_where_shapes_were_lost(capsys):
    Path("model.py").write_text(MODEL.rpartition("größe")[0])
    assert main([]) == 0
    lost, verdict = capsys.readouterr().out.splitlines()
    assert lost.startswith("model.py:4: note: ")
    assert verdict.endswith("in 1 file; the input's shape was known at 1 of 2 layer calls (50%)")


def test_json_counts_columns_in_characters(capsys):
    Path("model.py").write_text(MODEL)
    assert main(["--format", "json", "model.py", "missing.py"]) == 2
    result = json.loads(capsys.readouterr().out)
    (error,) = result["findings"]
    assert [error[key] for key in ("line", "column", "end_column", "code")] == [5, 1, 24, "shape"]
    assert [note["line"] for note in error["notes"]] == [3]
    assert [each["path"] for each in result["unreadable"]] == ["missing.py"]


def test_no_name_or_message_can_break_out_of_a_github_annotation(capsys):
    Path("a,b%.py").write_text(MODEL)
    assert main(["--format", "github"]) == 1
    error = capsys.readouterr().out.splitlines()[0]
    assert error.startswith("::error file=a%2Cb%25.py,line=5,endLine=5,col=1,endColumn=24,title=sh")
    assert "%0Aa,b%25.py:3: note: " in error


def test_the_source_is_printed_with_the_shapes_that_it_assigns(capsys):
    Path("model.py").write_text(MODEL)
    main(["--annotate", "model.py"])
    assert capsys.readouterr().out.splitlines()[2].endswith("4)))  # y: (8, 2) float32")


def test_output_that_is_cut_off_is_no_error():
    Path("model.py").write_text(MISTAKE)
    line = [sys.executable, "-m", "modkit.shapes"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_nothing_to_check_is_no_pass_and_an_environment_is_left_out(capsys):
    Path("env").mkdir()
    Path("env/pyvenv.cfg").touch()
    Path("env/model.py").write_text(MISTAKE)
    assert main([]) == 2
    assert "no Python file" in capsys.readouterr().err


def notebook(*cells, language="python"):
    cells = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    cells.insert(0, {"cell_type": "markdown", "source": "# Not (Python"})
    content = {"cells": cells, "metadata": {"kernelspec": {"language": language}}}
    Path("try.ipynb").write_text(json.dumps(content), encoding="utf-8-sig")


def test_a_notebook_is_checked_cell_by_cell_without_its_magics(capsys):
    notebook(
        "%pip install jax \\\n  numpy\n!ls\npip install einops\nimport jax.numpy as jnp\njnp.ones?",
        "%%bash\nif then (",
        "files = !ls\nfor f in files:\n    !echo {f}\nn = (7\n% 4)",
        "%%time\n%time x = jnp.ones(n)",
        "  x = x[1:]\n  x + jnp.ones(3)",
    )
    assert main([]) == 1
    assert re.match(r"try.ipynb:cell_6:2: error: .*\(2,\) and \(3,\)", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda: notebook("x = 1", "\ndef f(:"), "cell_3:2: cannot be checked: invalid syntax"),
        (lambda: notebook("x <- 1", language="R"), "language is R"),
        (lambda: Path("try.ipynb").write_text("[]"), "not a notebook"),
        (lambda: Path("try.ipynb").write_text("<<<<<<< HEAD"), "Expecting value"),
    ],
)
def test_a_notebook_that_cannot_be_read_is_no_pass(write, reason, capsys):
    write()
    assert main([]) == 2
    assert reason in capsys.readouterr().err


def test_lost_shapes_are_noted_once_and_traced_to_the_file_that_calls_the_model(capsys):
    Path("model.py").write_text(
        f"""{IMPORTS}
class Inner(mk.Module):
    def __init__(self) -> None:
        self.fc = nn.Linear(4, 2)
    def forward(self, x: Array) -> Array:
        return self.fc(x)
class Outer(mk.Module):
    def __init__(self) -> None:
        self.inner = Inner()
    def forward(self, batch: dict[str, Array]) -> Array:
        return self.inner(batch["x"])
"""
    )
    Path("train.py").write_text("import other, model\nmodel.Outer()({'x': other.read()})")
    assert main([]) == 0
    note, _ = capsys.readouterr().out.splitlines()
    assert note.startswith("model.py:")
    assert "at train.py:2" in note


def test_each_file_that_reaches_a_mistake_reports_it_as_under_mypy(capsys):
    Path("model.py").write_text(f"{IMPORTS}def run(x):\n    return x + jnp.ones(3)")
    for name in ("train.py", "test.py"):
        Path(name).write_text(f"{IMPORTS}import model\nmodel.run(jnp.ones(2))")
    assert main([]) == 1
    assert capsys.readouterr().out.count("error:") == 2


@pytest.mark.parametrize(
    "call",
    ["from models.parts import net\nnet.run", "import models.parts.net\nmodels.parts.net.run"],
)
def test_a_module_in_a_folder_without_an_init_file_is_followed(call):
    Path("models/parts").mkdir(parents=True)
    Path("models/parts/net.py").write_text(f"{IMPORTS}def run(x):\n    return x + jnp.ones(3)")
    Path("train.py").write_text(f"{IMPORTS}{call}(jnp.ones(2))")
    assert main(["train.py"]) == 1


def test_a_fault_of_the_checker_is_a_finding_so_that_every_host_shows_it(capsys, monkeypatch):
    assert find_rule("jax.numpy.ones")
    monkeypatch.setitem(RULES, "jax.numpy.ones", lambda op, shape: 1 / 0)
    Path("model.py").write_text(MISTAKE)
    assert main(["--format", "json"]) == 2
    (note,) = json.loads(capsys.readouterr().out)["findings"]
    assert (note["line"], note["severity"]) == (2, "note")
    assert re.search("not checked.*ZeroDivisionError", note["message"])


def test_each_statement_that_stops_early_is_noted(capsys):
    Path("model.py").write_text("import jax\n{}['a']\n{}['b']")
    main([])
    assert re.findall(r"py:(\d): note: nothing after", capsys.readouterr().out) == ["2", "3"]


def test_functions_that_run_out_of_steps_share_a_note_and_count_in_the_verdict(capsys, monkeypatch):
    monkeypatch.setattr("modkit.shapes.passes._SYMBOLIC_FUEL", 0)
    body = "    x = x\n" * 2000
    Path("model.py").write_text(f"import jax\ndef f(x):\n{body}def g(x):\n{body}")
    assert main([]) == 0
    note, verdict = capsys.readouterr().out.splitlines()
    assert re.match("model.py:2: note: f takes too many steps.*1 more", note)
    assert "with 2 places not followed to the end" in verdict
