"""Compiled code sees the present contents of a NumPy array that it closes over."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from tests.core.models import Scale

X = jnp.ones(2)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("dtype", ["float64", "int64", "float32"])
def test_an_edit_in_place_is_seen_whatever_the_dtype(dtype, shape):
    gains = np.ones(shape, dtype)

    def loss(model, x):
        return (model(x) * gains).mean()

    holder, trainer = mk.ModuleHolder(Scale()), mk.Trainer(Scale(), optax.sgd(0.0), loss)
    run = holder.compiled(loss)
    for gain in 1, 2, 1:
        gains[...] = gain
        assert mk.fori_loop(0, 1, lambda _, x: x * gains, X)[0] == gain
        assert (run(X), trainer.step(X)) == (gain, gain)


def test_a_copy_that_a_holder_has_kept_reaches_no_export_and_no_eager_gradient():
    gains = np.ones(2)

    class Gain(mk.Module):
        def forward(self, x):
            return jax.lax.mul(x, gains)

    holder = mk.ModuleHolder(model := Gain().eval())
    holder(X)
    gains[:] = 2
    exported = mk.export(holder, mk.TensorType(jnp.float32, (2,)))
    assert jax.export.deserialize(exported).call(X)[0] == 2
    gains[:] = 3
    assert mk.grad(lambda x: model(x).sum())(X)[0] == 3


def test_a_copy_that_a_users_jit_has_kept_does_not_reach_a_holder():
    gains = np.ones(2)
    own = jax.jit(lambda x: x * gains)
    own(X)
    gains[:] = 2
    assert mk.ModuleHolder(Scale()).compiled(lambda _, x: x * gains)(X)[0] == 2


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_array_that_counts_the_calls_is_refused(dtype):
    calls = np.zeros(2, dtype)

    def counted(_, x):
        calls[:] += 1
        return x * calls

    with pytest.raises(mk.StateError):
        mk.ModuleHolder(Scale()).compiled(counted)(X)


def test_an_eager_loop_does_not_read_an_array_after_it_has_returned():
    memory, size = np.zeros(2**16 + 16, "float32"), 2**16
    reused = memory[-memory.ctypes.data % 64 // 4 :][:size]  # JAX borrows only aligned memory
    results = []
    for number in range(3):
        reused[:] = number
        results.append(mk.fori_loop(0, 100, lambda _, x: 0 * jnp.sin(x) + reused, jnp.zeros(size)))
    assert [result[0] for result in results] == [0, 1, 2]
