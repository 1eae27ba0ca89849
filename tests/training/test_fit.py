import linecache
import math
import random
import signal
import sys
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.core.state.ownership import LOCK
from tests.core.models import Configured, Counter, Scale, call
from tests.training import runs

ONE = jnp.float32(1)


def contents(trainer):
    return {name: np.asarray(a).tobytes() for name, a in trainer.model.state_dict().items()}


def test_means_are_over_examples_and_validation_is_in_evaluation_mode():
    def loss(model, batch):
        return model(batch["x"]).mean(), {"[red]x": batch["x"].mean()}

    trainer = mk.Trainer(Configured(), optax.sgd(0.0), loss)
    batches = [{"x": np.ones(3)}, {"x": np.full(1, 5.0)}]
    history = trainer.fit(batches, validation=batches)
    assert history == {"loss": [4], "[red]x": [2], "val_loss": [104], "val_[red]x": [2]}
    assert trainer.model.training
    assert trainer.metrics == {"[red]x": 5}


def test_a_metrics_name_is_shown_as_text(capsys):
    mk.Trainer(Scale(), optax.sgd(0.0), lambda m, x: (m(x), {"[red]x": x})).fit([ONE])
    assert "[red]x 1" in capsys.readouterr().err


def test_evaluating_writes_no_buffer():
    trainer = mk.Trainer(Counter(), optax.sgd(0.1), call)
    assert trainer.evaluate([ONE, 3 * ONE]) == {"loss": 2}
    assert (trainer.model.total.value, trainer.steps) == (0, 0)


def test_batches_that_run_dry_in_the_second_epoch_are_an_error():
    class Once:
        source = iter([ONE])

        def __iter__(self):
            return self.source

        def __len__(self):
            raise TypeError("as a DataLoader over an IterableDataset does")

    with pytest.raises(ValueError, match="no batches in epoch 2"):
        mk.Trainer(Scale(), optax.sgd(0.1), call).fit(Once(), epochs=2)


@pytest.fixture(scope="module")
def unbroken():
    trainer = runs.trainer(runs.model())
    return trainer.fit(runs.Shuffled(), 3, progress=False), contents(trainer)


@pytest.fixture(scope="module", autouse=True)
def on_the_cpu():
    """The killed run is on one, and a GPU's sums come in no fixed order."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_a_killed_run_resumes_bit_for_bit(unbroken, tmp_path):
    path = tmp_path / "run.safetensors"
    child = runs.start(f"from tests.training import runs; runs.run_until_killed({str(path)!r})")
    assert child.wait() == -signal.SIGKILL
    trainer = runs.trainer(runs.model(seed=1))
    with pytest.raises(mk.CheckpointError, match="Pass resume=True"):
        trainer.fit(runs.Shuffled(), 3, checkpoint=path)
    history = trainer.fit(runs.Shuffled(), 3, checkpoint=path, resume=True)
    assert (history, contents(trainer)) == unbroken


def test_ctrl_c_saves_the_run(unbroken, tmp_path):
    def interrupt(epoch, index):
        if (epoch, index) == (2, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runs.trainer(runs.model()).fit(runs.Shuffled(interrupt), 3, checkpoint=tmp_path / "run")
    trainer = runs.trainer(runs.model(seed=1))
    mk.load(trainer, tmp_path / "run")
    assert trainer.steps == 12
    assert (trainer.fit(runs.Shuffled(), 3, resume=True), contents(trainer)) == unbroken


def test_ctrl_c_at_any_line_of_a_step_leaves_a_whole_number_of_steps():
    model = Counter()
    trainer = mk.Trainer(model, optax.sgd(1.0), call)
    for _ in range(3):
        trainer.step(ONE)

    def interrupted(line):
        left = iter(range(line))

        def trace(frame, event, arg):
            if event == "line" and not is_with(frame) and next(left, None) is None:
                raise KeyboardInterrupt
            return trace if "modkit" in frame.f_globals.get("__name__", "") else None

        sys.settrace(trace)
        try:
            trainer.step(ONE)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
        return False

    line = 0
    while interrupted(line):
        assert 1 - model.w.value == model.total.value == trainer.steps
        trainer.check()
        line += 1
    assert line > 50


def is_with(frame):
    """Python checks for no signal at a ``try``, or just before a block's ``__exit__``."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return line.strip().startswith(("with ", "try:"))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_weights_move_under_a_small_rate_and_follow_a_write(dtype):
    model = Scale(1.0).to(dtype)
    trainer = mk.Trainer(model, optax.sgd(1e-4), lambda m: m(jnp.ones((), dtype)))
    for start in 1.0, 2.0:
        model.w.value = start
        trainer.fit([()] * 200, progress=False)
        assert model.w.dtype == dtype
        assert model.w.value == jnp.asarray(start - 0.02, dtype)


def test_means_weigh_by_the_first_array_and_count_only_batches_that_have_the_metric():
    def loss(model, batch):
        return model(batch["x"]).mean(), {f"size {len(batch['x'])}": ONE}

    batches = [{"x": np.zeros(3), "a": np.ones(5)}, {"x": np.ones(1), "a": np.ones(5)}]
    history = mk.Trainer(Scale(), optax.sgd(0.0), loss).fit(batches, progress=False)
    assert history == {"loss": [0.25], "size 3": [1], "size 1": [1]}


def test_an_epoch_of_skipped_steps_gets_a_warning():
    trainer = mk.Trainer(Scale(0.0), optax.sgd(0.1), lambda m: m(ONE) ** 0.5, on_nonfinite="skip")
    with pytest.warns(UserWarning, match="every step of epoch 1 was skipped"):
        trainer.fit([(), ()], progress=False)


def test_an_iterator_resumes_from_its_own_place_and_an_error_saves_the_run(tmp_path):
    def read(number):
        if number == 3:
            raise OSError("the disk hiccups")
        return number * ONE

    trainer = mk.Trainer(Counter(), optax.sgd(0.0), call)
    options = {"checkpoint": tmp_path / "run", "resume": True, "progress": False}
    batches = map(read, range(1, 7))
    with pytest.raises(OSError, match="hiccups"):
        trainer.fit(batches, **options)
    assert (tmp_path / "run").exists()
    trainer.fit(batches, **options)
    assert trainer.model.total.value == 1 + 2 + 4 + 5 + 6

    dying = (read(number) for number in range(1, 7))
    with pytest.raises(OSError, match="hiccups"):
        trainer.fit(dying, progress=False)
    for again in dying, [ONE]:
        with pytest.raises(ValueError, match="stopped after 2 batches"):
            trainer.fit(again, resume=True, progress=False)


class Numbers:
    """The batches 1 to 3, in an order that NumPy's global generator gives."""

    def __iter__(self):
        return iter(np.float32(np.random.permutation(3) + 1))


class Tally(mk.callbacks.Callback):
    def on_epoch(self, run, values):
        assert math.isfinite(values["val_loss"])


def is_in_the_loop(frame):
    name = frame.f_globals.get("__name__", "")
    return name.startswith("modkit.training.") and not name.endswith(("generators", "bar"))


@pytest.mark.parametrize("once", [False, True])
def test_ctrl_c_in_fit_leaves_the_history_right(tmp_path, once):
    interrupt_at_lines(tmp_path, 37, once)


@pytest.mark.sweep
def test_ctrl_c_at_any_line_of_fit_leaves_the_history_right(tmp_path):
    for once in False, True:
        interrupt_at_lines(tmp_path, 1, once)


def interrupt_at_lines(tmp_path, stride, once):
    trainer = mk.Trainer(Counter(), optax.sgd(1.0), call)
    mk.save(trainer, tmp_path / "start")
    options = {"validation": [ONE], "callbacks": [Tally()], "resume": True, "progress": False}

    def run(line):
        mk.load(trainer, tmp_path / "start")
        np.random.seed(0)
        batches, epochs = (iter(Numbers()), 1) if once else (Numbers(), 2)
        left, interrupted = iter(range(line)), False

        def trace(frame, event, arg):
            if event == "line" and not is_with(frame) and next(left, None) is None:
                raise KeyboardInterrupt
            return trace if is_in_the_loop(frame) else None

        sys.settrace(trace)
        try:
            trainer.fit(batches, epochs, **options)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            sys.settrace(None)
        return interrupted, trainer.fit(batches, epochs, **options), contents(trainer)

    _, *unbroken = run(10**9)
    for line in range(0, 10**9, stride):
        interrupted, *result = run(line)
        assert result == unbroken, line
        assert not LOCK._is_owned(), line
        if not interrupted:
            break
    assert line > 200


def test_resuming_never_drops_steps_that_the_file_lacks(tmp_path):
    def started(steps):
        trainer = mk.Trainer(Counter(), optax.sgd(0.0), call)
        for _ in range(steps):
            trainer.step(ONE)
        return trainer

    options = {"checkpoint": tmp_path / "run", "resume": True, "progress": False}
    first = started(1)
    first.fit([ONE], 2, **options)
    first.step(ONE)
    first.fit([ONE], 3, **options)
    assert first.steps == first.model.total.value == 5

    for steps in 2, 9:
        with pytest.raises(mk.CheckpointError, match=f"has taken {steps} steps.*at step 5"):
            started(steps).fit([ONE], 4, **options)
    again = started(1)  # as when the first's script is run again
    again.fit([ONE], 4, **options)
    assert again.steps == 6
    first.fit([ONE], 4, **options)  # which is behind, and has nothing that the file lacks
    assert first.steps == 6


@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_run_is_saved_after_a_failed_step_and_the_first_error_is_seen(tmp_path, steps_before):
    def batches():
        yield from [ONE] * (1 - steps_before)
        yield np.nan * ONE
        raise OSError("a later error")

    trainer = mk.Trainer(Scale(), optax.sgd(1.0), call)
    for _ in range(steps_before):
        trainer.step(ONE)
    with pytest.raises(mk.NonFiniteError, match="in step 2"):
        trainer.fit(batches(), checkpoint=tmp_path / "run", progress=False)
    mk.load(saved := Scale(), tmp_path / "run")
    assert saved.w.value == 0


def test_weights_that_a_callback_spoils_do_not_replace_the_checkpoint(tmp_path):
    class Spoiler(mk.callbacks.Callback):
        def on_epoch(self, run, values):
            if run.epoch == 2:
                run.trainer.model.w.value = np.nan

    trainer = mk.Trainer(Scale(), optax.sgd(1.0), call)
    with pytest.raises(mk.CheckpointError, match="w is not finite"):
        trainer.fit([ONE], 3, callbacks=[Spoiler()], checkpoint=tmp_path / "run", progress=False)
    mk.load(saved := Scale(), tmp_path / "run")
    assert saved.w.value == 0


def test_an_order_that_cannot_be_found_again_gets_a_warning():
    values = iter(np.arange(99, dtype=np.float32))

    class Drifting:
        def __iter__(self):
            for value in islice(values, 3):
                if value == 2:
                    raise KeyboardInterrupt
                yield np.array(value)

    trainer = mk.Trainer(Scale(), optax.sgd(0.0), call)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(Drifting(), progress=False)
    with pytest.warns(UserWarning, match="differ from those that this epoch began with"):
        trainer.fit(Drifting(), resume=True, progress=False)


def test_a_checkpoint_that_would_leave_out_a_trained_weight_is_refused(tmp_path):
    trainer = mk.Trainer(Counter(), optax.sgd(0.0), call)
    with pytest.raises(mk.ArgumentError, match="leaves out w, which is trained"):
        trainer.fit([ONE], checkpoint=tmp_path / "run", checkpoint_only="total")


def test_a_checkpoint_that_would_leave_out_running_statistics_is_refused(tmp_path):
    trainer = mk.Trainer(nn.BatchNorm1d(2), optax.sgd(0.0), lambda m, x: m(x).sum())
    with pytest.raises(mk.ArgumentError, match="leaves out running_mean"):
        trainer.fit([np.eye(2)], checkpoint=tmp_path / "run", checkpoint_only=["weight", "bias"])


@pytest.mark.parametrize(("only", "frozen"), [("weight", True), ("trainable", False)])
def test_a_checkpoint_is_refused_once_a_callback_makes_it_lack_a_weight(tmp_path, only, frozen):
    class Switch(mk.callbacks.Callback):
        def on_epoch(self, run, values):
            model.bias.frozen = frozen if run.epoch == 1 else not frozen

    model = nn.Linear(1, 1)
    model.bias.frozen = frozen
    trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, x: m(x).sum())
    options = {"checkpoint": tmp_path / "run", "checkpoint_only": only, "progress": False}
    with pytest.raises(mk.ArgumentError, match="leaves out bias"):
        trainer.fit([ONE[None]], 3, callbacks=[Switch()], **options)


def test_resuming_inside_an_epoch_of_another_length_gets_a_warning(tmp_path):
    class Stop(mk.callbacks.Callback):
        def on_step(self, run, values):
            run.stop()

    options = {"checkpoint": tmp_path / "run", "resume": True, "progress": False}
    mk.Trainer(Scale(), optax.sgd(0.0), call).fit([ONE] * 2, callbacks=[Stop()], **options)
    with pytest.warns(UserWarning, match="an epoch of 2 batches, and now there are 4"):
        mk.Trainer(Scale(), optax.sgd(0.0), call).fit([ONE] * 4, **options)


GENERATOR = np.random.default_rng()


class FromAGlobal:
    def __iter__(self):
        yield from np.float32(GENERATOR.permutation(6))


class FromModkitsKeys:
    def __iter__(self):
        return iter(np.float32(jax.random.permutation(mk.next_key(), 6)))


class FromAFunction:
    def __init__(self):
        generator = random.Random(int(GENERATOR.integers(99)))
        self.order = lambda: generator.sample(range(6), 6)

    def __iter__(self):
        return iter(np.float32(self.order()))


class Recording(mk.callbacks.Callback):
    def __init__(self, seen, stop=None):
        self.seen, self.stop = seen, stop

    def on_step(self, run, values):
        self.seen.append(values["x"])
        if run.step == self.stop:
            run.stop()


@pytest.mark.parametrize("loader", [FromAGlobal, FromModkitsKeys, FromAFunction])
def test_a_hand_written_loader_resumes_wherever_it_keeps_its_generator(loader, tmp_path):
    trainer = mk.Trainer(nn.PReLU(), optax.sgd(0.0), lambda m, x: (m(x[None]).sum(), {"x": x}))
    mk.save(trainer, tmp_path / "start")

    def run(seed, watcher, checkpoint=None):
        mk.load(trainer, tmp_path / "start")
        mk.seed(seed)
        GENERATOR.bit_generator.state = np.random.PCG64(seed).state
        options = {"checkpoint": checkpoint, "resume": True, "progress": False}
        trainer.fit(loader(), 3, callbacks=[watcher], **options)

    run(0, Recording(unbroken := []))
    run(0, Recording(seen := [], stop=8), tmp_path / "run")
    run(1, Recording(seen), tmp_path / "run")
    assert seen == unbroken


class Pair(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@pytest.mark.parametrize(
    "loss_fn",
    [
        lambda model, batch: (model(batch.x) * batch.y).mean(),
        lambda model, x, y: (model(x) * y).mean(),
        lambda model, *parts: (model(parts[0]) * parts[1]).mean(),
    ],
    ids=["whole", "by field", "starred"],
)
def test_a_named_tuple_reaches_the_loss_as_the_loss_takes_it(loss_fn):
    model, batches = nn.Linear(1, 1, bias=False), [Pair(np.ones((2, 1)), np.full((2, 1), 3.0))]
    model.weight.value = np.ones((1, 1), np.float32)
    trainer = mk.Trainer(model, optax.sgd(1.0), loss_fn)
    history = trainer.fit(batches, validation=batches, progress=False)
    assert history == {"loss": [3.0], "val_loss": [-6.0]}
