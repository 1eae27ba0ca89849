"""A convolution's weight is updated as a flat array, where the optimizer allows it."""

import jax
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.training.optimizer import flat_loops

SHAPE = (64, 32, 3, 3)
SLOPE = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
OPTIMIZERS = {
    "adamw": (optax.adamw(0.1), True),
    "clipped": (optax.chain(optax.clip_by_global_norm(1), optax.sgd(0.1, momentum=0.9)), True),
    "lamb": (optax.lamb(0.1), True),
    "a factor for each channel": (optax.chain(optax.centralize(), optax.adam(0.1)), False),
    "an array of rates": (optax.stateless_with_tree_map(lambda g, _: -g * SLOPE**2), False),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_update_is_optaxs(name, monkeypatch):
    (optimizer, is_flat), flattened, choose = OPTIMIZERS[name], set(), flat_loops._flattened_shapes
    monkeypatch.setattr(
        flat_loops, "_flattened_shapes", lambda ops: flattened.update(choose(ops)) or choose(ops)
    )
    layer = nn.Conv2d(32, 64, 3, bias=False)
    params = jax.device_get(layer.state_dict())
    trainer = mk.Trainer(layer, optimizer, lambda m, slope: (m.weight.value * slope).sum())
    state = optimizer.init(params)
    for slope in SLOPE, SLOPE[::-1]:
        trainer.step(slope)
        updates, state = jax.jit(optimizer.update)({"weight": slope}, state, params)
        params = optax.apply_updates(params, updates)
    np.testing.assert_allclose(layer.weight.value, params["weight"], atol=1e-5)
    assert (SHAPE in flattened) == (is_flat and jax.default_backend() == "cpu")
