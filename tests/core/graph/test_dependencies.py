"""However compiled code reaches a setting, the next call sees it change."""

import jax.numpy as jnp
import pytest

import modkit as mk
from tests.core.graph import code_cases  # noqa: F401 (it adds to CASES)
from tests.core.graph.settings_cases import CASES

ONE = jnp.float32(1)


class Function(mk.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_a_holder_sees_a_setting_change(name):
    read, change = CASES[name]()
    call = mk.ModuleHolder(Function(lambda x: x * read()))
    assert [call(ONE), call(ONE)] == [1, 1]
    change()
    assert call(ONE) == 2
    assert read() == 2
