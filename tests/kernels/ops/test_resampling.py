from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from modkit import kernels
from modkit.nn import functional
from tests.kernels.oracles import FLOAT32, assert_close, normal


@pytest.mark.parametrize("name", ["gathers", "reference"])
@settings(max_examples=4)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 10), st.integers(1, 2))
@example(40, 30, 2, 1)
def test_a_table_and_its_derivatives_act_as_its_matrix(name, size, count, taps, axis):
    rng = np.random.default_rng(0)
    # The first input gets far more readers than the others, as an edge does.
    positions = rng.integers(-size // 2, size, (count, taps)).clip(0)
    weights = rng.normal(size=(count, taps)) * (rng.random((count, taps)) > 0.2)
    matrix = (np.eye(size)[positions] * weights[..., None]).sum(1)
    shape = (2, size, 3) if axis == 1 else (2, 3, size, 2)
    op = kernels.Resample(
        shape, FLOAT32, axis, positions.shape, positions.tobytes(), weights.tobytes()
    )

    @jax.jit
    def passes(x, grad):
        y, pull = jax.vjp(partial(kernels.dispatch, op), x)
        return y, *pull(grad), *jax.linear_transpose(pull, grad)((x,))

    def times(matrix, x):
        return np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)

    x, grad = normal(shape), normal(op.out_shape, 1)
    with jax.default_device(jax.devices("cpu")[0]), kernels.forcing(name, kernels.ResampleGrad):
        results = passes(x, grad)
    wanted = times(matrix, x), times(matrix.T, grad), times(matrix, x)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)


def test_an_infinite_gradient_reaches_only_the_input_that_was_read():
    _, pull = jax.vjp(lambda x: functional.pad(x, (1, 0), "reflect"), np.ones((1, 4), np.float32))
    (gradient,) = pull(np.array([[np.inf, 1, 1, 1, 1]], np.float32))
    assert gradient.tolist() == [[1, np.inf, 1, 1]]
