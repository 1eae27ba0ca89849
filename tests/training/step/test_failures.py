"""A step that fails changes nothing, whatever failed, and its error is never lost."""

import gc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental import io_callback

import modkit as mk
from modkit import nn
from modkit.training import finite_check
from modkit.training.step import runner
from tests.checkpoints.subjects import bits
from tests.core.models import Counter, Scale, call
from tests.training import runs

ONE = jnp.float32(1)
BAD = jnp.float32(1000)


def on_host(x):
    if np.max(x) > 100:
        raise ValueError("the solver gave up")
    return x


def called_back(x):
    return jax.pure_callback(on_host, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


@jax.custom_vjp
def called_back_on_the_way_back(y):
    return y


called_back_on_the_way_back.defvjp(lambda y: (y, y), lambda y, g: (g + 0 * called_back(y),))

RAISING = {
    "pure_callback": lambda m, x: m(called_back(x)),
    "io_callback": lambda m, x: m(io_callback(on_host, jax.ShapeDtypeStruct((), x.dtype), x)),
    "ordered": lambda m, x: m(
        io_callback(on_host, jax.ShapeDtypeStruct((), x.dtype), x, ordered=True)
    ),
    "in a loop": lambda m, x: m(jax.lax.fori_loop(0, 2, lambda _, x: called_back(x), x)),
    "backward": lambda m, x: called_back_on_the_way_back(m(x)),
    "error_if": lambda m, x: m(eqx.error_if(x, x > 100, "the solver gave up")),
}


def counting(loss=call, optimizer=None, **options):
    mk.seed(0)
    return mk.Trainer(Counter(), optimizer or optax.adam(0.1), loss, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("way", RAISING)
def test_an_error_on_the_host_changes_nothing(way):
    trainer, unbroken = (counting(RAISING[way], ema=0.5) for _ in "ab")
    trainer.step(ONE)
    with pytest.raises(Exception, match=r"(?s)the solver gave up.*in step 2"):
        trainer.step(BAD)
    trainer.step(ONE), unbroken.step(ONE), unbroken.step(ONE)
    assert bits(trainer) == bits(unbroken)


def test_an_error_in_an_optimizers_callback_changes_nothing():
    optimizer = optax.chain(
        optax.stateless_with_tree_map(lambda g, _: called_back(g)), optax.sgd(1)
    )
    trainer = counting(optimizer=optimizer)
    with pytest.raises(Exception, match="the solver gave up"):
        trainer.step(BAD)
    assert (trainer.model.w.value, trainer.model.total.value, trainer.steps) == (1, 0, 0)


def test_an_error_in_a_hook_changes_nothing():
    trainer = counting(ema=0.5)
    trainer.model.register_forward_hook(lambda module, args, output: on_host(args[0]) and None)
    trainer.step(ONE)
    before = bits(trainer)
    with pytest.raises(ValueError, match=r"gave up\s\(in step 2"):
        trainer.step(BAD)
    assert bits(trainer) == before


@pytest.mark.sweep
@pytest.mark.parametrize(("flag", "x"), [(jax.debug_infs, np.inf), (jax.debug_nans, np.nan)])
def test_jaxs_debugging_flags_leave_the_weights(flag, x):
    trainer, x = counting(), jnp.float32(x)
    with flag(True):
        trainer.step(ONE)
        before = bits(trainer)
        with pytest.raises(FloatingPointError):
            trainer.step(x)
    assert bits(trainer) == before


def test_a_batch_too_large_for_any_memory_changes_nothing():
    # The backward pass keeps 64 MiB for each pass. Linux may grant all that it can address.
    passes = 2**22 if jax.default_backend() == "cpu" else 2**13

    def loss(model, x):
        return jax.lax.fori_loop(0, passes, lambda _, y: jnp.sin(y), model(x)).sum()

    trainer = counting(loss)
    with pytest.raises(MemoryError, match="GiB for its temporaries"):
        trainer.step(np.ones(2**24, np.float32))
    assert (trainer.model.w.value, trainer.steps) == (1, 0)


def test_fit_saves_after_an_error_on_the_host(tmp_path):
    with pytest.raises(Exception, match="the solver gave up"):
        counting(RAISING["pure_callback"]).fit(
            [ONE, BAD], checkpoint=tmp_path / "run", progress=False
        )
    mk.load(resumed := counting(), tmp_path / "run")
    assert (resumed.steps, resumed.model.w.value) == (1, pytest.approx(0.9, abs=1e-4))


@pytest.mark.parametrize("later", [(BAD,), (ONE, ONE)])
def test_the_first_error_is_the_one_raised(later):
    trainer = counting()
    trainer.step(ONE * np.nan)
    with pytest.raises(mk.NonFiniteError, match=r"the loss is not finite.*in step 1"):
        (trainer.step(*later), trainer.check())


def overflowing_buffer(model, x):
    model.total.value = x * x
    return model.w.value


def overflowing_weight(model, x):
    loss = model.w.value
    model.w.value = jnp.where(x > 1, x * x, loss)
    return loss


SPOILING = {
    "a rate past its end": (call, optax.sgd(lambda step: (0.5 - step) ** 0.5), {}),
    "a moment": (call, optax.adam(0.1), {}),
    "a flattened moment": (call, optax.flatten(optax.adam(0.1)), {}),
    "a gathered moment": (call, optax.adam(0.1), {"accumulate": 2}),
    "a buffer": (overflowing_buffer, optax.sgd(0.1), {}),
    "a written weight": (overflowing_weight, optax.sgd(0.1), {}),
}


@pytest.mark.sweep
@pytest.mark.parametrize("what", SPOILING)
def test_a_step_that_would_write_infinity_or_nan_fails(what):
    loss, optimizer, options = SPOILING[what]
    trainer = counting(loss, optimizer, **options)
    trainer.step(ONE)
    before = bits(trainer)
    trainer.step(1e30 * ONE)
    with pytest.raises(mk.NonFiniteError, match="in step 2"):
        trainer.check()
    assert bits(trainer) == before


def test_a_buffer_that_is_infinite_on_purpose_is_no_failure():
    def loss(model, x):
        model.best.value = jnp.where(x > 5, x, model.best.value)
        return model(x)

    trainer = counting(loss)
    trainer.model.best = mk.Buffer(-np.inf)
    trainer.fit([ONE, 7 * ONE], progress=False)
    assert trainer.model.best.value == 7


def test_on_an_accelerator_the_error_comes_later_with_nothing_committed(monkeypatch):
    monkeypatch.setattr(runner, "_queue_length", lambda optimization: 4)
    trainer, taken = counting(optimizer=optax.sgd(0.25), ema=0.5), []
    with pytest.raises(mk.NonFiniteError, match="in step 3"):
        taken.extend(map(trainer.step, [ONE, ONE, ONE * np.nan, *[ONE] * 10]))
    assert len(taken) == 7
    assert (trainer.steps, trainer.model.w.value, trainer.model.total.value) == (2, 0.5, 2)
    assert trainer.ema_model.w.value == 0.6875
    with pytest.raises(mk.NonFiniteError, match="in step 4"):
        trainer.fit([ONE, ONE * np.nan, *[ONE] * 10], progress=False)
    history = trainer.fit([ONE] * 12, resume=True, progress=False)
    assert history["loss"] == [np.mean(0.5 - 0.25 * np.arange(12))]


def test_a_failure_is_printed_when_its_trainer_is_dropped(capsys):
    gc.collect(), capsys.readouterr()
    mk.Trainer(Scale(), optax.sgd(0.1), call).step(ONE * np.nan)
    gc.collect()
    assert "failed unnoticed. NonFiniteError: the loss" in capsys.readouterr().err


@pytest.mark.sweep
def test_a_failure_is_printed_once_at_exit(capfd):
    code = (
        "import modkit as mk, optax; from tests.core.models import Scale, call\n"
        "trainer = mk.Trainer(Scale(), optax.sgd(0.1), call); trainer.step(float('nan'))"
    )
    runs.start(code).wait()
    assert capfd.readouterr().err.count("in step 1, which changed nothing") == 1


@pytest.mark.parametrize("use", ["step", "gradients", "evaluate"])
def test_a_loss_cannot_read_what_a_hook_collects(use):
    model, features = Scale(), {}
    model.register_forward_hook(lambda module, args, output: features.update(last=output))
    model(ONE)
    trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, x: m(x) + features["last"])
    with pytest.raises(mk.StateError, match=r"reads 'features.*', which a forward hook fills"):
        getattr(trainer, use)([ONE] if use == "evaluate" else ONE)
    assert (model.w.value, trainer.steps) == (1, 0)


def test_an_abstract_model_is_refused():
    with mk.abstract():
        model = nn.Linear(2, 2)
    with pytest.raises(mk.StateError, match=r"weight was built under mk.abstract"):
        mk.Trainer(model, optax.sgd(0.1), call).step(ONE)


@pytest.mark.parametrize(("size", "join"), [(3, False), (2**16, False), (3, True)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_the_finite_check_is_exact(size, join, dtype):
    @jax.jit
    def is_bad(arrays):
        return finite_check.verdict(list(map(finite_check.terms, arrays)), join).bad_gradient

    largest = np.full(size, np.finfo(dtype).max, dtype)
    assert not is_bad([largest, largest])
    for flaw in (np.inf, -np.inf, np.nan):
        assert is_bad([largest, np.append(largest[1:], dtype(flaw))])
