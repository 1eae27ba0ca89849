"""Programs that stock XLA gets wrong. NumPy gives the right results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import modkit as mk
from modkit import kernels
from modkit.kernels.dispatching.corrections import corrected
from modkit.nn import functional as F
from tests.kernels.oracles import assert_close, normal

X, HALF = normal((64, 64)), np.float32(0.5)


def in_a_loop(x, half):
    return lax.scan(
        lambda right, _: (right, (x @ right).sum(-1)), jnp.full((64, 64), half), length=1
    )[1][0]


@pytest.mark.parametrize(
    "program",
    [
        lambda x, half: (x @ jnp.full((64, 64), 0.5)).sum(-1),
        lambda x, half: (x @ np.full((64, 64), 0.5, np.float32)).sum(-1),
        lambda x, half: (x @ jnp.abs(jnp.full((64, 64), -half)).T).sum(-1),
        lambda x, half: (x @ jnp.concatenate([x, jnp.full((64, 64), half)])[64:]).sum(-1),
        lambda x, half: (x @ jnp.where(True, half, x)).sum(-1),
        lambda x, half: lax.cond(
            half > 0, lambda: (x @ jnp.full((64, 64), half)).sum(-1), lambda: x[0]
        ),
        lambda x, half: F.linear(x, jnp.full((64, 64), half)).sum(-1),
        lambda x, half: F.conv1d(x.T, jnp.full((64, 64, 1), half)).sum(0),
        in_a_loop,
    ],
)
def test_a_product_with_one_number_then_a_sum(program):
    assert_close(kernels.jit(program)(X, HALF), 32 * X.sum(-1))


def test_a_long_narrow_product_then_a_sum():
    points, turn = normal((32769, 3)), normal((3, 3), 1)
    got = kernels.jit(lambda points, turn: ((turn @ points.T) ** 2).sum(0))(points, turn)
    assert_close(got, ((turn @ points.T) ** 2).sum(0))


def test_a_sum_over_one_of_seven_axes():
    a, b = normal((3, 1, 2, 2, 8, 8, 8)), normal((3, 1, 2, 2, 8, 8, 8), 1)
    assert_close(kernels.jit(lambda a, b: (a * b).sum(3))(a, b), (a * b).sum(3))


@pytest.mark.parametrize("turn", [lambda f, a, b: f(a.T, b), lambda f, a, b: f(b.T, a).T])
def test_a_transposed_product_of_bfloat16_into_float32(turn):
    a, b = (normal((64, 64), seed).astype(jnp.bfloat16) for seed in (0, 1))
    multiply = partial(jnp.matmul, preferred_element_type=jnp.float32)
    assert_close(kernels.jit(partial(turn, multiply))(a, b), a.astype(float).T @ b.astype(float))


def test_a_product_of_two_inputs_gets_no_barrier():
    lowered = kernels.jit(lambda x, w: (jnp.tanh(x) @ (2 * w + 1).T).sum(-1)).lower(X, X)
    assert "barrier" not in lowered.as_text()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_the_gradients_of_a_users_own_layer_are_summed_in_float32(dtype):
    class Own(mk.Module):
        def __init__(self):
            self.scale, self.table = (
                mk.Parameter(np.ones(2, dtype)),
                mk.Parameter(np.ones(2, dtype)),
            )

        def forward(self, x, ids):
            return x * self.scale.value + self.table.value[ids]

    trainer = mk.Trainer(Own(), optax.sgd(0.1), lambda m, *a: m(*a).astype("float32").sum())
    gradients = trainer.gradients(np.ones((8192, 2), dtype), np.zeros((8192, 2), int))
    assert gradients["scale"].tolist() == [8192, 8192]
    assert gradients["table"].tolist() == [16384, 0]


def test_a_corrected_program_can_be_differentiated_and_mapped():
    program = corrected(lambda x: (x @ jnp.ones((64, 64))).sum())
    assert_close(jax.vmap(jax.grad(program))(X[None]), np.full((1, 64, 64), 64.0))
