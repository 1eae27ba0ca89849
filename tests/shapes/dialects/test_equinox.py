"""Equinox's layers are followed through their installed source."""

import sys

import pytest

from modkit.shapes import check_module
from tests.shapes.checking import check, expect
from tests.shapes.dialects.jax_libraries import disagreements

HEADER = """\
import equinox as eqx, jax, jax.numpy as jnp
from equinox import nn
key = jax.random.PRNGKey(0)
def batch_norm(x, **options):
    layer, state = nn.make_with_state(nn.BatchNorm)(4, "batch", **options)
    return jax.vmap(layer, (0, None), (0, None), "batch")(x, state)[0]
"""
VECTORS, SEQUENCES = [(4,), (5,), (3, 4)], [(6, 4), (4, 6), (4,)]
IMAGES = [(4, 9, 8), (3, 9, 8), (2, 4, 9, 8)]
CALLS = {
    "nn.Linear(4, 7, key=key)(x)": VECTORS,
    "nn.Linear(4, 'scalar', use_bias=False, key=key)(x)": VECTORS,
    "jax.vmap(nn.Linear(4, 7, key=key))(x)": SEQUENCES,
    "nn.MLP(4, 7, 6, 2, key=key)(x)": VECTORS,
    "nn.MLP(4, 7, 6, 3, jax.nn.gelu, lambda x: 2 * x, key=key)(x)": VECTORS,
    "nn.Conv1d(4, 7, 3, padding='SAME', key=key)(x)": SEQUENCES,
    "nn.Conv2d(4, 6, 3, 2, 1, groups=2, key=key)(x)": IMAGES,
    "nn.Conv(2, 4, 6, (3, 2), dilation=2, key=key)(x)": IMAGES,
    "nn.Conv2d(4, 6, 3, padding=1, padding_mode='CIRCULAR', key=key)(x)": IMAGES,
    "nn.ConvTranspose2d(4, 6, 4, 2, 1, padding=1, key=key)(x)": IMAGES,
    "nn.ConvTranspose2d(4, 6, 3, 2, padding='SAME', key=key)(x)": IMAGES,
    "nn.ConvTranspose2d(4, 6, (1, 4), 3, (0, 1), padding='SAME', key=key)(x)": IMAGES,
    "nn.MaxPool2d(2, 2)(x)": IMAGES,
    "nn.AvgPool2d(3, 2, 1, use_ceil=True)(x)": IMAGES,
    "nn.AdaptiveAvgPool2d((3, 2))(x)": IMAGES,
    "nn.AdaptiveMaxPool2d(2)(x)": IMAGES,
    "nn.LayerNorm(4)(x)": VECTORS,
    "nn.RMSNorm((6, 4))(x)": SEQUENCES,
    "nn.GroupNorm(2, 4)(x)": IMAGES,
    "batch_norm(x, mode='batch')": SEQUENCES,
    "batch_norm(x, mode='ema')": SEQUENCES,
    "nn.Dropout()(x, key=key)": VECTORS,
    "nn.inference_mode(nn.Dropout())(x)": VECTORS,
    "nn.PReLU(jnp.ones(4))(x)": VECTORS,
    "nn.Embedding(9, 4, key=key)(x.astype(int))": [(), (3,)],
    "nn.RotaryPositionalEmbedding(4)(x)": SEQUENCES,
    "nn.MultiheadAttention(2, 4, output_size=5, key=key)(x, x, x)": SEQUENCES,
    "nn.MultiheadAttention(2, 4, key=key)(x, x, x, jnp.tri(6, dtype=bool))": [(6, 4), (5, 4)],
    "nn.GRUCell(4, 7, key=key)(x, jnp.ones(7))": VECTORS,
    "nn.LSTMCell(4, 7, key=key)(x, (jnp.ones(7), jnp.ones(7)))[1]": VECTORS,
    "nn.Sequential([nn.Linear(4, 7, key=key), nn.Lambda(jax.nn.relu)])[:2](x)": VECTORS,
    "eqx.filter_jit(eqx.filter_vmap(lambda x, n: x[:n]))(x, 2)": SEQUENCES[:2],
    "eqx.filter_vmap(lambda k: nn.Linear(4, 7, key=k))(jax.random.split(key)).weight @ x": VECTORS,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_layers_shape_and_errors_are_predicted(call):
    assert disagreements(HEADER, call, CALLS[call]) == []


def test_a_module_is_a_dataclass_and_is_followed_into_a_training_step():
    expect("""
        import equinox as eqx
        class Base(eqx.Module, strict=True):
            width: eqx.AbstractVar[int]
        class Net(Base):
            layer: eqx.nn.Linear
            scale: Array = eqx.field(converter=jnp.asarray)
            width: int = eqx.field(static=True, default=3)
            def __call__(self, x):
                return self.layer(x) * self.scale
        net = Net(eqx.nn.Linear(4, 2, key=jax.random.key(0)), [1.0, 2.0])
        mk.reveal_shape(net.scale)  # reveal: (2,)
        @eqx.filter_jit
        @eqx.filter_value_and_grad
        def loss(net, x, y):
            return (jax.vmap(net)(x) - y).mean()  # shape: (8, 2) and (8, 3)
        loss(net, jnp.ones((8, 4)), jnp.ones((8, net.width)))
    """)


def test_stacked_layers_are_followed_through_a_scan():
    expect("""
        import equinox as eqx
        keys = jax.random.split(jax.random.key(0), 3)
        layers = eqx.filter_vmap(lambda key: eqx.nn.Linear(4, 4, key=key))(keys)
        arrays, rest = eqx.partition(layers, eqx.is_array)
        def run(x):
            def step(x, arrays):
                return eqx.combine(arrays, rest)(x), x
            return jax.lax.scan(step, x, arrays)[1]
        mk.reveal_shape(run(jnp.ones(4)))  # reveal: (3, 4)
        run(jnp.ones(5))  # shape: 4 and 5
    """)


def test_a_librarys_long_message_is_given_on_one_line():
    (finding,) = check(f"{HEADER}nn.LayerNorm(4)(jnp.ones((3, 4)))")
    assert "jax.vmap(layer_norm)" in finding.message
    assert "\n" not in finding.message


def test_an_annotation_that_nothing_enforces_is_only_suspect_and_the_true_shape_goes_on():
    findings = check(
        f"{HEADER}from jaxtyping import Array, Float\n"
        "def flip(x: Float[Array, 'n']):\n    return x.T\n"
        "flip(jnp.ones((2, 3))) @ jnp.ones(3)"
    )
    assert sorted(finding.code for finding in findings) == ["shape", "shape-suspect"]


def test_it_is_said_when_equinox_is_not_installed(tmp_path, monkeypatch):
    path = tmp_path / "subject.py"
    path.write_text("import equinox as eqx\nlayer = eqx.nn.Linear(2, 3, key=None)\n")
    find = {"subject": str(path)}.get
    assert check_module("subject", find).notes == ()
    monkeypatch.setattr(sys, "path", [])
    (note,) = check_module("subject", find).notes
    assert note.text == "equinox.nn is not installed here, so its layers are not followed"
