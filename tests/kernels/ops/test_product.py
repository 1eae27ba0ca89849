"""Half-precision products, and the layers that run on them, with and without the instructions."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.kernels.cpu import bfloat16
from modkit.nn import functional as F
from tests.kernels.oracles import assert_close, normal

SIZES = {"b": 2, "h": 3, "m": 5, "n": 7, "k": 33, "u": 1}


@pytest.fixture
def instructions(request, monkeypatch):
    monkeypatch.setattr(bfloat16, "has_instructions", lambda: request.param)
    # Any attribute that changes has every kernel traced and lowered again.
    with kernels.attributes(memory_limit=2**40 + request.param):
        yield request.param


@pytest.mark.parametrize("instructions", [True, False], indirect=True)
@pytest.mark.parametrize(
    "subscripts",
    ["mk,nk->mn", "km,kn->nm", "uk,nk->un", "k,nk->n", "mk,k->m", "bmhk,bnhk->bhmn", "m,n->mn"],
)
def test_a_product_and_its_gradients_sum_rounded_operands_in_float32(subscripts, instructions):
    a, b, c = subscripts.replace("->", ",").split(",")
    arrays = [normal([SIZES[i] for i in each], seed) for seed, each in enumerate((a, b, c))]

    def run(left, right, grad):
        result, pull = jax.vjp(lambda *pair: kernels.product(subscripts, *pair), left, right)
        return result, *pull(grad)

    with jax.default_device(jax.devices("cpu")[0]), mk.autocast():
        result, of_left, of_right = jax.jit(run)(*arrays)
    left, right, grad = (each.astype(jnp.bfloat16).astype(float) for each in arrays)
    assert_close(result, np.einsum(subscripts, left, right))
    assert_close(of_left, np.einsum(f"{c},{b}->{a}", grad, right))
    assert_close(of_right, np.einsum(f"{c},{a}->{b}", grad, left))


class Attends(mk.Module):
    def __init__(self):
        self.qkv = mk.Parameter(normal((3, 2, 2, 130, 8)))

    def forward(self, x):
        return F.scaled_dot_product_attention(*self.qkv.value, is_causal=True)


LAYERS = {
    "linear": (lambda: nn.Linear(16, 8), (3, 5, 16)),
    "attention": (Attends, (1,)),
    "short attention": (
        lambda: nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=False),
        (5, 2, 8),
    ),
    "lstm": (lambda: nn.LSTM(8, 16, batch_first=False), (9, 3, 8)),
    "gru": (lambda: nn.GRU(8, 16, batch_first=False), (3, 1, 8)),
    "projected lstm": (lambda: nn.LSTM(8, 16, batch_first=False, proj_size=4), (3, 2, 8)),
    "strided convolution": (lambda: nn.Conv2d(32, 32, 3, 2), (2, 32, 11, 11)),
    "winograd": (lambda: nn.Conv2d(32, 32, 3, padding=1), (3, 32, 16, 16)),
    "transposed convolution": (lambda: nn.ConvTranspose2d(32, 32, 2, 2), (2, 32, 5, 5)),
}


def first(result):
    return jax.tree.leaves(result)[0].astype(jnp.float32)


def loss(model, x):
    y = first(model(x))
    return (y * normal(y.shape, 1)).sum()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("way", "instructions"),
    [("bfloat16", True), ("cast", True), ("bfloat16", False), ("float16", True)],
    indirect=["instructions"],
)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_in_half_precision_is_near_float32(name, way, instructions, seeded):
    build, shape = LAYERS[name]
    layer, x = build(), normal(shape)
    wanted = mk.Trainer(layer, optax.sgd(0.1), loss).gradients(x)
    exact = np.asarray(first(mk.ModuleHolder(layer)(x)))
    if way == "cast":
        layer, x, way = layer.to(jnp.bfloat16), x.astype(jnp.bfloat16), None
    trainer = mk.Trainer(layer, optax.sgd(0.1), loss, precision=way)
    with jax.numpy_rank_promotion("raise"):
        gradients = trainer.gradients(x)
    for key, parameter in layer.named_parameters():
        assert gradients[key].dtype == parameter.dtype
        assert_close(gradients[key], np.asarray(wanted[key]), 4e-2)
    with mk.autocast(way):
        result = np.asarray(first(mk.ModuleHolder(layer)(x)))
    assert 1e-5 < np.abs(result - exact).max() / np.abs(exact).max() < 2e-2


@pytest.mark.parametrize("instructions", [True], indirect=True)
@pytest.mark.parametrize("name", ["linear", "attention", "lstm", "strided convolution"])
def test_every_product_of_a_backward_pass_multiplies_bfloat16(name, instructions):
    build, shape = LAYERS[name]
    with mk.autocast(), kernels.attributes(derivatives="reverse"):
        traced = jax.jit(jax.grad(loss, (0, 1))).trace(build(), normal(shape))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    products = [line for line in text.splitlines() if "dot_general %" in line]
    assert len(products) >= 3
    assert "stablehlo.convolution" not in text
    assert all("xbf16>) -> " in line for line in products)
