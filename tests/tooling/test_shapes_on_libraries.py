"""Working code that the checker was not written for gives no finding, and no fault of its own."""

import importlib.util
from pathlib import Path

import pytest

from modkit.shapes.hosts.command import main


@pytest.mark.parametrize("package", ["optax", "equinox", "flax", "modkit.nn"])
def test_a_library_checks_clean(package, capsys):
    status = main(["check", str(Path(importlib.util.find_spec(package).origin).parent)])
    output = capsys.readouterr()
    assert (status, output.err) == (0, ""), output.out
