"""Every implementation of pooling and of its derivatives, against the definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings

from modkit import kernels
from modkit.kernels import MaxPool, SumPool
from tests.kernels import oracles
from tests.kernels.oracles import FLOAT32, assert_close, normal, pools

few = settings(max_examples=settings().max_examples // 3)
ON_DEVICE = {
    each.name
    for each in kernels.implementations(MaxPool((1, 1, 4), FLOAT32, (2,), (2,), ((0, 0),), (1,)))
}
each_implementation = pytest.mark.parametrize("name", sorted(ON_DEVICE))
LINE = {"window": (2,), "stride": (2,), "padding": ((0, 0),), "dilation": (1,)}


def all_ways(name, pool, x, tangent, grad):
    """The result, its tangent and the gradient, by one implementation where it accepts."""

    @kernels.jit
    def run(x, tangent, grad):
        y, push = jax.linearize(lambda x: kernels.dispatch(pool, x), x)
        return y, push(tangent), jax.linear_transpose(push, x)(grad)[0]

    if name != "reference":
        return run(x, tangent, grad)
    with kernels.forcing(name):
        return run(x, tangent, grad)


@each_implementation
@few
@given(pool=pools(MaxPool))
@example(pool=MaxPool((2, 3, 9, 9), FLOAT32, (3, 3), (2, 2), ((1, 1), (1, 2)), (1, 1)))
@example(pool=MaxPool((1, 3, 300), FLOAT32, (140,), (130,), ((0, 0),), (1,)))
@example(pool=MaxPool((1, 2, 2), FLOAT32, (2,), (1,), ((1, 1),), (3,)))  # It misses the input.
def test_max_pool_with_ties_infinities_and_nans(name, pool):
    values, odds = [-np.inf, 0, 1, np.nan], [0.4, 0.3, 0.2, 0.1]
    x = np.random.default_rng(0).choice(values, pool.input_shape, p=odds).astype(np.float32)
    operands = x, normal(x.shape), normal(pool.out_shape, 1)
    wanted = oracles.max_pool(pool, *operands)
    for got, want in zip(all_ways(name, pool, *operands), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@each_implementation
@few
@given(pool=pools(SumPool))
def test_sum_pool(name, pool):
    x, grad = normal(pool.input_shape), normal(pool.out_shape, 1)
    y, dx = oracles.sum_pool(pool, x, grad)
    for got, want in zip(all_ways(name, pool, x, x, grad), (y, y, dx), strict=True):
        assert_close(got, want)


@each_implementation
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.int8])
def test_max_pool_keeps_the_dtype_and_pads_below_every_value(name, dtype):
    x = jnp.array([[[-3, -1, -2]]], dtype)
    with kernels.forcing(name):
        y = kernels.max_pool(x, **{**LINE, "padding": ((0, 1),)})
    assert (y.dtype, y.tolist()) == (dtype, [[[-1, -2]]])


@each_implementation
def test_sum_pool_accumulates_in_float32(name):
    x = jnp.array([[[60_000, 60_000, -60_000]]], jnp.float16)
    with kernels.forcing(name):
        y = kernels.sum_pool(x, **{**LINE, "window": (3,)})
    assert (y.dtype, y.tolist()) == (jnp.float16, [[[60_000]]])


def test_an_infinite_gradient_reaches_only_the_winner():
    _, pull = jax.vjp(lambda x: kernels.max_pool(x, **LINE), jnp.array([[[1.0, 2.0]]]))
    assert pull(jnp.full((1, 1, 1), np.inf))[0].tolist() == [[[0, np.inf]]]
