"""What the tests of the recurrent and attention layers share."""

from contextlib import contextmanager

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

import modkit as mk
from tests.nn.ways import QUICK_COMPILE

eager_and_compiled = pytest.mark.parametrize(
    "wrap", [lambda layer: layer, mk.ModuleHolder], ids=["eager", "holder"]
)


def quickly(function):
    """A bare ``jax.jit`` that optimises little."""
    return jax.jit(function, compiler_options=QUICK_COMPILE)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(got, want, tolerance=2e-5):
    """Two pytrees of the same shapes and finite values."""
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False)


def on_a_split_batch(function, *shape):
    """How the result is split when the batch is: by explicit sharding, and under ``shard_map``."""
    mesh, by_batch = AbstractMesh((2,), ("data",), (AxisType.Explicit,)), PartitionSpec("data")
    x = jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, by_batch))
    with jax.sharding.use_abstract_mesh(mesh):
        mapped = jax.shard_map(function, in_specs=by_batch, out_specs=by_batch)
        return [jax.make_jaxpr(each)(x).out_avals[0].sharding.spec for each in (function, mapped)]


@contextmanager
def compiling_nothing():
    compiled = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled, "something was compiled"
