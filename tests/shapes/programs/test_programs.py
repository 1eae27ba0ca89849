"""Whole training programs: each edit that fails when it is run is reported, and no other."""

import re

import pytest

from modkit.shapes.hosts.command import main
from tests.mypy_plugin.project import WITHOUT_LIBRARIES, Project
from tests.shapes.programs.score import HERE, cases_of, edited_copy, group_of

pytestmark = pytest.mark.sweep
PROJECTS = sorted(path.parent for path in HERE.glob("*/*/mutants.json"))
# It shows only in the number of channels in the program's WAV files.
MISSED = {("keyword_audio", "torch.from_numpy(audio).mean(dim=1)")}


def reported(output):
    return sorted(re.findall(r"^(?:\./)?(\S+:\d+): error: (.*\[shape[\w-]*\])$", output, re.M))


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.name)
def test_each_edit_gets_the_verdict_of_running_it(project, tmp_path, monkeypatch, capsys):
    for number, edit in enumerate(cases_of(project)):
        monkeypatch.chdir(edited_copy(project, edit, tmp_path / str(number)))
        status, output = main(["check", "."]), capsys.readouterr()
        is_caught = group_of(edit) == "failing" and (project.name, edit["old"]) not in MISSED
        if group_of(edit) != "running":
            assert (status, output.err) == (is_caught, ""), (edit, output.out)


@pytest.mark.parametrize("project", PROJECTS[::4], ids=lambda project: project.name)
def test_mypy_and_the_command_agree(project, tmp_path, monkeypatch, capsys):
    edit = next(edit for edit in cases_of(project) if group_of(edit) == "failing")
    folder = edited_copy(project, edit, tmp_path)
    monkeypatch.chdir(folder)
    main(["check", "."])
    expected = reported(capsys.readouterr().out)
    assert expected
    assert reported(Project(folder, WITHOUT_LIBRARIES).call("mypy .").stdout) == expected
