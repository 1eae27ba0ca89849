"""The losses that hold a linear map: what a comparison with PyTorch does not show."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.standard_normal((6, 4), np.float32), RNG.standard_normal((37, 4), np.float32)
LABELS = np.array([30, 36, -100, 25, -100, -100])


def test_the_logits_are_never_held_whole():
    rows, classes = 2048, 8192
    arrays = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(rows, 8), (classes, 8)]]
    step = jax.jit(jax.value_and_grad(F.linear_cross_entropy, (0, 1)))
    compiled = step.lower(*arrays, jax.ShapeDtypeStruct((rows,), np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * rows * classes / 3


def test_classes_that_a_bias_masks_add_nothing():
    bias = np.where(np.arange(37) < 20, -np.inf, 1000).astype(np.float32)
    got = jax.jit(
        jax.value_and_grad(lambda x: F.linear_cross_entropy(x, WEIGHT, LABELS, linear_bias=bias))
    )(X)
    want = jax.jit(jax.value_and_grad(lambda x: F.cross_entropy(x @ WEIGHT.T + bias, LABELS)))(X)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, equal_nan=False), got, want
    )


def test_batches_are_weighed_by_their_counted_labels(seeded):
    layer = nn.LinearCrossEntropyLoss(4, 37)
    trainer = mk.Trainer(layer, optax.sgd(0.1), lambda model, x, y: model(x, y))
    halves = [(X[:3], LABELS[:3]), (X[3:], LABELS[3:])]
    want = optax.softmax_cross_entropy_with_integer_labels(layer.linear(X), LABELS)[LABELS >= 0]
    assert trainer.evaluate(halves)["loss"] == pytest.approx(float(want.mean()), rel=1e-5)


def test_an_adaptive_softmax_is_a_distribution_whose_mode_it_predicts(seeded):
    layer = mk.ModuleHolder(nn.AdaptiveLogSoftmaxWithLoss(4, 9, [2, 5], div_value=2.0))
    logs = np.asarray(layer.compiled(nn.AdaptiveLogSoftmaxWithLoss.log_prob)(5 * X))
    np.testing.assert_allclose(np.exp(logs).sum(1), 1, rtol=1e-5)
    predicted = layer.compiled(nn.AdaptiveLogSoftmaxWithLoss.predict)(5 * X)
    assert predicted.tolist() == logs.argmax(1).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda labels: F.linear_cross_entropy(X, WEIGHT[:4], labels),
        lambda labels: F.multi_margin_loss(X, labels),
        lambda labels: F.multilabel_margin_loss(X, jnp.tile(labels[:, None], 4)),
        lambda labels: F.max_unpool1d(X[:, :2], jnp.tile(labels[:, None], 2), 2).sum(),
    ],
)
def test_an_index_out_of_range_raises_or_else_gives_nan(call):
    labels = np.array([0, 1, 2, 3, 4, 0])
    with pytest.raises(IndexError, match="from 0 to 3, got 4"):
        mk.ModuleHolder(nn.Identity()).compiled(lambda _, labels: call(labels))(labels)
    assert np.isnan(jax.jit(call)(labels))
