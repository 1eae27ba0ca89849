"""Nothing is compiled without need, and the number of compiled programs is bounded."""

import logging
import warnings
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit.core.jit import executables
from tests.core.models import Scale, call

ONE = jnp.float32(1)


@pytest.fixture
def compiled(monkeypatch):
    """A weak reference to each program that is compiled."""
    made, start = [], executables.Executable.__init__

    def noting(self, program):
        made.append(weakref.ref(program))
        start(self, program)

    monkeypatch.setattr(executables.Executable, "__init__", noting)
    return made


def test_an_eager_loop_over_the_model_and_cleared_caches_cost_a_trainer_nothing(compiled):
    model, traces = Scale(), []
    trainer = mk.Trainer(model, optax.sgd(0.25), lambda m, x: traces.append(1) or m(x))
    trainer.step(ONE)
    compiled.clear()
    assert jax.lax.fori_loop(0, 2, lambda _, x: model(x), ONE) == 0.75**2
    assert [trainer.step(ONE), trainer.step(ONE), len(traces)] == [0.75, 0.5, 1]
    jax.clear_caches()
    assert (trainer.step(ONE), compiled) == (0.25, [])


@pytest.mark.parametrize(
    "twice",
    [
        lambda f, x: mk.fori_loop(0, 2, lambda _, x: f(x), x),
        lambda f, x: mk.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1])), (0, x))[1],
        lambda f, x: mk.cond(x > 0, lambda x: f(f(x)), f, x),
    ],
)
def test_an_eager_loop_is_compiled_once_and_sees_new_weights_and_constants(twice, compiled):
    model, gain = Scale(2.0), 1.0
    assert twice(lambda x: gain * model(x), ONE) == 4
    assert len(compiled) == 1
    model.w.value = 3.0
    assert (twice(lambda x: gain * model(x), 2 * ONE), len(compiled)) == (18, 1)
    gain = 2.0
    assert twice(lambda x: gain * model(x), ONE) == 36


def test_a_debug_callback_that_keeps_a_log_compiles_once(compiled):
    log = []

    def loss(model, x):
        jax.debug.callback(lambda value: log.append(float(value)), x)
        return model(x)

    trainer = mk.Trainer(Scale(), optax.sgd(0.1), loss)
    trainer.step(0.0)
    compiled.clear()
    trainer.step(1.0), trainer.step(2.0)
    assert (log, compiled) == ([0, 1, 2], [])


def test_a_rate_in_a_buffer_changes_without_compiling(compiled):
    rate, model = mk.Buffer(0.5), Scale()
    trainer = mk.Trainer(model, optax.sgd(lambda step: rate.value), call)
    trainer.step(ONE)
    compiled.clear()
    rate.value = 0.25
    trainer.step(ONE)
    assert (model.w.value, compiled) == (0.25, [])


def test_a_log_or_a_logger_in_the_loss_compiles_nothing_more():
    history, logger, traces = [], logging.getLogger("experiment"), []

    def loss(model, x):
        traces.append(1)
        logger.debug("tracing")
        return model(x)

    trainer = mk.Trainer(Scale(), optax.sgd(0.1), loss)
    for _ in range(3):
        history.append(trainer.step(ONE))
        logger.info("stepped")
    assert len(traces) == 1


def test_an_array_of_which_only_the_size_is_read_is_not_compared():
    data, traces = np.zeros(4), []
    holder = mk.ModuleHolder(Scale())
    run = holder.compiled(lambda m, x: traces.append(1) or m(x) / len(data) / data.shape[0])
    assert run(ONE) == 1 / 16
    data[0] = 1
    assert (run(ONE), len(traces)) == (1 / 16, 1)
    data.resize((2, 2), refcheck=False)
    assert run(ONE) == 1 / 4


def warnings_of(calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for each in calls:
            each()
    assert {(each.category, each.filename) for each in caught} == {(mk.RecompileWarning, __file__)}
    return [str(each.message) for each in caught]


def test_the_warning_names_what_keeps_changing_and_offers_buckets():
    run = mk.ModuleHolder(Scale()).compiled(lambda m, tokens, flag: m(tokens))
    (message,) = warnings_of(lambda n=n: run(np.ones(n, "f4"), n % 2 == 0) for n in range(1, 8))
    assert "argument 'tokens' keeps changing" in message
    assert "pad_sequence" in message
    assert "flag" not in message


@pytest.mark.filterwarnings("ignore::modkit.RecompileWarning")
def test_the_least_recently_used_programs_are_freed_and_compiled_again_on_use(
    compiled, monkeypatch
):
    clearings = []
    monkeypatch.setattr(executables, "_alive", weakref.WeakSet())
    monkeypatch.setattr(executables, "_LIMITS", [(3, 0)])
    monkeypatch.setattr(executables, "_DROPS_PER_CLEARING", 1)
    monkeypatch.setattr(executables, "clear_jax_caches", lambda: clearings.append(1))
    run = mk.ModuleHolder(Scale(2.0)).compiled(lambda m, x: m(x).sum() - 0.5)
    for length in (1, 2, 3, 1, 4, 1):
        assert run(np.ones(length, "f4")) == 2 * length - 0.5
    assert [program() is not None for program in compiled] == [True, False, True, True]
    assert (run(np.ones(2, "f4")), len(compiled), len(clearings)) == (3.5, 5, 2)


@pytest.mark.parametrize(("maps_each", "kept"), [(10, 256), (300, 107), (480, 68), (2000, 26)])
def test_how_many_programs_are_kept_depends_on_their_memory_maps(maps_each, kept, monkeypatch):
    alive, programs = weakref.WeakSet(), []
    monkeypatch.setattr(executables, "_alive", alive)
    monkeypatch.setattr(executables, "_memory_maps", lambda: maps_each * len(alive))
    monkeypatch.setattr(executables, "clear_jax_caches", lambda: None)
    for _ in range(300):
        executables._make_room()
        programs.append(executables.Executable(None))
        alive.add(programs[-1])
    assert set(alive) == set(programs[-kept:])


def test_an_eager_loop_is_not_compiled_for_each_number_that_it_starts_from(compiled):
    for n in range(3):
        assert mk.fori_loop(n, n + 2, lambda i, total: total + i, n / 2) == 2.5 * n + 1
        assert mk.while_loop(lambda i: i < 7, lambda i: i + 7, np.int64(n)) == n + 7
        assert mk.cond(n == 1, lambda x: x + 7, lambda x: -x, n) == (8 if n == 1 else -n)
    assert len(compiled) == 3
