import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from tests.core.models import Scale

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
HALF = jnp.float16(1)


def half(loss, rate=1.0, **options):
    def scored(model, k):
        # Without a barrier, a GPU would skip the rounding to float16, and so never overflow.
        return loss(jax.lax.optimization_barrier(model(HALF)).astype("f4"), k)

    return mk.Trainer(Scale(0.0).to(jnp.float16), optax.sgd(rate), scored, **options)


def test_a_gradient_too_small_for_float16_moves_the_weight():
    trainer = half(jnp.multiply, rate=1e7)
    assert trainer.gradients(1e-8)["w"] == pytest.approx(1e-8, rel=1e-3)
    trainer.step(1e-8)
    assert float(trainer.model.w.value) == pytest.approx(-0.1, rel=2e-3)
    assert trainer.gradient_norm == pytest.approx(1e-8, rel=1e-3)


def test_an_overflow_is_skipped_and_the_scale_follows_and_is_saved(tmp_path):
    trainer, resumed = (half(jnp.multiply, rate=2**-10) for _ in "ab")
    assert trainer.gradients(8.0)["w"] == 8
    trainer.fit([8.0] * 4, progress=False)  # 8 * 2**12 is the first to fit
    assert (trainer.steps, trainer.skipped, trainer.model.w.value) == (4, 3, -(2**-7))
    mk.save(trainer, tmp_path / "run")
    mk.load(resumed, tmp_path / "run")
    resumed.fit([8.0] * 499, progress=False)
    assert resumed.skipped == 3
    resumed.step(8.0)  # after 500 good steps the scale has doubled
    assert resumed.skipped == 4


def test_a_gradient_that_no_scale_makes_finite_raises():
    trainer = half(lambda y, k: jnp.sqrt(y))
    with pytest.raises(mk.NonFiniteError, match=r"a gradient is not finite.*in step 26"):
        trainer.fit([1.0] * 30, progress=False)
    assert trainer.model.w.value == 0
    assert np.isinf(trainer.gradients(1.0)["w"])


def test_a_loss_that_is_not_finite_raises_at_once():
    with pytest.raises(mk.NonFiniteError, match=r"the loss is not finite.*in step 1"):
        half(jnp.multiply).fit([np.nan], progress=False)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("by", ["precision", "autocast"])
def test_mixed_precision_rounds_products_and_keeps_small_gradients(dtype, by):
    def loss(model, x):
        with mk.autocast(dtype if by == "autocast" else None):
            return 1e-8 * model(x).sum()

    model, x = nn.Linear(64, 64), np.tile(X, (8, 16))
    precision = dtype if by == "precision" else None
    trainer = mk.Trainer(model, optax.sgd(0.1), loss, precision=precision)
    rounded = x.astype(jnp.dtype(dtype)).astype("float32")
    gradient = trainer.gradients(x)["weight"]
    np.testing.assert_allclose(gradient[0], 1e-8 * rounded.sum(0), rtol=5e-3)
    with mk.autocast(dtype):
        expected = float(1e-8 * model(x).sum())
    assert trainer.evaluate([x])["loss"] == pytest.approx(expected, rel=1e-5)
    assert trainer.step(x) == pytest.approx(expected, rel=1e-5)
    assert gradient.dtype == model.weight.dtype == np.float32


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Conv2d(64, 64, 3), (2, 64, 6, 6)),
        (lambda: nn.ConvTranspose1d(4, 4, 3), (2, 4, 6)),
        (lambda: nn.LSTM(8, 8, batch_first=True), (3, 2, 8)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True), (3, 2, 8)),
    ],
)
def test_every_kind_of_product_gets_loss_scaling(build, shape, seeded):
    def loss(model, x):
        return 1e-8 * jnp.sin(jax.tree.leaves(model(x))[0]).sum()

    model, x = build(), np.random.default_rng(0).normal(size=shape)
    ours, exact = (
        mk.Trainer(model, optax.sgd(0.1), loss, precision=dtype).gradients(x)
        for dtype in ("float16", None)
    )
    for name, gradient in exact.items():
        assert np.linalg.norm(ours[name] - gradient) < 0.05 * np.linalg.norm(gradient), name
