"""Sampling classes with Gumbel noise, and images on a grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

SHARES = np.float32([0.6, 0.3, 0.1, 0.0])
LOGITS = np.broadcast_to(np.float32([*np.log(SHARES[:3]), -np.inf])[:, None], (4, 4000))


def test_hard_samples_are_one_hot_follow_the_softmax_and_have_the_soft_gradient():
    def draw(logits, hard):
        with mk.rng(jax.random.key(0)):
            samples = F.gumbel_softmax(logits, 0.5, hard, dim=0)
        return samples[0].sum(), samples

    differentiate = jax.jit(jax.grad(draw, has_aux=True), static_argnums=1)
    (hard_slope, hard), (soft_slope, soft) = (
        differentiate(LOGITS, True),
        differentiate(LOGITS, False),
    )
    np.testing.assert_array_equal(hard, np.eye(4)[np.argmax(soft, 0)].T)
    np.testing.assert_allclose(np.mean(hard, 1), SHARES, atol=0.03)
    np.testing.assert_allclose(hard_slope, soft_slope, atol=1e-6)
    np.testing.assert_allclose(soft_slope[0], soft[0] * (1 - soft[0]) / 0.5, atol=1e-5)


def test_the_temperature_may_be_an_array_above_zero():
    draw = mk.ModuleHolder(nn.Identity()).compiled(lambda _, tau: F.gumbel_softmax(SHARES, tau))
    np.testing.assert_allclose(draw(np.array(1e6, np.float32)), 0.25, atol=1e-4)
    with pytest.raises(mk.ArgumentError, match="tau above 0"):
        draw(np.array(0, np.float32))


def test_a_pixel_that_many_points_read_gets_all_their_gradients_in_half_precision():
    grid = np.zeros((1, 128, 128, 2), jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda x: F.grid_sample(x, grid).astype(np.float32).sum()))
    assert gradient(np.ones((1, 1, 1, 1), jnp.bfloat16)).item() == 128 * 128


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.grid_sample(x, jnp.zeros((2, 2, 4, 4))), r"grid \(2, height, width, 2\)"),
        (lambda x: F.grid_sample(x[0], x), r"takes \(N, C, H, W\) or"),
        (lambda x: F.grid_sample(x, x[..., :2], "linear"), "mode to be one of"),
        (lambda x: F.affine_grid(x[:, 0], x.shape), r"theta of shape \(2, 2, 3\)"),
        (lambda x: F.affine_grid(x[:, 0], (4, 4)), r"size \(N, C, H, W\)"),
        (lambda x: F.gumbel_softmax(x, 0), "tau above 0"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(mk.ModkitError, match=message):
        jax.eval_shape(call, np.zeros((2, 3, 4, 4), np.float32))
