"""Edits are noticed with a warm cache, by parallel workers and by the daemon."""

import shutil

import pytest

from tests.mypy_plugin.project import MODES, ROOT, WITHOUT_LIBRARIES, Project

LAYERS = """
import modkit as mk

class Base(mk.Module):
    size: int
    def __init__(self, size: int) -> None: ...
    def forward(self, x: int) -> int: return x

class Layer(Base): ...
"""
HOLDERS = """
import modkit as mk
from layers import Layer

class Net(mk.ModuleHolder[Layer]): ...

Out = mk.ReturnTypeOfForward[Net, int]
layer: Layer
"""
USER = """\
from typing import assert_type
import modkit as mk
from holders import Net, Out, layer
def build() -> Net: return Net(3)
def read(net: Net) -> int: return net.size
def write(net: Net) -> None: net.size = 3
def call(net: Net) -> int: return net(1)
def call_module() -> int: return layer(1)
def annotated(x: Out) -> int: return x
def trait() -> type[int]: return mk.return_type_of_forward(Net, int)
"""


@pytest.fixture(params=MODES)
def mypy(request, tmp_path):
    # `python -m` puts the folder first on the path, so the plugin too is loaded from this copy.
    shutil.copytree(ROOT / "modkit", tmp_path / "modkit")
    project = Project(tmp_path, f"{WITHOUT_LIBRARIES}[mypy-modkit.*]\nignore_errors = True\n")
    yield lambda **modules: project.errors(f"{request.param} main.py", **modules)
    project.stop_daemon()


@pytest.mark.sweep
def test_a_change_to_a_module_reaches_code_that_only_names_its_holder(mypy):
    assert mypy(layers=LAYERS, holders=HOLDERS, main=USER) == []
    assert mypy(layers=LAYERS.replace("size: int", "size: bytes")) == [
        "main.py:4 arg-type",
        "main.py:5 return-value",
        "main.py:6 assignment",
    ]
    results = sorted(f"main.py:{line} return-value" for line in (7, 8, 9, 10))
    assert mypy(layers=LAYERS.replace("-> int: return x", "-> str: return ''")) == results
    assert mypy(layers=LAYERS) == []


@pytest.mark.sweep
def test_a_new_version_of_modkit_is_noticed(mypy, tmp_path):
    assert mypy(main="import jax.numpy as jnp\njnp.ones(2) + jnp.ones(3)\n") == ["main.py:2 shape"]
    with (tmp_path / "modkit/shapes/__init__.py").open("a") as file:
        file.write("\ncheck_module = lambda *args, **kwargs: Report(())\n")
    assert mypy() == []
