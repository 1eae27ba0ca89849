"""The kernels with backward passes of their own, in one model inside a Trainer."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.nn import functional as F
from tests.kernels.oracles import assert_close, normal

pytestmark = pytest.mark.usefixtures("seeded")

X, LENGTHS = normal((64, 5, 4)), np.arange(64) % 6
LABELS = np.arange(64 * 5).reshape(64, 5) % 4


class Block(mk.Module):
    def __init__(self):
        self.linear, self.norm = nn.Linear(4, 4, bias=False), nn.BatchNorm1d(5)
        self.lstm = nn.LSTM(4, 4, batch_first=True)

    def forward(self, x):
        return x + self.lstm(F.gelu(self.norm(self.linear(x))), lengths=LENGTHS)[0]


def loss(model, x):
    return F.cross_entropy(model(x).swapaxes(1, 2), LABELS)


def penalty(model, x):
    return (mk.grad(partial(loss, model))(x) ** 2).sum()


def on_cpu(model):
    choices = mk.explain(model, X, engine="cpu", training=True)
    return {(type(row.explanation.op).__name__, row.explanation.chosen) for row in choices.rows}


@pytest.mark.parametrize("wrap", [lambda make: nn.Repeat(make, 2), lambda make: nn.Remat(make())])
def test_repeated_and_rematerialised_layers_get_every_fast_kernel(wrap):
    assert on_cpu(wrap(Block)) >= {
        ("Linear", "products"),
        ("Norm", "sums"),
        ("Gelu", "recomputing"),
        ("Sweep", "in_place"),
    }


def test_a_gradient_penalty_differentiates_their_backward_passes():
    trainer = mk.Trainer(Block(), optax.sgd(0.1), penalty)
    tuned = jax.device_get(trainer.gradients(X))
    with kernels.forcing("reference"):
        wanted = jax.device_get(trainer.gradients(X))
    for name, want in wanted.items():
        assert_close(tuned[name] / np.abs(want).max(), want / np.abs(want).max(), 1e-4)


@pytest.mark.parametrize("wrap", [lambda make: nn.Repeat(make, 2), lambda make: nn.Remat(make())])
def test_a_wrapped_first_layer_trains_though_its_input_needs_no_gradient(wrap):
    trainer = mk.Trainer(wrap(partial(nn.Linear, 4, 4)), optax.sgd(0.1), loss)
    tuned = jax.device_get(trainer.gradients(X))
    with kernels.forcing("reference"):
        jax.tree.map(assert_close, tuned, jax.device_get(trainer.gradients(X)))
