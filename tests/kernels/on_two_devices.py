"""Run by a test in a process of its own: JAX fixes the number of devices when it starts."""

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding

from modkit import kernels
from tests.kernels.networks import WEIGHT, X, in_plain_jax, on_kernels
from tests.kernels.oracles import FLOAT32, assert_close, normal

want = np.asarray(jax.jit(jax.grad(in_plain_jax))(WEIGHT, X))
for axis_type in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("data",), (axis_type,))
    x = jax.device_put(X, NamedSharding(mesh, jax.P("data")))
    weight = jax.device_put(WEIGHT, NamedSharding(mesh, jax.P()))
    assert_close(kernels.jit(jax.grad(on_kernels))(weight, x), want)

by_hand = jax.shard_map(
    jax.grad(lambda weight, x: jax.lax.psum(on_kernels(weight, x), "data")),
    mesh=mesh,
    in_specs=(jax.P(), jax.P("data")),
    out_specs=jax.P(),
)
with jax.set_mesh(mesh):
    assert_close(kernels.jit(by_hand)(weight, x), want)
    assert_close(kernels.jit(jax.grad(on_kernels))(weight, x), want)


@kernels.attributes(derivatives="reverse")
def dropping(x, key):
    """Two kinds of dropout. Each device must draw its own part of one mask."""
    shapes = (x.shape,) * 3
    attention = kernels.Attention(*shapes, FLOAT32, causal=True, dropout=0.5)
    mixed = kernels.dispatch(attention, x, x, x, (), key)
    return kernels.dispatch(kernels.Dropout(x.shape, FLOAT32, 0.5, x.shape), mixed, key).sum()


twins, key = np.stack([normal((2, 16, 4))] * 2), jax.random.key(0)
want = np.asarray(jax.jit(jax.grad(dropping))(twins, key))
assert not np.allclose(*want)
for axis_type in (AxisType.Auto, AxisType.Explicit):
    split = NamedSharding(jax.make_mesh((2,), ("data",), (axis_type,)), jax.P("data"))
    assert_close(kernels.jit(jax.grad(dropping))(jax.device_put(twins, split), key), want)
