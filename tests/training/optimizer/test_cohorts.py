"""A layer that is unfrozen late moves as it would under an optimizer of its own."""

import jax.numpy as jnp
import optax
import pytest

import modkit as mk
from modkit import nn
from tests.checkpoints.subjects import bits
from tests.core.models import Scale

ONE = jnp.float32(1)


def pair(optimizer):
    mk.seed(0)
    model = nn.ModuleList([Scale(0.0), Scale(0.0).freeze()])
    return mk.Trainer(model, optimizer, lambda m: 3 * m[0](ONE) + 4 * m[1](ONE))


def steps(trainer, count):
    trainer.fit([()] * count, progress=False)
    return [float(layer.w.value) for layer in trainer.model]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam(0.1),
        optax.inject_hyperparams(optax.adamw)(0.1),
        optax.MultiSteps(optax.nadam(0.1), 2),
        optax.partition({"all": optax.radam(0.1)}, lambda params: dict.fromkeys(params, "all")),
        optax.flatten(optax.adam(0.1)),
        optax.adamax(0.1),
        optax.amsgrad(0.1),
        optax.adabelief(0.1),
        optax.adan(0.1),
        optax.adafactor(0.1),
        optax.novograd(0.1),
        optax.rmsprop(0.1, bias_correction=True),
    ],
)
def test_a_late_layer_moves_as_under_a_new_optimizer(optimizer):
    trainer = pair(optimizer)
    steps(trainer, 200)
    trainer.model.unfreeze()
    alone = mk.Trainer(nn.ModuleList([Scale(0.0)]), optimizer, lambda m: 4 * m[0](ONE))
    assert steps(trainer, 8)[1] == pytest.approx(steps(alone, 8)[0], rel=1e-4)


def test_schedules_and_clipping_stay_global():
    rate = optax.piecewise_constant_schedule(1.0, {2: 0.5})
    trainer = pair(optax.chain(optax.clip_by_global_norm(1.0), optax.ema(0.9), optax.sgd(rate)))
    steps(trainer, 3)
    trainer.model.unfreeze()
    assert steps(trainer, 1)[1] == pytest.approx(-0.5 * 4 / 5)


@pytest.mark.sweep
def test_each_layers_count_is_saved(tmp_path):
    trainer, resumed = pair(optax.adam(0.1)), pair(optax.adam(0.1))
    steps(trainer, 20)
    trainer.model.unfreeze(), resumed.model.unfreeze()
    steps(trainer, 2)
    mk.save(trainer, tmp_path / "run")
    mk.load(resumed, tmp_path / "run")
    assert steps(resumed, 3) == steps(trainer, 3) == pytest.approx([-2.5, -0.5], rel=1e-4)
    assert bits(resumed) == bits(trainer)
