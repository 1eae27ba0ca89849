"""Callbacks that step or load the Trainer that calls them."""

import optax
import pytest

import modkit as mk
from tests.core.models import Scale

BATCHES = [1.0, 2.0, 3.0]


def doing(hook, action):
    return type("Doing", (mk.callbacks.Callback,), {hook: lambda _, run, *values: action(run)})()


def still():
    return mk.Trainer(Scale(), optax.sgd(0.0), lambda model, x: model(x))


@pytest.mark.parametrize(("hook", "extra"), [("on_start", 1), ("on_step", 6), ("on_epoch", 2)])
def test_a_callbacks_own_step_is_not_taken_for_a_batch(hook, extra, tmp_path):
    trainer, callback = still(), doing(hook, lambda run: run.trainer.step(100.0))
    history = trainer.fit(
        BATCHES, 2, callbacks=[callback], checkpoint=tmp_path / "run", checkpoint_every=1
    )
    assert (history, trainer.steps) == ({"loss": [2, 2]}, 6 + extra)


@pytest.mark.parametrize("hook", ["on_start", "on_step", "on_epoch"])
def test_loading_the_trainer_is_refused_until_the_run_ends(hook, tmp_path):
    trainer, path = still(), tmp_path / "run"
    mk.save(trainer, path)
    with pytest.raises(mk.StateError, match=r"run\.stop"):
        trainer.fit(BATCHES, callbacks=[doing(hook, lambda run: mk.load(run.trainer, path))])
    weights = doing(hook, lambda run: mk.load(run.trainer.model, path))
    trainer.fit(BATCHES, callbacks=[weights, doing("on_end", lambda r: mk.load(r.trainer, path))])
    assert trainer.steps == 0


def test_a_run_that_was_stopped_and_loaded_goes_back_in_its_batches(tmp_path):
    def save_then_stop(run):
        if run.step == 1:
            mk.save(run.trainer, tmp_path / "run")
        if run.step == 5:
            run.stop()

    trainer = still()
    trainer.fit(BATCHES, 2, callbacks=[doing("on_step", save_then_stop)])
    mk.load(trainer, tmp_path / "run")
    assert (trainer.fit(BATCHES, 2, resume=True), trainer.steps) == ({"loss": [2, 2]}, 6)
