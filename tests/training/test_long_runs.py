import gc
import sys

import jax
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn

CALLS = 1000


def held():
    gc.collect()
    return len(jax.live_arrays()), sys.getallocatedblocks()


@pytest.fixture(scope="module")
def calls():
    """On a model with a checked lookup, buffers and random draws, which all leave records."""
    model = nn.Sequential(nn.Embedding(8, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 8))

    def loss(model, ids, scale):
        value = nn.functional.cross_entropy(model(ids), ids)
        return scale * value, {"unscaled": value}

    trainer, holder = mk.Trainer(model, optax.sgd(0.01), loss), mk.ModuleHolder(model)
    ids = np.arange(8)
    return {"step": lambda n: trainer.step(ids, 1 / (n + 1)), "holder": lambda n: holder(ids)}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["step", "holder"])
def test_many_calls_leave_nothing_behind(calls, kind):
    for n in range(100):
        calls[kind](n).block_until_ready()
    arrays, blocks = held()
    for n in range(CALLS):
        calls[kind](n).block_until_ready()
    arrays_after, blocks_after = held()
    assert arrays_after <= arrays
    assert blocks_after - blocks < CALLS / 2
