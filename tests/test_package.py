import subprocess
import sys

import pytest

import modkit as mk


@pytest.mark.parametrize("name", ["modkit", "modkit.mypy_plugin", "modkit.shapes"])
def test_importing_loads_no_jax(name):
    code = f"import sys, {name}; print(sorted({{'jax', 'numpy'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_exported_name_exists():
    assert [name for name in mk.__all__ if not hasattr(mk, name)] == []


def test_modkit_may_first_be_loaded_inside_a_trace():
    code = """
import jax, modkit as mk
jax.jit(lambda x: mk.nn.ReLU()(x))(1.0)
mk.seed(0)
print(mk.ModuleHolder(mk.nn.Dropout(1.0))(jax.numpy.ones(1)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[0.]\n"
