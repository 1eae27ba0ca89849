"""Every implementation of the norms, against the definition in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from modkit import kernels
from modkit.kernels import Norm
from tests.kernels.oracles import FLOAT32, assert_close, named, normal

each_implementation = pytest.mark.parametrize("name", ["sums", "moments", "reference"])


@st.composite
def norms(draw):
    leading = draw(st.lists(st.integers(1, 5), max_size=3))
    axes = tuple(axis for axis in range(len(leading)) if draw(st.booleans()))
    groups, members = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 19]))
    return Norm((*leading, groups * members), FLOAT32, axes, groups, 0.1, draw(st.booleans()))


def definition(op, x, weight, bias, grad):
    """The three results, and the gradients of the three operands."""

    def mean(a):
        return a.reshape(*a.shape[:-1], op.groups, -1).mean(-1).mean(op.axes, keepdims=True)

    def spread(statistic):
        return statistic.repeat(op.shape[-1] // op.groups, -1)

    x, leading = x.astype(float), tuple(range(x.ndim - 1))
    centre = op.centred * mean(x)
    variance = mean((x - spread(centre)) ** 2)
    deviation = spread(np.sqrt(variance + op.eps))
    z, dz = (x - spread(centre)) / deviation, grad * weight
    dx = (dz - op.centred * spread(mean(dz)) - z * spread(mean(dz * z))) / deviation
    return z * weight + bias, centre, variance, dx, (grad * z).sum(leading), grad.sum(leading)


def run(name, op, *operands):
    return named(name, op).run(op, *operands)


@each_implementation
@settings(max_examples=settings().max_examples // 3)
@given(norms())
@example(Norm((3, 4, 5, 6), FLOAT32, (0, 1, 2), 6, 1e-5))
@example(Norm((3, 4, 5, 6), FLOAT32, (1, 2), 2, 1e-5))
@example(Norm((3, 4, 33), FLOAT32, (), 1, 1e-5))
def test_values_statistics_and_gradients(name, op):
    x, grad = normal(op.shape) + 1, normal(op.shape, 1)
    weight, bias = normal((2, op.shape[-1]), 2)

    @kernels.jit
    def both_ways(grad, *operands):
        results, pull = jax.vjp(lambda *a: run(name, op, *a), *operands)
        return *results, *pull((grad, *map(jnp.ones_like, results[1:])))

    wanted = definition(op, x, weight, bias, grad)
    for got, want in zip(both_ways(grad, x, weight, bias), wanted, strict=True):
        assert_close(got, want)


@each_implementation
@pytest.mark.parametrize(("axes", "groups"), [((), 1), ((1,), 7), ((1,), 1)])
def test_a_large_constant_has_no_variance(name, axes, groups):
    op = Norm((2, 11, 7), FLOAT32, axes, groups, 1e-5)
    y, mean, variance = jax.jit(lambda x: run(name, op, x, None, None))(
        jnp.full(op.shape, 1234567.9)
    )
    np.testing.assert_allclose(mean, 1234567.9, rtol=1e-6)
    assert np.abs(y).max() < 1e-4
    assert variance.max() < 1e-12


@pytest.mark.parametrize("place", [1024, 2048, 3072])
def test_one_outlier_costs_the_one_pass_variance_no_accuracy(place):
    op, x = Norm((4096, 1), FLOAT32, (0,), 1, 1e-5), normal((4096, 1))
    x[place] = 1e4
    _, _, variance = jax.jit(lambda x: run("moments", op, x, None, None))(x)
    np.testing.assert_allclose(variance, x.astype(float).var(), rtol=1e-5)


@each_implementation
def test_half_precision_sums_in_float32_both_ways(name):
    op = Norm((20_000, 2), jnp.dtype(jnp.bfloat16), (0,), 2, 1e-5)
    x, grad = ((normal(op.shape, seed) + 1).astype(op.dtype) for seed in (0, 1))
    weight, bias = normal((2, 2), 2)

    @jax.jit
    def both_ways(*operands):
        (y, *statistics), pull = jax.vjp(lambda *a: run(name, op, *a), *operands)
        return y, *statistics, *pull((grad, *statistics))

    wanted = definition(op, x, weight, bias, grad.astype(float))
    for got, want in zip(both_ways(x, weight, bias), wanted, strict=True):
        assert_close(got, want, 1e-2 if got.dtype == op.dtype else 2e-4)


@pytest.mark.parametrize("name", ["sums", "moments"])
def test_the_backward_pass_keeps_one_array_of_the_input_size(name):
    op = Norm((4, 5, 6), FLOAT32, (0, 1), 6, 1e-5)
    x, weight = jnp.ones(op.shape), jnp.ones(6)
    _, pull = jax.eval_shape(
        lambda *a: jax.vjp(lambda *a: run(name, op, *a), *a), x, weight, weight
    )
    assert [each.shape for each in jax.tree.leaves(pull) if each.size > 6] == [op.shape]


@pytest.mark.parametrize(
    ("axes", "groups", "derivatives", "chosen"),
    [
        ((0,), 6, "reverse", "sums"),
        ((0,), 6, "any", "reference"),
        ((), 1, "none", "sums"),
        ((), 1, "reverse", "sums"),
    ],
)
def test_the_cpu_choice(axes, groups, derivatives, chosen):
    op = Norm((4, 6), FLOAT32, axes, groups, 1e-5)
    assert kernels.explain(op, kernels.Attributes(derivatives=derivatives), "cpu").chosen == chosen
