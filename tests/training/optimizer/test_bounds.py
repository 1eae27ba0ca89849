"""The proof by bounds spares the check of each element, and never hides what that would find."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit.training.optimizer import state
from modkit.training.status import UNBOUNDED
from tests.checkpoints.subjects import Bag


@pytest.fixture(autouse=True)
def for_small_models_too(monkeypatch):
    monkeypatch.setattr(state, "_FEWEST_BOUNDED", 0)


def sloped(optimizer, **options):
    """A Trainer whose batch is the gradient, and whose loss is always 0."""
    mk.seed(0)
    model = Bag()
    model.w = mk.Parameter(np.float32([1, -2, 0]))

    def loss(model, slope):
        w = jnp.nan_to_num(model.w.value)
        return ((w - jax.lax.stop_gradient(w)) * slope).sum()

    return mk.Trainer(model, optimizer, loss, **options)


PROVED = [
    optax.sgd(0.1, momentum=0.9, nesterov=True),
    optax.adam(optax.linear_schedule(0.1, 0.0, 100)),
    optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1)),
    optax.inject_hyperparams(optax.rmsprop)(0.1),
    optax.adagrad(0.1),
    optax.lion(0.1),
    optax.lamb(0.1),
]


@pytest.mark.sweep
@pytest.mark.parametrize("optimizer", PROVED)
def test_an_ordinary_step_is_proved_finite(optimizer):
    trainer = sloped(optimizer)
    trainer.fit([np.float32([1, 2, 2])] * 5, progress=False)
    tally = trainer._runner.tally
    assert max(tally.weight_bound, tally.moment_bound) < UNBOUNDED
    assert (tally.weight_bound, tally.moment_bound) != (1e9, 1e9)  # those of a full check
    assert trainer.gradient_norm == 3


@pytest.mark.sweep
@pytest.mark.parametrize(
    "optimizer",
    [
        *PROVED[:3],
        optax.sgd(1e36),
        optax.sgd(1.0, momentum=1e4),
        optax.adamw(1.0, weight_decay=1e3),
        optax.adam(0.1, eps=0.0),
        optax.adam(0.1, b2=1.5),
        optax.adam(lambda step: (20.5 - step) ** 0.5),
    ],
)
def test_the_same_steps_are_skipped_as_without_bounds(optimizer, monkeypatch):
    rng = np.random.default_rng(0)
    sizes = rng.choice([0, 1e-25, 1, 1e20, 3e38], (60, 3), p=[0.1, 0.05, 0.79, 0.03, 0.03])
    slopes = np.float32(sizes * rng.uniform(-0.5, 1, (60, 3)))

    def run():
        trainer = sloped(optimizer, on_nonfinite="skip")
        skipped = [(trainer.step(slope), trainer.skipped)[1] for slope in slopes]
        return skipped, trainer.model.w.value

    skipped, weights = run()
    monkeypatch.setattr(state, "_FEWEST_BOUNDED", 100)
    expected = run()
    assert skipped == expected[0]
    np.testing.assert_allclose(weights, expected[1], rtol=1e-4)


def test_bounds_are_dropped_when_the_user_writes_a_weight():
    trainer, slope = sloped(optax.adamw(1.0, weight_decay=3.0)), np.ones(3, np.float32)
    trainer.step(slope), trainer.step(slope)
    trainer.model.w.value = np.float32([3e38, 0, 0])
    with pytest.raises(mk.NonFiniteError, match=r"the update .* is not finite.*in step 3"):
        trainer.fit([slope], progress=False)
