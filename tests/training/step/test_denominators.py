"""Means over batches equal the mean over the joined batch."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F
from tests.core.models import Scale

X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
Y = np.array([0, -100, -100, 2, 1, 1])
WEIGHTS = np.float32([0.2, 1, 3])
PARTS = [(X[rows], Y[rows]) for rows in (slice(1), slice(1, 3), slice(3, 6))]


def masked(model, x, y):
    return mk.Mean(jnp.where(y >= 0, model(x)[:, 0] ** 2, 0).sum(), (y >= 0).sum())


LOSSES = {
    "ignored labels": lambda m, x, y: F.cross_entropy(m(x), y),
    "class weights": lambda m, x, y: nn.NLLLoss(WEIGHTS)(m(x), y),
    "scaled": lambda m, x, y: -2 * F.cross_entropy(m(x), y, WEIGHTS, label_smoothing=0.1) / 3,
    "the sum of one term": lambda m, x, y: sum([F.cross_entropy(m(x), y)]),
    "taken from zero": lambda m, x, y: jnp.zeros(()) - F.cross_entropy(m(x), y),
    "jitted": lambda m, x, y: jax.jit(F.cross_entropy)(m(x), y),
    "element weights": lambda m, x, y: F.mse_loss(m(x), x, weight=x**2),
    "batchmean": lambda m, x, y: F.kl_div(m(x), x**2, reduction="batchmean"),
    "a sum of terms": lambda m, x, y: F.mse_loss(m(x), x) + jnp.abs(m(x)).mean(),
    "mk.Mean": masked,
}


def trainer(loss, rate=0.0, **options):
    mk.seed(0)
    return mk.Trainer(nn.Linear(3, 3), optax.sgd(rate), loss, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", LOSSES)
def test_evaluation_history_and_accumulation_do_not_depend_on_batching(kind):
    whole, apart = trainer(LOSSES[kind], 0.5), trainer(LOSSES[kind], 0.5, accumulate=3)
    evaluated, expected = apart.evaluate(PARTS)["loss"], float(whole.step(X, Y))
    assert evaluated == pytest.approx(expected, rel=1e-5)
    assert apart.fit(PARTS, progress=False)["loss"] == pytest.approx([expected], rel=1e-5)
    np.testing.assert_allclose(apart.model.weight.value, whole.model.weight.value, atol=1e-5)
    assert apart.gradient_norm == pytest.approx(whole.gradient_norm, rel=1e-5)


def test_time_major_batches_are_weighed_by_their_elements():
    run = mk.Trainer(Scale(), optax.sgd(0.0), lambda m, x: F.mse_loss(m(x), 0 * x))
    assert run.evaluate([np.ones((2, 3)), np.full((2, 1), 3.0)]) == {"loss": 3}


def test_metrics_are_weighed_by_examples_or_by_their_count_and_arrays_are_left_out():
    def loss(model, x, y):
        hits = mk.Mean((y == 1).sum(), (y >= 0).sum())
        return F.cross_entropy(model(x), y), {"hits": hits, "mean": x.mean(), "each": x[:, 0]}

    run = trainer(loss)
    means = run.evaluate(PARTS)
    assert means == pytest.approx({"loss": means["loss"], "hits": 0.5, "mean": X.mean()})
    assert list(run.fit(PARTS[2:], progress=False)) == ["loss", "hits", "mean"]
    assert run.metrics["hits"] == pytest.approx(2 / 3)
    np.testing.assert_array_equal(run.metrics["each"], X[3:, 0])


def test_a_batch_of_no_weight_is_a_step_that_moves_nothing():
    model = Scale()
    run = mk.Trainer(model, optax.adamw(0.1, weight_decay=1), lambda m, n: mk.Mean(m(n), n))
    assert np.isnan(run.fit([0.0], progress=False)["loss"])
    assert (model.w.value, run.steps, run.skipped, run.optimizer_state[0].count) == (1, 1, 0, 0)


def test_outside_a_trainer_the_mean_of_nothing_is_nan_as_in_pytorch():
    assert np.isnan(F.cross_entropy(*PARTS[1]))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda m, x: mk.Mean(m(x), 2), r"total of an mk.Mean is one number, got shape \(2,\)"),
        (lambda m, x: mk.Mean(m(x).sum(), -x.sum()), "the count of the loss is negative"),
        (lambda m, x: (m(x).sum(), {"name": "a"}), "got str for 'name'"),
    ],
)
def test_a_bad_score_is_named(loss, message):
    with pytest.raises(mk.ModkitError, match=message):
        mk.Trainer(Scale(), optax.sgd(0.1), loss).fit([np.ones(2)], progress=False)
