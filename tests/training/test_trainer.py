import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax.contrib import reduce_on_plateau

import modkit as mk
from modkit import nn
from modkit.nn import functional as F
from tests.core.models import Configured, Counter, Scale, Tied, call

ONE = jnp.float32(1)
X, Y = np.random.default_rng(0).normal(size=(8, 4)), np.arange(8) % 3


def classifier():
    mk.seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 3))


def loss(model, x, y):
    return F.cross_entropy(model(x), y)


def contents(model):
    return {name: np.asarray(array).tobytes() for name, array in model.state_dict().items()}


@pytest.mark.parametrize(
    "prepare", [lambda m: m, mk.ModuleHolder, Tied.clone, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_tied_weight_takes_one_step(prepare):
    model = prepare(Tied())
    assert mk.Trainer(model, optax.sgd(0.1), call).step(ONE) == 3
    assert model.a.w is model.b.w
    assert model.a.w.value == pytest.approx(0.7)


def test_layers_in_a_plain_list_are_trained():
    model = Configured()
    mk.Trainer(model, optax.sgd(0.5), call).step(ONE)
    assert model.layers[0].w.value == 1.5


@pytest.mark.sweep
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(optax.linear_schedule(0.1, 0.0, 5)),
        optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.1, momentum=0.9)),
        optax.MultiSteps(optax.adam(0.1), 2),
        optax.adamw(0.1, weight_decay=0.5, mask=lambda p: {k: k.endswith("weight") for k in p}),
        optax.inject_hyperparams(optax.sgd)(0.1),
        optax.adafactor(0.1),
    ],
)
def test_steps_equal_a_hand_written_optax_loop(optimizer):
    model = nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.Linear(5, 3))
    apply, params, _ = mk.functional(model)
    state, trainer = optimizer.init(params), mk.Trainer(model, optimizer, loss)

    @jax.jit
    def step(params, state):
        grads = jax.grad(lambda p: F.cross_entropy(apply(p, {}, None, X)[0], Y))(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    for _ in range(4):
        params, state = step(params, state)
        trainer.step(X, Y)
    for name, array in model.state_dict().items():
        np.testing.assert_allclose(array, params[name], atol=1e-4)


def test_a_frozen_layer_is_bit_identical_under_adamw():
    model = classifier()
    frozen, trained = contents(model[0].freeze()), contents(model[3])
    mk.Trainer(model, optax.adamw(0.1, weight_decay=0.5), loss).fit([(X, Y)], 2, progress=False)
    assert contents(model[0]) == frozen
    assert contents(model[3]) != trained


def test_other_layers_keep_their_optimizer_state_when_one_is_frozen_or_replaced():
    model = nn.ModuleList([Scale(0.0), Scale(0.0), Scale(0.0)])
    optimizer = optax.sgd(1.0, momentum=0.5)
    trainer = mk.Trainer(model, optimizer, lambda m: sum(layer(ONE) for layer in m))
    trainer.step()
    model[1].freeze()
    model[2] = Scale(0.0)
    trainer.step()
    assert [layer.w.value for layer in model] == [-2.5, -1, -1]


def test_python_floats_in_a_batch_are_traced():
    traces = []
    trainer = mk.Trainer(Scale(), optax.sgd(0.0), lambda m, k: traces.append(1) or m(k["gain"]))
    assert [trainer.step({"gain": float(k)}) for k in range(3)] == [0, 1, 2]
    assert len(traces) == 1


def test_two_trainers_that_take_turns_compile_once_and_see_each_other():
    a, b, traces = Scale(1.0), Scale(2.0), []
    first = mk.Trainer(a, optax.sgd(0.25), lambda m, x: traces.append("a") or m(b(x)))
    second = mk.Trainer(b, optax.sgd(0.25), lambda m, x: traces.append("b") or m(a(x)))
    wa, wb = 1.0, 2.0
    for _ in range(3):
        first.step(ONE), second.step(ONE)
        wa -= 0.25 * wb
        wb -= 0.25 * wa
    assert (a.w.value, b.w.value, traces) == (wa, wb, ["a", "b"])


def test_an_array_that_the_user_holds_survives_training():
    model = classifier()
    trainer = mk.Trainer(model, optax.adam(0.1), loss)
    trainer.step(X, Y)
    returned = mk.ModuleHolder(model).compiled(lambda m: m[0].weight.value)()
    trainer.step(X, Y)
    best, expected = model.state_dict(), contents(model.clone())
    trainer.fit([(X, Y)], 3, progress=False)
    assert {name: np.asarray(array).tobytes() for name, array in best.items()} == expected
    assert np.isfinite(returned).all()


def test_a_numpy_batch_may_be_refilled_as_soon_as_step_returns():
    trainer = mk.Trainer(nn.Linear(512, 512), optax.sgd(0.0), lambda m, x: m(x).sum() * 0 + x.max())
    buffers, losses = [np.zeros((512, 512), np.float32) for _ in range(4)], []
    for buffer in buffers:
        losses.append(trainer.step(buffer))
        buffer.fill(1)
    assert losses == [0] * 4


BAD_BATCHES = {
    "shape": ((X[:, :3], Y), mk.ShapeError, "takes 4 features"),
    "label": ((X, Y + 1), IndexError, r"got 3 \(in step 2, which changed nothing\)"),
    "nan": ((X * np.nan, Y), mk.NonFiniteError, "the loss is not finite.*in step 2"),
}


@pytest.mark.parametrize("raised_by", ["step", "check"])
@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_a_failed_step_leaves_no_trace(fault, raised_by):
    batch, error, message = BAD_BATCHES[fault]

    def run(interlude):
        trainer = mk.Trainer(classifier(), optax.adam(0.1), loss)
        trainer.step(X, Y)
        interlude(trainer)
        trainer.step(X, Y)
        return trainer.steps, contents(trainer.model)

    def fail(trainer):
        later = range(1 if jax.default_backend() == "cpu" else 63)
        follow = (
            trainer.check if raised_by == "check" else lambda: [trainer.step(X, Y) for _ in later]
        )
        with pytest.raises(error, match=message):
            (trainer.step(*batch), follow())

    assert run(fail) == run(lambda trainer: None)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_one_bad_element_of_a_gradient_is_caught_and_a_huge_one_is_not(bad, dtype):
    @jax.custom_vjp
    def with_slope(w, slope):
        return jnp.float32(0)

    with_slope.defvjp(lambda w, slope: (with_slope(w, slope), slope), lambda s, _: (s, None))
    model = nn.Linear(37, 5, dtype=dtype)
    trainer = mk.Trainer(model, optax.sgd(0.0), lambda m, s: with_slope(m.weight.value, s))
    slope = jnp.full((5, 37), jnp.finfo(dtype).max, dtype)
    trainer.step(slope), trainer.step(slope.at[4, 36].set(bad))
    with pytest.raises(mk.NonFiniteError, match=r"a gradient is not finite.*in step 2"):
        trainer.check()


def test_skipping_counts_and_goes_on_but_not_past_a_bad_label():
    model = Counter()
    trainer = mk.Trainer(model, optax.sgd(0.25), call, on_nonfinite="skip")
    history = trainer.fit([ONE, ONE * np.nan, ONE], progress=False)
    assert (model.w.value, model.total.value, history) == (0.5, 2, {"loss": [0.875]})
    assert (trainer.steps, trainer.skipped) == (3, 1)
    with pytest.raises(IndexError):
        mk.Trainer(classifier(), optax.sgd(0.1), loss, on_nonfinite="skip").fit([(X, Y + 1)])


def test_gradients_come_by_name_and_change_nothing():
    model = Counter()
    assert mk.Trainer(model, optax.sgd(1.0), call).gradients(3 * ONE) == {"w": 3}
    assert (model.w.value, model.total.value) == (1, 0)


def test_the_update_applies_to_a_parameter_that_the_loss_wrote():
    def clipped(model, x):
        model.w.value += jax.lax.stop_gradient(1 - model.w.value)
        return model(x)

    model = Scale(5.0)
    mk.Trainer(model, optax.sgd(0.25), clipped).step(ONE)
    assert model.w.value == 0.75


def test_a_complex_parameter_goes_downhill():
    model = Scale()
    model.w = mk.Parameter(1 + 1j)
    mk.Trainer(model, optax.sgd(0.25), lambda m: abs(m(ONE)) ** 2).step()
    assert complex(model.w.value) == pytest.approx(0.5 + 0.5j)


def test_fit_shows_its_progress_and_returns_each_epochs_loss(capsys):
    history = mk.Trainer(Scale(), optax.sgd(0.25), call).fit([ONE, (ONE,)], epochs=2)
    shown = capsys.readouterr()
    assert history == {"loss": [0.875, 0.375]}
    assert all(text in shown.err for text in ("epoch 2/2", "4/4", "loss 0.375"))
    assert not shown.out


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda t: t.fit(iter([ONE]), epochs=2), "used up after one epoch"),
        (lambda t: t.fit([]), "no batches in epoch 1"),
        (lambda t: t.fit((X, Y)), "got the arrays themselves"),
        (lambda t: t.step(X), r"one float, got float32 of shape \(8, 4\)"),
        (lambda t: jax.jit(t.step)(ONE), "compiled already"),
        (lambda t: (t.model.freeze(), t.step(ONE)), "nothing to train"),
        (lambda t: mk.Trainer(Scale, optax.sgd(1), call), "expected a module or a holder"),
        (lambda t: mk.Trainer(t.model, optax.sgd, call), "takes an Optax optimizer"),
        (lambda t: mk.Trainer(t.model, optax.sgd(1), nn.MSELoss()), "is given the model"),
        (lambda t: mk.Trainer(t.model, optax.sgd(1), call, accumulate=0), "accumulate is a count"),
        (lambda t: mk.Trainer(t.model, optax.sgd(1), call, ema=True), "ema is a decay from 0"),
        (
            lambda t: mk.Trainer(t.model, optax.sgd(1), call, precision="int8"),
            "must be bfloat16",
        ),
        (lambda t: t.ema_model, "keeps no moving average"),
        (lambda t: mk.Trainer(t.model, optax.sgd(1), lambda m: m(t.steps)).step(), "in the batch"),
    ],
)
def test_a_mistake_is_named(use, message):
    trainer = mk.Trainer(Scale(), optax.sgd(0.1), call)
    with pytest.raises(mk.ModkitError, match=message):
        use(trainer)
    assert trainer.model.w.value == 1


def test_layers_frozen_in_turn_keep_their_state_and_compile_once_each():
    model, traces = nn.ModuleList([Scale(0.0), Scale(0.0)]), []
    trainer = mk.Trainer(
        model, optax.sgd(1.0, momentum=0.5), lambda m: traces.append(1) or m[0](ONE) + m[1](ONE)
    )
    for turn in range(6):
        model.unfreeze()[turn % 2].freeze()
        trainer.step()
    assert [layer.w.value for layer in model] == [-4.25, -4.25]
    assert len(traces) == 2


def test_a_frozen_layers_state_is_saved_with_the_trainer(tmp_path):
    def build():
        model = nn.ModuleList([Scale(0.0), Scale(0.0)])
        return mk.Trainer(model, optax.sgd(1.0, momentum=0.5), lambda m: m[0](ONE) + m[1](ONE))

    saved, loaded = build(), build()
    saved.step()
    saved.model[0].freeze(), loaded.model[0].freeze()
    mk.save(saved, tmp_path / "run")
    mk.load(loaded, tmp_path / "run")
    loaded.model.unfreeze()
    loaded.step()
    assert [layer.w.value for layer in loaded.model] == [-2.5, -2.5]


def test_a_bad_id_whose_nan_is_masked_under_a_bare_transform_trains_nothing():
    model = nn.Embedding(3, 2)
    before = contents(model)
    trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, ids: jnp.nansum(jax.vmap(m)(ids)))
    with pytest.raises(IndexError, match="got 7 \\(in step 1"):
        trainer.step(np.array([0, 7]))
    assert (contents(model), trainer.steps) == (before, 0)
    model.weight = mk.Parameter(np.ones((3, 2)))
    with pytest.raises(IndexError, match="got 7"):
        trainer.step(np.array([0, 7]))


def test_a_layer_that_only_a_function_holds_gets_a_warning():
    model = Scale()
    model.extra = jax.vmap(Scale())
    with pytest.warns(UserWarning, match="Scale at 'extra' .* neither trained nor saved"):
        mk.Trainer(model, optax.sgd(0.1), call).step(ONE)


@pytest.mark.parametrize(
    "optimizer",
    [optax.lbfgs(), optax.polyak_sgd(), optax.chain(optax.sgd(0.25), reduce_on_plateau())],
)
def test_an_optimizer_is_given_the_loss_if_it_needs_it(optimizer):
    model = Counter()
    trainer = mk.Trainer(model, optimizer, lambda m, x: (m(x) - 3) ** 2)
    trainer.fit([ONE] * 12, progress=False)
    assert model.w.value == pytest.approx(3, abs=1e-2)
    assert model.total.value == 12


def test_optimizer_state_follows_a_layer_whose_name_changes():
    old, new = Scale(0.0), Scale(0.0)
    model = nn.ModuleList([old])
    trainer = mk.Trainer(model, optax.sgd(1.0, momentum=0.5), lambda m: m[-1](ONE))
    trainer.step()
    model.insert(0, new)
    trainer.step()
    assert (new.w.value, old.w.value) == (0, -2.5)


@pytest.mark.parametrize("name", ["lr", "optimizer", "accumulate", "model", "hyperparameters"])
def test_an_attribute_that_would_be_ignored_is_refused(name):
    with pytest.raises(AttributeError, match=name):
        setattr(mk.Trainer(Scale(), optax.sgd(0.1), call), name, 1)


def test_evaluating_in_a_thread_leaves_the_mode_alone_for_the_others():
    trainer = mk.Trainer(Configured(), optax.sgd(0.0), call)
    inside, stepped, results = threading.Event(), threading.Event(), []

    def batches():
        inside.set()
        stepped.wait(60)
        yield ONE

    thread = threading.Thread(target=lambda: results.append(trainer.evaluate(batches())))
    thread.start()
    inside.wait(60)
    loss = trainer.step(ONE)
    stepped.set()
    thread.join()
    assert (loss, results) == (2, [{"loss": 102}])


def test_under_disable_jit_the_loss_may_branch_on_values():
    trainer = mk.Trainer(Scale(), optax.sgd(0.25), lambda m, x: m(x) if x > 0 else -m(x))
    with jax.disable_jit():
        assert trainer.fit([np.array(-1.0), np.array(2.0)], progress=False) == {"loss": [1.25]}
