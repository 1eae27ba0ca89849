import json
import struct
from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event

import modkit as mk
from modkit import nn
from modkit.callbacks import Callback, EarlyStopping, KeepBest, TensorBoard
from modkit.checkpoints import json_state
from tests.checkpoints.subjects import X, Y, bits, classifier, loss

ONE = np.ones(1, np.float32)


class Walker(mk.Module):
    def __init__(self):
        self.w = mk.Parameter(0.0)


def walk(model, x):
    """Each step adds 1 to the weight. The ``error`` is least at 3."""
    w = model.w.value
    return -(w * x).sum(), {"error": abs(w - 3), "score": -abs(w - 3)}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    trainer, path = mk.Trainer(Walker(), optax.sgd(1.0), walk), tmp_path_factory.mktemp("s") / "s"
    mk.save(trainer, path)
    return trainer, path


@pytest.fixture
def fit(shared):
    """Runs ``fit`` on a Trainer that is as new, and has no need to compile."""
    trainer, path = shared

    def fit(batches, epochs, *callbacks, **options):
        mk.load(trainer, path)
        options = {"validation": [ONE], "progress": False} | options
        return trainer.fit([ONE] * batches, epochs, callbacks=callbacks, **options)

    fit.trainer = trainer
    return fit


class Log(Callback):
    def __init__(self):
        self.calls = []

    def on_step(self, run, values):
        self.calls.append(("step", run.step, run.epoch, values["loss"]))

    def on_validation(self, run, values):
        self.calls.append(("validation", run.step, run.epoch, values["val_loss"]))

    def on_epoch(self, run, values):
        self.calls.append(("epoch", run.step, run.epoch, values["loss"]))

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def interrupting(hook, step):
    def interrupt(self, run, values):
        if run.step == step:
            raise KeyboardInterrupt

    return type("Interrupt", (Callback,), {hook: interrupt})()


def weight_in(path):
    mk.load(model := Walker(), path)
    return model.w.value


def test_hooks_come_in_order_and_validate_every_counts_across_epochs(fit):
    history = fit(2, 2, log := Log(), validate_every=3)
    assert log.calls == [
        ("step", 1, 1, 0),
        ("step", 2, 1, -1),
        ("epoch", 2, 1, -0.5),
        ("step", 3, 2, -2),
        ("validation", 3, 2, -3),
        ("step", 4, 2, -3),
        ("epoch", 4, 2, -2.5),
    ]
    assert (history["loss"], history["val_loss"]) == ([-0.5, -2.5], [-3])


def test_a_step_hook_makes_the_host_wait_only_if_it_reads(fit, monkeypatch):
    class Idle(Callback):
        def on_step(self, run, values):
            assert "loss" in values
            unfinished.append(
                fit.trainer._last_step.number - run.trainer._progress.position.counted
            )

    checks, check = [], mk.Trainer.check
    monkeypatch.setattr(mk.Trainer, "check", lambda self: checks.append(check(self)))
    counts, unfinished = [], []
    for callbacks in [], [Idle()], [Log()]:
        checks.clear()
        fit(5, 1, *callbacks)
        counts.append(len(checks))
    assert counts == [counts[0], counts[0], counts[0] + 5]
    assert min(unfinished) >= 1


@pytest.mark.parametrize(
    ("stopper", "steps"),
    [
        (lambda: EarlyStopping("val_error", patience=2), 5),
        (lambda: EarlyStopping("val_score", patience=3, mode="max"), 6),
        (lambda: EarlyStopping("val_error", patience=1, min_delta=1.5), 2),
        (lambda: EarlyStopping("error", patience=1), 5),
    ],
)
def test_early_stopping_waits_for_its_patience(fit, stopper, steps):
    assert len(fit(1, 20, stopper())["loss"]) == fit.trainer.steps == steps


def test_a_stopped_run_stays_stopped_until_it_is_given_more_patience(fit, tmp_path):
    options = {"validate_every": 1, "checkpoint": tmp_path / "run", "resume": True}
    for patience, steps in (2, 5), (2, 5), (4, 7):
        history = fit(10, 1, EarlyStopping("val_error", patience), **options)
        assert (fit.trainer.steps, history["loss"]) == (steps, [-(steps - 1) / 2])


def test_keep_best_keeps_the_best_across_a_resume_and_spares_another_runs_file(fit, tmp_path):
    best = tmp_path / "best"
    for epochs in 4, 6:
        fit(1, epochs, KeepBest(best, "val_error"), checkpoint=tmp_path / "run", resume=True)
    for resume in False, True:
        with pytest.raises(mk.CheckpointError, match="KeepBest would replace it"):
            fit(1, 1, KeepBest(best, "val_error"), resume=resume)
    assert weight_in(best) == 3


def test_keep_best_spares_another_runs_file_when_there_is_nothing_to_resume(fit, tmp_path):
    mk.save(Walker(), best := tmp_path / "best")
    with pytest.raises(mk.CheckpointError, match="KeepBest would replace it"):
        fit(1, 1, KeepBest(best, "val_error"), checkpoint=tmp_path / "run", resume=True)
    assert weight_in(best) == 0


def test_a_run_that_is_killed_after_its_first_best_goes_on(fit, tmp_path, monkeypatch):
    best = tmp_path / "best"
    options = {"checkpoint": tmp_path / "run", "resume": True, "validate_every": 1}
    with monkeypatch.context() as patch:
        patch.setattr("modkit.training.fit._Loop._rescue", lambda *_: None)  # a kill saves nothing
        with pytest.raises(KeyboardInterrupt):
            fit(5, 1, KeepBest(best, "val_error"), interrupting("on_step", 3), **options)
    assert weight_in(best) == 2
    history = fit(5, 1, KeepBest(best, "val_error"), **options)
    assert (history["val_error"], weight_in(best)) == ([2, 1, 0, 1, 2], 3)


def test_early_stopping_starts_afresh_in_a_run_that_has_nothing_to_resume(fit, tmp_path):
    stopper = EarlyStopping("val_error", patience=2)
    for name in "ab":
        assert len(fit(1, 20, stopper, checkpoint=tmp_path / name, resume=True)["loss"]) == 5


def test_a_best_whose_save_was_interrupted_is_saved_on_resuming(fit, tmp_path, monkeypatch):
    def save(model, path, only):
        if model.w.value == 3:
            raise KeyboardInterrupt
        mk.save(model, path)

    options = {"checkpoint": tmp_path / "run", "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr("modkit.callbacks.monitoring.save", save)
        with pytest.raises(KeyboardInterrupt):
            fit(1, 5, KeepBest(tmp_path / "best", "val_error"), **options)
    fit(1, 5, KeepBest(tmp_path / "best", "val_error"), **options)
    assert weight_in(tmp_path / "best") == 3


@pytest.mark.parametrize("hook", ["on_step", "on_validation", "on_epoch"])
@pytest.mark.parametrize("every", [None, 2])
def test_each_hook_is_called_once_wherever_the_run_is_cut(fit, tmp_path, hook, every):
    history = fit(2, 3, unbroken := Log(), validate_every=every)
    options = {"checkpoint": tmp_path / "run", "resume": True, "validate_every": every}
    with pytest.raises(KeyboardInterrupt):
        fit(2, 3, interrupting(hook, 4), Log(), **options)
    assert fit(2, 3, log := Log(), **options) == history
    assert log.calls == unbroken.calls


def scalars(folder):
    """What TensorBoard shows: the events in order, less those that a later run purged."""
    shown = []
    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            if event.HasField("session_log"):
                shown = [entry for entry in shown if entry[1] < event.step]
            shown += [(v.tag, event.step, v.simple_value) for v in event.summary.value]
    return shown


def test_tensorboard_has_the_history_and_some_steps(fit, tmp_path):
    fit(2, 2, TensorBoard(tmp_path, every=3))
    assert [entry for entry in scalars(tmp_path) if entry[0].endswith("loss")] == [
        ("val_loss", 2, -2),
        ("loss", 2, -0.5),
        ("step/loss", 3, -2),
        ("val_loss", 4, -4),
        ("loss", 4, -2.5),
    ]


def test_a_run_with_everything_resumes_bit_for_bit(tmp_path):
    def run(folder, *more):
        model = classifier()
        model[0].freeze()
        trainer = mk.Trainer(model, optax.adam(0.1), loss, accumulate=2, ema=0.9)
        history = trainer.fit(
            [(X, Y), (-X, Y), (2 * X, Y)],
            4,
            validation=[(X[::-1], Y)],
            validate_every=2,
            callbacks=[
                *more,
                EarlyStopping(patience=4),
                KeepBest(folder / "best"),
                TensorBoard(folder / "logs", every=1),
            ],
            checkpoint=folder / "run",
            checkpoint_only="trainable",
            resume=True,
            progress=False,
        )
        (best := classifier())[0].freeze()
        mk.load(best, folder / "best", only="trainable")
        state = bits(trainer)[:2], bits(trainer.ema_model)
        return history, state, bits(best), scalars(folder / "logs")

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", interrupting("on_step", 5))
    assert run(tmp_path / "broken") == run(tmp_path / "unbroken")


class Unsavable(Callback):
    def state_dict(self):
        return {"model": nn.ReLU()}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fit: fit(1, 1, EarlyStopping), "Callback objects"),
        (lambda fit: fit(1, 1, EarlyStopping("val_los", mode="min")), r"only \['val_loss'"),
        (lambda fit: fit(1, 1, EarlyStopping(), validation=None), "needs validation="),
        (lambda fit: fit(1, 1, Unsavable()), "Unsavable.state_dict.*cannot hold a ReLU"),
        (lambda fit: fit(1, 1, KeepBest("a"), checkpoint="a"), "would both write"),
        (lambda fit: fit(1, 1, validate_every=0), "validate_every takes a count"),
        (lambda fit: fit(1, 1, validate_every=1, validation=iter([ONE])), "used up"),
        (lambda fit: fit(1, 1, checkpoint_only="trainable"), "needs a checkpoint path"),
        (lambda fit: fit(1, 1, checkpoint="gs://bucket/run"), "is a URL"),
        (lambda fit: TensorBoard("gs://bucket/logs"), "is a URL"),
        (lambda fit: EarlyStopping("val_score"), "mode='min' or mode='max'"),
        (lambda fit: EarlyStopping(patience=-1), "patience is a count"),
    ],
)
def test_a_mistake_is_named(fit, mistake, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mk.ModkitError, match=message):
        mistake(fit)
    assert list(tmp_path.iterdir()) == []


ATOMS = st.none() | st.integers() | st.floats() | st.text("$dict") | st.binary(max_size=3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.recursive(ATOMS, lambda s: st.lists(s) | st.tuples(s) | st.dictionaries(ATOMS, s)))
def test_a_state_comes_back_as_it_was(state):
    arrays = np.ones((2, 0)), np.array([1.5], jnp.bfloat16), np.int8(3), jax.random.key(1)
    state = state, *arrays, np.ones(1, jnp.float8_e5m2), deque([1], 2), {1}
    text = json.dumps(json_state.encode(state))
    assert repr(json_state.decode(json.loads(text))) == repr(state)
