import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from modkit import kernels
from modkit.nn import functional as F
from tests.kernels.oracles import FLOAT32

both_forms = pytest.mark.parametrize("form", ["none", "tanh"])
NAMES = [each.name for each in kernels.implementations(kernels.Gelu((1,), FLOAT32))]


def formula(x, form):
    x = np.asarray(x, float)
    if form == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


@both_forms
@pytest.mark.parametrize("name", NAMES)
def test_the_value_and_two_derivatives_follow_the_formula(name, form):
    def gelu(x):
        return F.gelu(x, form)

    def derivatives(x):
        return gelu(x), *jax.jvp(jax.grad(gelu), (x,), (1.0,))

    x, step = np.linspace(-25, 25, 2001, dtype=np.float32), 1e-4
    with kernels.forcing(name, kernels.Gelu):
        value, slope, curve = jax.jit(jax.vmap(derivatives))(x)
    low, middle, high = (formula(x.astype(float) + shift, form) for shift in (-step, 0, step))
    np.testing.assert_allclose(value, middle, rtol=1e-6, atol=2e-6)
    np.testing.assert_allclose(slope, (high - low) / (2 * step), atol=2e-5)
    np.testing.assert_allclose(curve, (high - 2 * middle + low) / step**2, atol=2e-4)


@both_forms
def test_large_inputs_pass_or_vanish_and_nan_stays(form):
    x = np.array([-1e12, -1e4, 1e4, 1e12, np.nan], np.float32)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(lambda x: F.gelu(x, form))))(x)
    np.testing.assert_array_equal(value, np.maximum(x, 0))
    np.testing.assert_array_equal(slope, [0, 0, 1, 1, np.nan])


@both_forms
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_rounds_once(dtype, form):
    x = np.linspace(-3, 3, 101).astype(dtype)
    y = F.gelu(x, form)
    assert y.dtype == dtype
    np.testing.assert_allclose(
        np.float32(y), formula(x, form), rtol=0.51 * float(jnp.finfo(dtype).eps)
    )
