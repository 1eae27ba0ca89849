import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F
from tests.nn.spatial import row
from tests.nn.ways import every_way

pytestmark = pytest.mark.usefixtures("seeded")


@every_way
@pytest.mark.parametrize("dropout", [nn.Dropout, nn.Dropout1d])
def test_probability_one_gives_zeros_in_training_only(call, dropout):
    # The slope before it gets a gradient through the dropout, which a Trainer checks is finite.
    model = nn.Sequential(nn.PReLU(init=-1), dropout(1.0))
    np.testing.assert_array_equal(call(model, row(-1, 2)), row(0, 0))
    np.testing.assert_array_equal(call(model.eval(), row(-1, 2)), row(1, 2))


def test_probability_one_has_zero_gradients():
    np.testing.assert_array_equal(jax.grad(lambda x: nn.Dropout(1.0)(x).sum())(row(1, 2)), 0)


@every_way
def test_each_call_drops_its_own_share_and_scales_the_rest(call):
    count, p = 20_000, 0.2
    first, second = (np.asarray(call(nn.Dropout(p), np.ones(count, np.float32))) for _ in "ab")
    np.testing.assert_allclose(np.unique(first), [0, 1.25])
    error = 4 * math.sqrt(p * (1 - p) / count)
    assert np.mean(first == 0) == pytest.approx(p, abs=error)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(p * p, abs=error)


@pytest.mark.parametrize(
    ("layer", "shape", "rank"),
    [
        (nn.Dropout1d, (8, 8, 3), 1),
        (nn.Dropout1d, (64, 3), 1),
        (nn.Dropout2d, (8, 8, 3, 2), 2),
        (nn.Dropout3d, (8, 8, 3, 2, 2), 3),
        (nn.Dropout3d, (64, 3, 2, 2), 3),
    ],
)
def test_whole_channels_are_dropped_and_for_each_example_by_itself(layer, shape, rank):
    y = np.asarray(mk.ModuleHolder(layer())(np.ones(shape, np.float32)))
    channels = y.reshape(8, 8, math.prod(shape[-rank:]))
    np.testing.assert_array_equal(channels.min(-1), channels.max(-1))
    assert set(channels.flat) == {0, 2}
    assert np.ptp(channels, axis=0).any()
    assert np.ptp(channels, axis=1).any()


def test_the_gradient_follows_the_mask():
    def total(x):
        y = nn.Dropout()(x)
        return y.sum(), y

    gradient, y = mk.grad(total, has_aux=True)(np.ones(64, np.float32))
    np.testing.assert_array_equal(gradient, y)


def test_bfloat16_keeps_the_mean():
    x = np.random.default_rng(0).uniform(1, 2, 20_000).astype(jnp.bfloat16)
    y = mk.ModuleHolder(nn.Dropout(0.1))(x)
    assert y.dtype == jnp.bfloat16
    ratios = np.float32(y) / np.float32(x)
    assert ratios[ratios > 0].mean() == pytest.approx(1 / 0.9, rel=3e-4)


def test_a_layer_that_drops_nothing_draws_nothing():
    for layer in (nn.Dropout(0), nn.Dropout().eval()):
        np.testing.assert_array_equal(jax.jit(layer.forward)(row(1, 2)), row(1, 2))


def test_three_axes_are_too_ambiguous_to_drop_image_channels_from():
    x = np.ones((3, 4, 4), np.float32)
    with pytest.raises(mk.ShapeError, match=r"^Dropout2d .*or use Dropout1d"):
        nn.Dropout2d()(x)
    np.testing.assert_array_equal(nn.Dropout2d().eval()(x), x)


@pytest.mark.parametrize("p", [-0.1, 1.1, math.nan, "0.5"])
def test_a_bad_probability_is_refused_by_the_constructor(p):
    with pytest.raises(mk.ModkitError, match=r"^Dropout needs .*p\b"):
        nn.Dropout(p)


class Calls(mk.Module):
    def __init__(self, function, **options):
        self.function, self.options = function, options

    def forward(self, x):
        return self.function(x, **self.options)


def attention(x, p=0.5, **options):
    return F.scaled_dot_product_attention(x, x, x, dropout_p=p, **options)


def multi_head(x, p=0.5, **options):
    x, packed, out = x[0], np.ones((12, 4), np.float32), np.ones((4, 4), np.float32)
    arguments = (4, 1, packed, None, None, None, False, p, out, None)
    return F.multi_head_attention_forward(x, x, x, *arguments, **options)[0]


IMAGES = np.ones((2, 8, 4, 4), np.float32)
DROPPING = [F.dropout, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout]


@pytest.mark.parametrize("function", [*DROPPING, attention, multi_head])
def test_a_function_that_is_not_told_the_mode_refuses_to_drop_in_evaluation(function):
    for wrap in (lambda model: model, mk.ModuleHolder):
        with pytest.raises(mk.ArgumentError, match=r"evaluation mode\. Pass training=self\.train"):
            wrap(Calls(function).eval())(IMAGES)
    kept = Calls(function, p=0).eval()(IMAGES)
    np.testing.assert_array_equal(Calls(function, training=False)(IMAGES), kept)
    assert (Calls(function, training=True).eval()(IMAGES) != kept).any()


def test_the_innermost_module_decides_and_a_holder_notices_a_change_of_mode():
    model = mk.ModuleHolder(nn.Sequential(Calls(F.dropout)).eval())
    model[0].train()
    assert not model(IMAGES).all()
    with pytest.raises(mk.ArgumentError, match="evaluation mode"):
        model.eval()(IMAGES)


def test_alpha_dropout_is_never_skipped_in_training_without_a_word():
    with pytest.raises(mk.ArgumentError, match="drops nothing by default"):
        Calls(F.alpha_dropout)(IMAGES)
    np.testing.assert_array_equal(F.alpha_dropout(IMAGES), IMAGES)


def test_alpha_dropout_keeps_a_mean_of_0_and_a_variance_of_1():
    x = np.random.default_rng(0).standard_normal(20_000).astype(np.float32)
    y = np.asarray(nn.AlphaDropout(0.3)(x))
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.04)
    assert np.unique(y, return_counts=True)[1].max() / len(y) == pytest.approx(0.3, abs=0.02)


def test_feature_alpha_dropout_gives_each_channel_one_of_pytorchs_two_values():
    y = np.asarray(nn.FeatureAlphaDropout()(IMAGES))
    assert not np.ptp(y, axis=(2, 3)).any()
    np.testing.assert_allclose(np.unique(y), [-0.7792, 1.6656], atol=1e-4)
