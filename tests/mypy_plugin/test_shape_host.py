"""The shape checker's findings reach the user as mypy's own, and are never stale."""

import os
import shutil
import subprocess
import sys

import pytest
from mypy.errors import CompileError
from mypy.plugin import Plugin

from modkit.mypy_plugin import plugin
from modkit.mypy_plugin.shape_worker import Background, Job
from tests.mypy_plugin.project import MODES, WITHOUT_LIBRARIES, Project

LEAF = "def base() -> int:\n    return {}\n"
MIDDLE = "from leaf import base\ndef width() -> int:\n    return base()\n"
MAIN = """\
import jax.numpy as jnp
from middle import width
jnp.ones(3) + jnp.ones(width()){}
"""
LAYER = """\
import jax.numpy as jnp
from modkit import nn
layer = nn.Linear(64, 8)
"""
CALL = "layer(jnp.ones((8, 60)))"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, WITHOUT_LIBRARIES)
    yield project
    project.stop_daemon()


@pytest.mark.sweep
@pytest.mark.parametrize("mode", MODES)
def test_an_edit_to_a_body_two_imports_away_and_its_undoing_are_noticed(project, mode):
    def check(**modules):
        return project.errors(f"{mode} main.py", **modules)

    wrong, right, error = LEAF.format(4), LEAF.format(3), ["main.py:3 shape"]
    assert check(main=MAIN.format(""), middle=MIDDLE, leaf=wrong) == error
    assert check() == error
    assert check(leaf=right) == []
    assert check(leaf=wrong) == error
    assert check(main=MAIN.format("  # type: ignore[shape]")) == []
    # The daemon counts a file's ignores only when that file is edited.
    assert check(leaf=right) == ([] if "dmypy" in mode else ["main.py:3 unused-ignore"])
    assert check(main=MAIN.format(""), middle=MIDDLE.replace("leaf", "other"), other=right) == []
    assert check(other=wrong) == error


def test_an_edit_that_changes_no_finding_has_no_other_file_checked_again(project):
    project.run("mypy main.py", main=MAIN.format(""), middle=MIDDLE, leaf=LEAF.format(3))
    project.write({"leaf.py": LEAF.format("1 + 2")})
    log = project.call("mypy -v main.py").stderr
    assert [line.split()[4] for line in log.splitlines() if "Scheduling SCC" in line] == ["(leaf)"]


CONFIGURED = """\
import json
from pathlib import Path
import jax.numpy as jnp
config = json.loads({}.read_text())
jnp.ones(3) + jnp.ones(config["width"])
"""


@pytest.mark.parametrize("mode", MODES)
def test_an_edit_to_a_config_file_is_noticed(project, mode):
    project.write({"main.py": CONFIGURED.format('(Path(__file__).parent / "config.json")')})
    assert project.errors(f"{mode} main.py") == []
    for width, errors in (4, ["main.py:5 shape"]), (3, []):
        project.write({"config.json": f'{{"width": {width}}}'})
        assert project.errors(f"{mode} main.py") == errors


def test_the_sizes_in_mypys_configuration_are_tried_and_must_be_readable(project):
    project.write({"main.py": CONFIGURED.format("Path(input())"), "hub.json": '{"width": 4}'})
    assert project.errors("mypy main.py") == []
    project.write({"mypy.ini": f"{WITHOUT_LIBRARIES}[modkit]\nsizes = hub.json\n"})
    assert project.errors("mypy main.py") == ["main.py:5 shape"]
    assert project.errors("modkit.shapes main.py") == ["main.py:5 shape"]
    project.write({"hub.json": '{"width": '})
    done = project.call("mypy main.py")
    assert (done.returncode, "hub.json" in done.stdout + done.stderr) == (2, True)


def test_a_mypy_that_lacks_a_hook_is_refused(monkeypatch):
    monkeypatch.delattr(Plugin, "get_additional_indirect_deps")
    with pytest.raises(CompileError, match="mypy 9 lacks the plugin hook get_additional_indirect"):
        plugin("9")


def test_a_lost_or_damaged_record_costs_only_time(project):
    project.run("mypy main.py", main=MAIN.format(""), middle=MIDDLE, leaf=LEAF.format(3))
    (records,) = project.folder.glob(".mypy_cache/*/@modkit")
    (records / "main.json").write_text("[1, 2")
    assert project.errors("mypy main.py", leaf=LEAF.format(4)) == ["main.py:3 shape"]
    shutil.rmtree(records)
    assert project.errors("mypy main.py", leaf=LEAF.format(3)) == []


def test_a_cache_written_without_the_plugin_hides_nothing(project):
    project.write({"plain.ini": WITHOUT_LIBRARIES.replace("plugins", "# plugins")})
    sources = {"main": MAIN.format(""), "middle": MIDDLE, "leaf": LEAF.format(4)}
    assert project.errors("mypy --config-file plain.ini main.py", **sources) == []
    assert project.errors("mypy main.py") == ["main.py:3 shape"]


def test_a_note_stands_at_the_line_that_fixed_the_size_and_is_ignored_with_its_error(project):
    messages = project.run("mypy main.py", main=f"{LAYER}{CALL}\n")
    assert [(m.line, m.severity) for m in messages] == [(3, "note"), (4, "error")]
    assert project.run("mypy main.py", main=f"{LAYER}{CALL}  # type: ignore[shape]\n") == []

    main = f"import jax.numpy as jnp\nfrom model import layer\n{CALL}\n"
    error, note = project.run("mypy main.py", main=main, model=LAYER)
    assert (error.line, error.code, note.line) == (3, "shape", 3)
    assert note.text.startswith("model.py:3: ")


def test_each_code_can_be_switched_and_lost_shapes_are_off_by_default(project):
    main = """\
import jax.numpy as jnp, library
import modkit as mk
from modkit import nn
class Block(mk.Module):  # type: ignore[misc]
    def __init__(self, a: int, b: int) -> None:
        self.first, self.second = nn.Linear(4, a), nn.Linear(b, 4)
    def forward(self, x: jnp.ndarray) -> object:
        return self.second(self.first(x))
def loss() -> object:
    return ((nn.Linear(4, 1)(jnp.ones((8, 4))) - jnp.ones(8)) ** 2).mean()
jnp.ones(2) + jnp.ones(3)
jnp.ones(2) + library.blur(jnp.ones(2))
mk.reveal_shape(jnp.ones((2, 3)))
"""
    messages = project.run("mypy main.py", main=main)
    default = {"shape-assumes", "shape-suspect", "shape"}
    assert {m.code for m in messages if m.severity == "error"} == default
    assert any(m.line == 13 and m.severity == "note" and "2, 3" in m.text for m in messages)
    switches = "enable-error-code=shape-unknown, disable-error-code=shape"
    messages = project.run("mypy main.py", main=f"# mypy: {switches}\n{main}")
    assert {m.code for m in messages if m.severity == "error"} == default ^ {
        "shape",
        "shape-unknown",
    }


def test_an_installed_library_is_read_but_never_checked_itself(project, monkeypatch):
    library = "import jax.numpy as jnp\njnp.ones(2) + jnp.ones(3)\ndef width() -> int: return 4\n"
    project.write({"site/library/__init__.py": library, "site/library/py.typed": ""})
    skipped = "[mypy-jax.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    project.write({"mypy.ini": WITHOUT_LIBRARIES.replace("no_site", "# no_site") + skipped})
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)
    main = "import jax.numpy as jnp\nfrom library import width\njnp.ones(3) + jnp.ones(width())\n"
    assert project.errors("mypy main.py", main=main) == ["main.py:3 shape"]
    records = project.folder.glob(".mypy_cache/*/@modkit/*.json")
    assert [record.name for record in records] == ["main.json"]


def test_a_mistake_that_mypy_reports_itself_is_not_reported_twice(project):
    main = (
        "import jax.numpy as jnp\ndef f(x: object) -> None: ...\nf(jnp.ones(2) + jnp.ones(3){})\n"
    )
    assert project.errors("mypy main.py", main=main.format("")) == ["main.py:3 shape"]
    assert project.errors("mypy main.py", main=main.format(", 1")) == ["main.py:3 call-arg"]


def test_the_plugin_loads_neither_jax_nor_the_checker():
    loaded = "import sys, modkit.mypy_plugin as p; p.plugin(''); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", loaded], text=True).split()
    assert "modkit.mypy_plugin.routing" in modules
    assert not {"jax", "numpy", "modkit.shapes.check"} & set(modules)


def test_a_job_in_the_background_finds_what_one_in_the_foreground_does(tmp_path):
    (tmp_path / "main.py").write_text(f"{LAYER}{CALL}\n")
    job, paths = Job("main", "1", False, str(tmp_path)), {"main": str(tmp_path / "main.py")}
    record = Background(job, paths).result()
    assert [message.code for message in record.messages] == ["shape"]
    assert record == job.run(paths.get)


def test_an_early_stop_is_a_note(project):
    project.write({"main.py": "import jax\nsizes = {'a': 1}\nsizes['b']\n"})
    assert "main.py:3: note: nothing after" in project.call("mypy main.py").stdout
