import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modkit import kernels
from tests.kernels.oracles import FLOAT32, assert_close, normal


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"), [("products", None, 2e-5), ("half", "bfloat16", 1e-2)]
)
@settings(max_examples=5)
@given(
    leading=st.sampled_from([(257,), (3, 87)]),
    inputs=st.integers(1, 40),
    outputs=st.integers(1, 40),
    biased=st.booleans(),
)
def test_values_and_gradients_follow_the_formula(
    name, precision, tolerance, leading, inputs, outputs, biased
):
    op = kernels.Linear((*leading, inputs), (outputs, inputs), FLOAT32)
    x, weight, grad = normal(op.shape), normal(op.weight_shape, 1), normal(op.out_shape, 2)
    bias = normal((outputs,), 3) if biased else None

    def both(*operands):
        y, pull = jax.vjp(lambda *operands: kernels.dispatch(op, *operands), *operands)
        return y, *pull(grad)

    with (
        jax.default_device(jax.devices("cpu")[0]),
        kernels.forcing(name, kernels.Linear),
        kernels.attributes(precision=precision, derivatives="reverse"),
    ):
        y, dx, dw, db = jax.device_get(jax.jit(both)(x, weight, bias))
    rows = grad.reshape(-1, outputs)
    assert_close(y, x @ weight.T + (bias if biased else 0), tolerance)
    assert_close(dx, grad @ weight, tolerance)
    assert_close(dw, rows.T @ x.reshape(-1, inputs), tolerance)
    assert (db is None) != biased
    if biased:
        assert_close(db, rows.sum(0), tolerance)


def test_operands_are_rounded_only_on_request():
    op = kernels.Linear((512, 64), (64, 64), FLOAT32)
    chosen = [
        kernels.explain(op, kernels.Attributes(precision, "reverse"), "cpu").chosen
        for precision in (None, "default", "highest", "bfloat16")
    ]
    assert chosen == ["products", "products", "products", "half"]


@pytest.mark.parametrize(
    ("name", "leading", "outputs"),
    [
        ("rows", (3, 87), 5),
        ("rows", (3, 87), 2**15 + 1),
        ("vector", (), 5),
        ("vector", (1, 1), 5),
        ("few_rows", (2, 2), 2**15),
    ],
)
@pytest.mark.parametrize("bias_axes", [None, 0, 1])
def test_inference_follows_the_formula(name, leading, outputs, bias_axes):
    op = kernels.Linear((*leading, 3), (outputs, 3), FLOAT32)
    x, weight = normal(op.shape), normal(op.weight_shape, 1)
    bias = {None: None, 0: np.float32(2), 1: normal((outputs,), 2)}[bias_axes]
    with jax.default_device(jax.devices("cpu")[0]), kernels.forcing(name, kernels.Linear):
        y = kernels.dispatch(op, x, weight, bias)
    assert_close(y, x @ weight.T + (0 if bias is None else bias))


@pytest.mark.parametrize("position", range(3))
def test_only_the_gradient_that_is_asked_for_is_computed(position):
    op = kernels.Linear((256, 3), (5, 3), FLOAT32)
    operands = normal(op.shape), normal(op.weight_shape), normal((5,))
    gradient = jax.jit(jax.grad(lambda *each: kernels.dispatch(op, *each).sum(), position))
    with kernels.attributes(derivatives="reverse"):
        text = jax.export.export(gradient, platforms=["cpu"])(*operands).mlir_module()
    assert (text.count("dot_general %"), "optimization_barrier" in text) == (1, True)
