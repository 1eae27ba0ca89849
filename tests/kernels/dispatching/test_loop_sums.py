"""Half-precision gradients that are sums over a loop, or that an eager ``mk.grad`` takes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from tests.core.models import Scale

COUNT = 1024
"""A sum of ones in bfloat16 stalls at 256."""


def looped(scan, step):
    def loss(model, xs):
        return scan(lambda total, x: (total + step(model, x).astype("f4"), None), 0.0, xs)[0]

    return loss


LOSSES = {
    "mk.scan": looped(mk.scan, lambda m, x: m(x)),
    "lax.scan": looped(jax.lax.scan, lambda m, x: m(x)),
    "two uses": looped(mk.scan, lambda m, x: (m(x) + m(x)) / 2),
    "nested": lambda m, xs: looped(mk.scan, LOSSES["mk.scan"])(m, xs.reshape(2, -1)),
    "a branch": looped(mk.scan, lambda m, x: mk.cond(x > 0, m, jnp.zeros_like, x)),
    "a broadcast": lambda m, xs: m(xs).astype("f4").sum(),
    "a repeated index": lambda m, xs: m.w.value[None][xs.astype(int) - 1].astype("f4").sum(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_shared_weights_gradient_is_summed_in_float32(name):
    model, xs, loss = Scale().to(jnp.bfloat16), jnp.ones(COUNT, jnp.bfloat16), LOSSES[name]
    assert mk.Trainer(model, optax.sgd(0.1), loss).gradients(xs)["w"] == COUNT
    assert mk.grad(loss)(model, xs).w.value == COUNT


def test_a_cell_under_a_scan_has_the_gradients_that_it_has_in_float32():
    def loss(cell, xs):
        states = mk.scan(lambda h, x: (cell(x, h),) * 2, jnp.zeros(2, xs.dtype), xs)[1]
        return states.astype("f4").sum()

    cell, xs = nn.GRUCell(2, 2).to(jnp.bfloat16), jnp.ones((4000, 2), jnp.bfloat16)
    half = mk.grad(loss)(cell, xs).bias_ih.value.astype("f4")
    full = mk.grad(loss)(cell.to(jnp.float32), xs.astype("f4")).bias_ih.value
    assert abs(half - full).max() < 0.05 * abs(full).max()


def test_an_eager_gradient_in_half_precision_keeps_jaxs_rules():
    def f(a, b, c):
        return (a * b * c if a > 0 else a), a

    a = jnp.bfloat16(2)
    found = mk.value_and_grad(f, (-1, 0), has_aux=True)(a, 3, 5.0)
    assert np.array_equal(jax.tree.leaves(found), [30, 2, 6, 15])
    with pytest.raises(TypeError, match="scalar"):
        mk.grad(lambda a: a[None])(a)
