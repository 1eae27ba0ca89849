"""An export is right at every size of a free axis, or it is refused."""

import einops
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modkit as mk
from modkit.core.abstract.size_tests import evaluate

SCALES = {48: 2.0}


class Function(mk.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, shape=("b", "t")):
    return jax.export.deserialize(mk.export(Function(function), mk.TensorType(jnp.float32, shape)))


WRONG_AT_SOME_SIZE = {
    "equal": lambda x: -x if x.shape[1] == 37 else x,
    "unequal": lambda x: -x if x.shape[0] != 1 else x,
    "two axes": lambda x: x.T if x.shape[0] == x.shape[1] else x,
    "whole shape": lambda x: -x if x.shape == (3, 5) else x,
    "in a list": lambda x: -x if x.shape[1] in [500, 1000] else x,
    "in a set": lambda x: -x if x.shape[1] in {500, 1000} else x,
    "in a dict": lambda x: x * SCALES.get(x.shape[1], 1.0),
    "set of sizes": lambda x: x * len(set(x.shape)),
    "divmod": lambda x: -x if divmod(x.shape[1], 4)[1] else x,
    "in NumPy": lambda x: -x if (np.array(x.shape) == 4).any() else x,
    "in lax.cond": lambda x: jax.lax.cond(x.shape[1] % 2 == 0, lambda: x, lambda: -x),
    "as a number": lambda x: x * (x.shape[1] == 4),
    "remainder is zero": lambda x: -x if x.shape[1] % 64 == 0 else x,
    "remainder": lambda x: -x if x.shape[1] % 1000 else x,
    "difference": lambda x: -x if x.shape[1] - 777 else x,
    "quotient": lambda x: -x if x.shape[1] // 8 else x,
    "or": lambda x: x / (x.shape[1] % 3 or 3),
    "not": lambda x: x + int(not x.shape[1] % 2),
    "any": lambda x: -x if any(size % 2 for size in x.shape) else x,
    "slice": lambda x: -x if x[:, 1:].size else x,
    "jitted": jax.jit(lambda x: -x if x.shape[1] % 5 else x),
}


@pytest.mark.parametrize("name", WRONG_AT_SOME_SIZE)
def test_a_test_whose_answer_depends_on_the_size_is_refused_with_its_line(name):
    with pytest.raises(mk.ShapeError, match=r"test_free_sizes\.py:\d+.*every size"):
        exported(WRONG_AT_SOME_SIZE[name])


def test_the_batch_of_an_array_is_watched_too():
    with pytest.raises(mk.ShapeError, match="asks whether batch == 1"):
        mk.export(Function(lambda x: x[0] if x.shape[0] == 1 else x), np.ones((4, 2)))


def test_arithmetic_and_settled_tests_are_exported_right():
    def function(x):
        assert x.shape == (x * 2).shape
        if x.shape[0] == 0 or not x.shape[1]:
            return x
        x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % 4)))
        return einops.rearrange(x, "b t -> t b") / (x.shape[1] - 1)

    program = exported(function)
    for shape in (1, 4), (3, 5):
        x = np.random.default_rng(0).random(shape, np.float32)
        np.testing.assert_allclose(program.call(x), function(x), rtol=1e-6)


@pytest.mark.parametrize(("name", "shape"), [("unequal", ("n + 1", 4)), ("any", (2, "2*n"))])
def test_the_form_of_an_axis_can_settle_a_test(name, shape):
    function, x = WRONG_AT_SOME_SIZE[name], np.ones((2, 4), np.float32)
    np.testing.assert_array_equal(exported(function, shape).call(x), function(x))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 99), st.integers(1, 99), st.integers(2, 9))
def test_a_printed_size_is_worked_out_as_python_would(a, b, k):
    def size(a, b, most):
        return most(-a * a + k * b, b // k) - (a - 3) % k

    free = size(*jax.export.symbolic_shape("a, lambda"), jax.core.max_dim)
    assert evaluate(free, {"a": a, "lambda": b}) == size(a, b, max)
