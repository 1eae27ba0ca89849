import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F
from tests.nn.sequence import assert_close, compiling_nothing, normal, on_a_split_batch, quickly
from tests.nn.ways import every_way

pytestmark = pytest.mark.usefixtures("seeded")

Q, K, V = normal(3, 4), normal(5, 4), normal(5, 2)
ALLOWED = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 0, 0, 0]], bool)
ADDITIVE = np.where(ALLOWED, 0, -np.inf).astype(np.float32)
both_kinds_of_mask = pytest.mark.parametrize("mask", [ALLOWED, ADDITIVE], ids=["bool", "float"])


class Attend(mk.Module):
    """Attention as a model, whose parameters are its three inputs."""

    def __init__(self):
        self.q, self.k, self.v = mk.Parameter(Q), mk.Parameter(K), mk.Parameter(V)

    def forward(self, mask, **options):
        return F.scaled_dot_product_attention(self.q, self.k, self.v, mask, **options)


def formula(added):
    powers = np.exp(Q @ K.T / 2 + added)
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-30) @ V


@every_way
@both_kinds_of_mask
def test_a_row_with_every_key_masked_gives_zeros(call, mask):
    output = np.asarray(call(Attend(), mask))
    assert not output[1].any()
    assert_close(output, formula(ADDITIVE))


@both_kinds_of_mask
def test_a_row_with_every_key_masked_trains(mask):
    model = Attend()
    trainer = mk.Trainer(model, optax.sgd(0.1), lambda m, mask: m(mask).sum())
    assert trainer.step(mask) == pytest.approx(formula(ADDITIVE).sum(), abs=1e-5)
    trainer.check()
    after = jax.device_get(dict(model.state_dict()))
    assert all(np.isfinite(value).all() for value in after.values())
    assert (after["q"] != Q).any(-1).tolist() == [True, False, False]


@both_kinds_of_mask
def test_a_row_with_every_key_masked_has_finite_second_derivatives(mask):
    def loss(q):
        return (F.scaled_dot_product_attention(q, K, V, mask) ** 2).sum()

    hessian = np.asarray(quickly(jax.hessian(loss))(Q))
    assert np.isfinite(hessian).all()
    assert hessian[0].any()


@every_way
def test_a_float_mask_of_zeros_and_ones_is_added(call):
    mask = ALLOWED.astype(np.float32)
    assert_close(call(Attend(), mask), formula(mask))


def test_the_causal_flag_and_a_mask_both_apply():
    mask = normal(3, 5)
    want = formula(np.where(np.tri(3, 5), mask, -np.inf))
    assert_close(mk.ModuleHolder(Attend())(mask, is_causal=True), want)


def test_a_nan_score_is_not_mistaken_for_a_masked_row():
    assert np.isnan(Attend()(np.full((3, 5), np.nan, np.float32))).all()


def test_float16_scores_do_not_overflow():
    big = np.array([[300.0], [-300.0]], np.float16)
    output = jax.jit(F.scaled_dot_product_attention)(big, big, big)
    assert output.dtype == jnp.float16
    assert output.tolist() == big.tolist()


@every_way
def test_a_float32_mask_leaves_bfloat16_attention_in_bfloat16(call):
    output = call(Attend().to(dtype=jnp.bfloat16), ADDITIVE)
    assert output.dtype == jnp.bfloat16
    assert_close(np.asarray(output, np.float32), formula(ADDITIVE), 0.03)


def test_dropout_drops_weights_and_rescales_the_rest():
    layer = mk.ModuleHolder(nn.MultiheadAttention(4, 2, dropout=0.25, batch_first=True))
    x = normal(32, 4)
    _, dropped = jax.device_get(layer(x, x, x, average_attn_weights=False))
    _, whole = jax.device_get(layer.eval()(x, x, x, average_attn_weights=False))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert_close(dropped, np.where(dropped == 0, 0, whole / 0.75))


def test_the_function_drops_out_whenever_it_is_asked_to():
    assert not mk.ModuleHolder(Attend().eval())(None, dropout_p=1.0, training=True).any()


def test_a_wholly_padded_example_gives_the_output_bias():
    layer = nn.MultiheadAttention(4, 2, batch_first=True)
    nn.init.normal_(layer.out_proj.bias)
    x, padding = normal(2, 3, 4), np.array([[0, 0, 1], [1, 1, 1]], bool)
    output, weights = jax.device_get(mk.ModuleHolder(layer)(x, x, x, padding))
    assert_close(output[1], np.tile(layer.out_proj.bias.value, (3, 1)))
    assert_close(weights.sum(-1), np.array([[1, 1, 1], [0, 0, 0]]))


def test_the_causal_flag_needs_no_mask():
    model = nn.Transformer(8, 2, 1, 1, 4, batch_first=True).eval()
    x, mask = normal(2, 3, 8), nn.Transformer.generate_square_subsequent_mask(3)

    def both(model):
        flags = {"src_is_causal": True, "tgt_is_causal": True, "memory_is_causal": True}
        return model(x, x, **flags), model(x, x, mask, mask, mask)

    assert_close(*quickly(both)(model))


def test_a_stack_starts_with_equal_but_separate_layers():
    layer = nn.TransformerEncoderLayer(4, 2, 4, activation=nn.PReLU(), batch_first=True)
    stack = nn.TransformerEncoder(layer, 2)
    assert len({id(p) for p in [*stack.parameters(), *layer.parameters()]}) == 3 * 13
    assert_close(dict(stack.layers[1].state_dict()), dict(layer.state_dict()), 0)


def test_a_transformer_takes_custom_parts():
    class Doubling(mk.Module):
        def forward(self, x, memory=0, **masks):
            return 2 * x + memory

    model = nn.Transformer(custom_encoder=Doubling(), custom_decoder=Doubling(), batch_first=True)
    assert_close(model(Q, Q), 4 * Q)


def test_a_batch_that_is_split_over_devices_stays_split():
    layer = nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True, batch_first=True)
    for spec in on_a_split_batch(lambda x: layer(x, x, x, x[..., 0], is_causal=True)[0], 2, 3, 4):
        assert spec[0] == "data"


def test_eager_calls_compile_once():
    Attend()(ALLOWED, is_causal=True)
    with compiling_nothing():
        Attend()(~ALLOWED, is_causal=True)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(4,), (5, 4), (5, 2)], {}, "at least 2 axes"),
        ([(3, 4), (5, 3), (5, 2)], {}, "of one width"),
        ([(3, 4), (5, 4), (4, 2)], {}, "one value for each key"),
        ([(4, 3, 4), (2, 5, 4), (2, 5, 2)], {}, "enable_gqa"),
        ([(4, 3, 4), (3, 5, 4), (3, 5, 2)], {"enable_gqa": True}, "split evenly"),
        ([(3, 4), (5, 4), (5, 2), (5, 3)], {}, r"broadcasts to \(3, 5\)"),
        ([(3, 4), (5, 4), (5, 2), (2, 3, 5)], {}, r"broadcasts to \(3, 5\)"),
        ([(3, 4), (5, 4), (5, 2)], {"attn_mask": ALLOWED.astype(np.int32)}, "boolean or float"),
    ],
)
def test_the_function_refuses_bad_inputs(shapes, options, message):
    with pytest.raises(mk.ShapeError, match=message):
        F.scaled_dot_product_attention(*(normal(*shape) for shape in shapes), **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"memory": normal(2, 5, 6)}, r"takes 4 key features, got 6 in \(2, 5, 6\)"),
        ({"memory": normal(1, 5, 4)}, "takes one batch size"),
        ({"memory": normal(5, 4)}, "takes one batch size"),
        ({"memory_mask": normal(1, 5)}, r"takes an attn_mask of shape \(3, 5\)"),
        ({"memory_mask": normal(2, 3, 5)}, r"takes an attn_mask for each head of shape \(4, 3, 5"),
        ({"memory_key_padding_mask": normal(5, 2)}, r"takes a key_padding_mask of shape \(2, 5\)"),
    ],
)
def test_bad_inputs_name_the_attention_layer(arguments, message):
    layer = mk.ModuleHolder(nn.TransformerDecoderLayer(4, 2, 4, batch_first=True))
    with pytest.raises(mk.ShapeError, match=rf"multihead_attn \(MultiheadAttention\) {message}"):
        layer(normal(2, 3, 4), **{"memory": normal(2, 5, 4)} | arguments)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.MultiheadAttention(5, 2, batch_first=True), "5 features into 2 heads"),
        (lambda: nn.MultiheadAttention(4, 0, batch_first=True), "num_heads"),
        (lambda: nn.MultiheadAttention(4, 2, 1.5, batch_first=True), "dropout"),
        (lambda: nn.MultiheadAttention(4, 2, kdim=0, batch_first=True), "kdim"),
        (lambda: nn.Transformer(4, 2, 0, batch_first=True), "num_layers"),
        (lambda: nn.Transformer(4, 2, activation="tanh", batch_first=True), "activation"),
        (lambda: nn.Transformer(4, 2, activation=nn.ReLU, batch_first=True), "activation"),
        (
            lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer, 2),
            "the class TransformerEncoderLayer itself",
        ),
        (lambda: nn.RotaryEmbedding(5), "5 is odd"),
        (lambda: nn.RotaryEmbedding(4, rotary_dim=6), "6 of 4"),
        (lambda: nn.RotaryEmbedding(4, 0), "base above 0"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises((mk.ArgumentError, mk.ArgumentTypeError), match=message):
        build()


@pytest.mark.parametrize(
    "kind",
    [nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.Transformer],
)
def test_batch_first_has_no_default(kind):
    with pytest.raises(TypeError, match="batch_first"):
        kind(4, 2)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_multiplies_by_unit_complex_numbers(interleaved):
    # As many heads as examples, where broadcasting would pair positions with the wrong axis.
    x, positions = normal(2, 2, 3, 7), np.array([[0, 1, 2], [9, 4, 30]])
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if interleaved else ([0, 1, 2], [3, 4, 5])
    angles = positions[:, None, :, None] * 50.0 ** -(np.arange(3) / 3)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles)
    want = x.copy()
    want[..., real], want[..., imaginary] = turned.real, turned.imag
    layer = nn.RotaryEmbedding(7, 50.0, interleaved=interleaved, rotary_dim=6)
    assert_close(mk.ModuleHolder(layer)(x, positions), want)


def test_bfloat16_rotary_embedding_tells_distant_positions_apart():
    x = np.array([[1, 0], [1, 0]], jnp.bfloat16)
    output = jax.jit(F.rotary_embedding)(x, np.array([5000, 5001]))
    want = np.stack([np.cos([5000, 5001]), np.sin([5000, 5001])], axis=-1)
    assert_close(np.asarray(output, np.float32), want, 0.01)


@pytest.mark.parametrize(
    ("shape", "positions"), [((3, 6), None), ((4,), None), ((3, 4), (1,)), ((2, 5, 3, 4), (5, 3))]
)
def test_rotary_embedding_refuses_bad_shapes(shape, positions):
    with pytest.raises(mk.ShapeError, match="RotaryEmbedding takes"):
        mk.ModuleHolder(nn.RotaryEmbedding(4))(normal(*shape), positions and normal(*positions))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_huge_scores_pick_one_value_when_compiled(dtype):
    x = jnp.asarray(np.random.default_rng(0).standard_normal((2, 6, 6)), dtype)
    got = jax.jit(nn.functional.scaled_dot_product_attention)(x * 2.0**20, x * 2.0**20, x)
    x = np.asarray(x, np.float64)
    winners = (x @ x.swapaxes(1, 2)).argmax(-1)
    np.testing.assert_array_equal(got.astype("f"), np.take_along_axis(x, winners[..., None], 1))


def test_a_stack_refuses_a_class_as_its_norm():
    with pytest.raises(mk.ArgumentTypeError, match="the class LayerNorm itself"):
        nn.TransformerEncoder(
            nn.TransformerEncoderLayer(2, 1, 2, batch_first=True), 1, nn.LayerNorm
        )


def test_a_scale_is_one_number():
    x = np.ones((2, 4))
    with pytest.raises(mk.ShapeError, match="one number as its scale"):
        nn.functional.scaled_dot_product_attention(x, x, x, scale=np.ones(4))


def test_the_causal_mask_takes_a_device_by_name():
    mask = nn.Transformer.generate_square_subsequent_mask(2, device="cpu")
    assert (mask.tolist(), mask.device.platform) == ([[0, -np.inf], [0, 0]], "cpu")
