"""Saving and loading a Trainer."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.errors import CheckpointError, IndexRangeError, NonFiniteError
from tests.checkpoints.subjects import X, Y, bits, classifier, loss
from tests.core.models import Scale, call, total

ONE, NAN = np.float32(1), np.float32("nan")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trainer.safetensors"


def train(trainer, steps):
    return [float(trainer.step(X, Y)) for _ in range(steps)]


def small(seed):
    mk.seed(seed)
    return nn.Sequential(nn.Dropout(0.2), nn.Linear(4, 3))


def frozen(seed):
    model = classifier(seed)
    model[0].freeze()
    return model


RUNS = {
    "adam with dropout and BatchNorm": (classifier, optax.adam(0.1)),
    "a frozen layer": (frozen, optax.adamw(0.1)),
    "no state": (small, optax.sgd(0.1)),
    "MultiSteps": (small, optax.MultiSteps(optax.sgd(0.1, momentum=0.9), 2)),
    "a schedule": (small, optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(0.1, 0, 9))),
    "a random key": (small, optax.noisy_sgd(0.1, key=0)),
    "master weights": (lambda seed: small(seed).to(jnp.bfloat16), optax.adam(1e-3)),
}


@pytest.mark.parametrize(("build", "optimizer"), RUNS.values(), ids=RUNS)
def test_a_restored_trainer_goes_on_bit_for_bit(build, optimizer, path):
    unbroken = mk.Trainer(build(0), optimizer, loss)
    train(unbroken, 3)
    mk.save(unbroken, path)
    restored = mk.Trainer(build(1), optimizer, loss)
    assert mk.load(restored, path) == ([], [])
    assert restored.steps == 3
    losses = train(unbroken, 3)
    assert train(restored, 3) == losses
    assert bits(restored) == bits(unbroken)
    mk.load(unbroken, path)  # and one that has gone further is wound back
    assert train(unbroken, 3) == losses
    assert bits(restored) == bits(unbroken)


def test_state_that_jax_took_over_can_be_trained_on(path):
    def build():
        mk.seed(0)
        return mk.Trainer(nn.Linear(4, 2**13, bias=False), optax.adam(0.1), total)

    first, second = build(), build()
    first.step(X)
    mk.save(first, path)
    mk.load(second, path)
    kept, before = second.model.state_dict(), bits(second.model)
    for trainer in (first, second, first, second):
        trainer.step(X)
    assert bits(second) == bits(first)
    assert np.asarray(kept["weight"]).tobytes() == before["weight"][2]


def scaler(optimizer=None, w=1.0, **options):
    return mk.Trainer(Scale(w), optimizer or optax.adam(0.1), call, **options)


def test_a_model_loads_from_a_trainers_file(path):
    trainer = scaler()
    trainer.step(ONE)
    mk.save(trainer, path)
    assert mk.load(model := Scale(7.0), path) == ([], [])
    assert model.w.value == pytest.approx(0.9)


def test_skipped_steps_are_kept(path):
    trainer = scaler(on_nonfinite="skip")
    trainer.step(ONE)
    trainer.step(NAN)
    mk.save(trainer, path)
    mk.load(restored := scaler(), path)
    assert (restored.steps, restored.skipped) == (2, 1)


def test_a_failed_load_changes_neither_model_nor_trainer(path):
    trainer, twin = scaler(), scaler()
    trainer.step(ONE)
    twin.step(ONE)
    before = bits(trainer)
    for saved, message in [
        (Scale(5.0), "no Trainer's state"),
        (scaler(optax.sgd(0.1, momentum=0.9), 5.0), "needs the optimizer and the frozen layers"),
        (scaler(w=[5.0, 5.0]), "expected shape"),
    ]:
        mk.save(saved, path)
        with pytest.raises(CheckpointError, match=message):
            mk.load(trainer, path)
        assert bits(trainer) == before
    trainer.step(2 * ONE)
    twin.step(2 * ONE)
    assert bits(trainer)[:2] == bits(twin)[:2]


def test_a_lenient_load_of_weights_keeps_the_trainers_state(path):
    trainer = scaler()
    trainer.step(ONE)
    before = bits(trainer)
    mk.save(Scale(5.0), path)
    missing, unexpected = mk.load(trainer, path, strict=False)
    assert "trainer/optimizer/0/mu/w" in missing
    assert not unexpected
    assert trainer.model.w.value == 5
    assert bits(trainer)[1:] == before[1:]


def test_a_lenient_load_of_weights_keeps_the_state_of_frozen_layers(path):
    trainer = mk.Trainer(small(0), optax.adam(0.1), loss, ema=0.5)
    train(trainer, 1)
    trainer.model[1].bias.frozen = True
    before = {name: array.tolist() for name, array in trainer._snapshot().aside.items()}
    mk.save(small(1), path)
    mk.load(trainer, path, strict=False)
    assert len(before) == 3
    assert {name: array.tolist() for name, array in trainer._snapshot().aside.items()} == before


def test_a_model_may_not_use_the_trainers_names(path):
    model = nn.ModuleDict({"trainer/a": Scale()})
    with pytest.raises(CheckpointError, match="kept for the Trainer"):
        mk.save(mk.Trainer(model, optax.sgd(0.1), call), path)
    mk.save(model, path)
    assert mk.load(model, path) == ([], [])


@pytest.mark.parametrize(
    "choose",
    [lambda t: t, lambda t: t.model, lambda t: mk.ModuleHolder(t.model), lambda t: t.model[1]],
    ids=["trainer", "model", "holder", "layer"],
)
def test_a_failed_step_is_raised_after_the_state_before_it_is_saved(choose, path):
    trainer = mk.Trainer(small(0), optax.sgd(0.1), loss)
    train(trainer, 1)
    before = bits(choose(trainer))
    trainer.step(X, Y + 1)
    with pytest.raises(IndexRangeError, match=r"(?s)in step 2.*was saved to"):
        mk.save(choose(trainer), path)
    train(trainer, 1)
    mk.load(choose(trainer), path)
    assert bits(choose(trainer)) == before


def test_another_models_failed_step_is_left_to_its_trainer(path):
    trainer = scaler()
    trainer.step(NAN)
    mk.save(Scale(), path)
    with pytest.raises(NonFiniteError):
        trainer.check()


def test_a_failed_step_is_not_lost_behind_another_error(tmp_path, path):
    first = scaler()
    second = mk.Trainer(first.model, optax.sgd(0.1), call)
    first.step(NAN)
    with pytest.raises(CheckpointError, match="failed as well: the loss is not finite"):
        mk.save(first, tmp_path)
    first.step(NAN)
    second.step(NAN)
    with pytest.raises(NonFiniteError, match="failed as well"):
        mk.save(first, path)
