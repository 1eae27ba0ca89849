"""A run with every option of the Trainer and of ``fit`` resumes bit for bit."""

import optax
import pytest

import modkit as mk
from tests.checkpoints.subjects import bits
from tests.training import runs


class Decay(mk.callbacks.Callback):
    def on_validation(self, run, values):
        run.trainer.hyperparameters["learning_rate"] *= 0.5


def run(folder, precision, stop=None, seed=0):
    def before(epoch, index):
        if (epoch, index) == stop:
            raise KeyboardInterrupt

    optimizer = optax.inject_hyperparams(optax.adamw)(0.01)
    trainer = mk.Trainer(
        runs.model(seed), optimizer, runs.loss, accumulate=3, precision=precision, ema=0.9
    )
    history = trainer.fit(
        runs.Shuffled(before),
        3,
        validation=runs.Shuffled(),
        validate_every=4,
        callbacks=[
            Decay(),
            mk.callbacks.EarlyStopping("val_loss", patience=5),
            mk.callbacks.KeepBest(folder / "best.safetensors", "val_loss"),
        ],
        checkpoint=folder / "run.safetensors",
        resume=True,
        progress=False,
    )
    assert trainer.hyperparameters["learning_rate"] == pytest.approx(0.01 / 8)
    return history, bits(trainer)[0], bits(trainer.ema_model), trainer.gradient_norm


@pytest.mark.sweep
@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_run_that_stops_between_two_updates_resumes_bit_for_bit(precision, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", precision, stop=(1, 2))
    assert run(tmp_path / "broken", precision, seed=1) == run(tmp_path / "whole", precision)
