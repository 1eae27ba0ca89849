from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from modkit import kernels
from modkit.nn import functional
from tests.kernels.oracles import assert_close, normal

NAMES = ["in_place", "reference"]


@pytest.fixture(autouse=True, scope="module")
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def losses(name, logits, labels):
    with kernels.forcing(name, kernels.CrossEntropy):
        return functional.cross_entropy(logits, labels, reduction="none")


@partial(jax.jit, static_argnums=0)
def derivatives(name, logits, labels, tangent):
    """The losses, the gradient of their sum, and its Hessian times ``tangent``."""
    gradient = jax.grad(lambda logits: losses(name, logits, labels).sum())
    return losses(name, logits, labels), *jax.jvp(gradient, (logits,), (tangent,))


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=3)
@given(st.integers(1, 3), st.integers(1, 700), st.lists(st.integers(1, 3), max_size=2))
@example(2, 129, [])
def test_values_and_derivatives_follow_the_formula(name, batch, classes, spatial):
    logits, tangent = normal((2, batch, classes, *spatial))
    logits[0, -1] += 200  # The last slice of the classes alone holds this, and it would overflow.
    labels = np.random.default_rng(0).integers(classes, size=(batch, *spatial), dtype=np.int32)
    hot = np.moveaxis(np.eye(classes)[labels], -1, 1)
    logs = logits - np.logaddexp.reduce(logits.astype(float), 1, keepdims=True)
    p = np.exp(logs)
    wanted = -(hot * logs).sum(1), p - hot, p * (tangent - (p * tangent).sum(1, keepdims=True))
    for got, want in zip(derivatives(name, logits, labels, tangent), wanted, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("name", NAMES)
def test_masked_classes_ignored_labels_and_an_offset_cost_no_accuracy(name):
    logits = np.full((2, 40), -np.inf, np.float32)
    logits[:, [3, 39]] = 1e7
    loss, gradient, _ = derivatives(name, logits, np.array([39, -100]), np.ones_like(logits))
    assert_close(loss, np.array([np.log(2), 0]))
    wanted = np.zeros((2, 40))
    wanted[0, [3, 39]] = 0.5, -0.5
    assert_close(gradient, wanted)


def test_a_head_and_its_loss_hold_the_logits_once():
    def loss(weight, bias, x, labels):
        return functional.cross_entropy(x @ weight.T + bias, labels)

    arrays = normal((1000, 8)), normal(1000), normal((512, 8)), np.zeros(512, np.int32)
    compiled = kernels.jit(jax.grad(loss, (0, 1))).lower(*arrays).compile()
    logits = jnp.zeros((512, 1000))
    assert compiled.memory_analysis().temp_size_in_bytes < 1.5 * logits.nbytes
