"""The GPU's implementations that are plain JAX, and so run on any machine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings

from modkit import kernels
from tests.kernels import oracles
from tests.kernels.oracles import FLOAT32, assert_close, conv2d, named, normal

few = settings(max_examples=3)


def run(name, op, *operands, precision=None):
    with kernels.attributes(precision=precision):
        return jax.jit(lambda *arrays: named(name, op, precision).run(op, *arrays))(*operands)


@few
@given(oracles.pools(kernels.MaxPool))
@example(kernels.MaxPool((2, 3, 9, 9), FLOAT32, (3, 3), (2, 2), ((1, 1), (1, 2)), (1, 1)))
def test_max_pooling_with_ties_and_nans(pool):
    x = np.random.default_rng(0).choice([0, 1, np.nan], pool.input_shape, p=[0.5, 0.4, 0.1])
    x, grad = x.astype(FLOAT32), normal(pool.out_shape)
    y, _, dx = oracles.max_pool(pool, x, x, grad)
    winners = run("fused", kernels.MaxPoolWinners(pool), x)
    np.testing.assert_array_equal(run("fused", pool, x), y)
    assert_close(run("fused", kernels.MaxPoolGrad(pool), grad, winners), dx)


@few
@given(oracles.convs())
@example(conv2d(2, 3, 8, 9, window=7, stride=2))
def test_convolutions_under_autocast(op):
    shapes = op.input_shape, op.weight_shape, op.out_shape
    x, weight, grad = (normal(shape, seed) for seed, shape in enumerate(shapes))
    passes = (op, x, weight), (op.transposed, grad, weight), (kernels.ConvWeightGrad(op), x, grad)
    for each, want in zip(passes, oracles.convolve(op, x, weight, grad), strict=True):
        got = run("narrow", *each, precision="bfloat16")
        assert got.dtype == FLOAT32
        assert_close(got, want, 2e-2)


def product(rounding):
    shapes = (2, 20_000), (3, 20_000)
    return kernels.Product(("ni", "oi", "no"), shapes, (FLOAT32,) * 3, jnp.dtype(rounding))


def test_a_product_is_rounded_once_after_a_sum_in_float32():
    op = product(jnp.bfloat16)
    got = run("narrow", op, *(np.ones(shape, FLOAT32) for shape in op.shapes))
    assert_close(got, np.full(op.out_shape, 20_000), 2**-8)


def test_a_float16_product_keeps_the_range_of_float32():
    assert kernels.explain(product(jnp.float16), engine="gpu").chosen == "reference"


@pytest.mark.parametrize("offset", [0, 1e6])
def test_cross_entropy_with_masked_classes_and_an_ignored_label(offset):
    logits, labels = np.round(4 * normal((3, 50))) + np.float32(offset), np.array([7, 49, -100])
    logits[:, :5] = -np.inf
    op = kernels.CrossEntropy(logits.shape, FLOAT32)

    def losses(logits):
        _, log_total, picked = named("online", op).run(op, logits, labels)
        return log_total - picked

    with jax.numpy_rank_promotion("raise"):
        got, pull = jax.vjp(jax.jit(jax.numpy_rank_promotion("allow")(losses)), logits)
        (gradient,) = pull(jnp.ones(3))
    shifted = logits.astype(float) - logits.max(1, keepdims=True)
    hot, totals = np.arange(50) == labels[:, None], np.exp(shifted).sum(1)
    assert_close(got, np.log(totals) - np.where(hot, shifted, 0).sum(1))
    assert_close(gradient, np.exp(shifted) / totals[:, None] - hot)
