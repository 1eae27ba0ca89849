"""On a machine with an NVIDIA GPU these run cuDNN. Elsewhere they run what is chosen there."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.kernels.gpu import IMPLEMENTATIONS
from tests.kernels.oracles import FLOAT32, assert_close, normal

HAS_CUDNN = float(getattr(jax.devices()[0], "compute_capability", 0)) >= 8
REVERSE = kernels.Attributes(derivatives="reverse")


def attention(query, key, dtype=jnp.bfloat16, **options):
    return kernels.Attention(query, key, key, np.dtype(dtype), query[-1] ** -0.5, **options)


PLAIN = attention((2, 4, 64, 32), (2, 4, 64, 32))
TAKEN = [
    replace(PLAIN, causal=True),
    attention((2, 4, 38, 24), (2, 2, 38, 24), jnp.float16, causal=True, grouped=True),
    attention((2, 3, 2, 6, 128), (3, 1, 130, 128)),
    attention((4, 8), (2, 8)),
    attention((2, 3, 37, 16), (2, 3, 21, 16), FLOAT32),
    attention((2, 3, 37, 16), (2, 3, 37, 16), causal=True),
]


def both_passes(op, run, masks):
    """The result, and the gradients of the queries, the keys, the values and each float mask."""
    shapes = op.query_shape, op.key_shape, op.value_shape, op.out_shape
    *operands, grad = (normal(shape, seed).astype(op.dtype) for seed, shape in enumerate(shapes))

    def compute(*operands):
        output, pull = jax.vjp(lambda *arrays: run(*arrays, None), *operands)
        return output, pull(grad)

    results = jax.tree.leaves(jax.jit(compute)(*operands, masks))
    return [np.float32(each) for each in results if each.dtype != jax.dtypes.float0]


@pytest.fixture
def cudnn(monkeypatch):
    """Runs the implementation. JAX's other one takes the same arguments in the same layout."""
    if HAS_CUDNN:
        return kernels.dispatch
    stock = jax.nn.dot_product_attention

    def without_cudnn(query, *arrays, **options):
        assert query.dtype.itemsize == 2
        assert query.shape[1] % 2 == arrays[0].shape[1] % 2 == 0
        wide = jax.tree.map(lambda each: each.astype(FLOAT32), (query, *arrays))
        return stock(*wide, **options | {"implementation": "xla"}).astype(query.dtype)

    monkeypatch.setattr(jax.nn, "dot_product_attention", without_cudnn)
    return IMPLEMENTATIONS[0].run


def assert_agrees(cudnn, op, masks=()):
    with kernels.attributes(derivatives="reverse", precision="bfloat16"):
        assert (kernels.explain(op, engine="gpu").chosen == "cudnn") == HAS_CUDNN
        results = both_passes(op, partial(cudnn, op), masks)
    for got, want in zip(results, both_passes(op, op.reference, masks), strict=True):
        assert_close(got, want, 0.02)


@pytest.mark.parametrize("op", TAKEN)
def test_half_precision_and_autocast_agree_with_the_reference(cudnn, op):
    assert_agrees(cudnn, op)


def padding(keys):
    """Of three sequences: padded at the end, padded at the start, and nothing but padding."""
    places = np.arange(keys)
    return np.stack([places < keys - 3, places >= 3, places < 0])[:, None, None]


@pytest.mark.parametrize(
    ("length", "dtype", "causal", "masks"),
    [
        (16, jnp.bfloat16, False, (padding(16),)),
        (15, jnp.float16, True, (padding(15),)),
        (16, FLOAT32, True, (1000 + normal((2, 16, 16)),)),
        (15, FLOAT32, False, (np.where(padding(15), 0, np.float32(-np.inf)), normal((15, 15)))),
    ],
)
def test_masks_agree_with_the_reference_also_where_a_query_sees_no_key(
    cudnn, length, dtype, causal, masks
):
    shape, mask_shapes = (3, 2, length, 16), tuple(mask.shape for mask in masks)
    op = attention(shape, shape, dtype, causal=causal, mask_shapes=mask_shapes)
    assert_agrees(cudnn, op, masks)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"dtype": FLOAT32}, "takes bfloat16 and float16"),
        ({"dropout": 0.1}, "takes no dropout"),
        ({"query_shape": (2, 4, 64, 12), "key_shape": (2, 4, 64, 12)}, "multiple of 8"),
        ({"value_shape": (2, 4, 64, 16)}, "as wide as the keys"),
        ({"value_shape": (2, 2, 64, 32), "grouped": True}, "as many heads"),
        ({"query_shape": (2, 4, 1, 32)}, "more than one query"),
        ({"query_shape": (2, 4, 8, 32), "causal": True}, "one key for each query"),
        ({"query_shape": (2, 4, 0, 32)}, "no empty array"),
    ],
)
def test_cudnn_says_why_it_refuses(changes, reason):
    assert reason in kernels.explain(replace(PLAIN, **changes), REVERSE, "gpu").refusals["cudnn"]


@pytest.mark.sweep
def test_split_weights_fall_back_to_the_reference_without_a_mesh_argument():
    program = """
import jax, jax.numpy as jnp
from modkit import kernels
from modkit.kernels.gpu import IMPLEMENTATIONS

def attend(x, weight):
    q = kernels.inner(x, weight, jnp.dtype("bfloat16")).astype("bfloat16")
    op = kernels.Attention(q.shape, q.shape, q.shape, q.dtype)
    return IMPLEMENTATIONS[0].run(op, q, q, q, (), None)

split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("model",)), jax.P("model"))
print(jax.jit(attend)(jnp.ones((4, 8)), jax.device_put(jnp.eye(8), split)).mean())
"""
    settings = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True)
    assert done.stdout.strip() == b"1", done.stderr.decode()


def test_a_bfloat16_layer_trains_and_evaluates_as_on_the_reference():
    x, padding = normal((2, 16, 32)).astype(jnp.bfloat16), np.array([[0] * 16, [1] * 16], bool)

    def results():
        mk.seed(0)
        layer = nn.MultiheadAttention(32, 2, batch_first=True, dtype=jnp.bfloat16)

        def loss(layer, x):
            return (layer(x, x, x, is_causal=True)[0].astype(FLOAT32) ** 2).sum()

        gradients = mk.Trainer(layer, optax.sgd(0.1), loss).gradients(x)
        holder = mk.ModuleHolder(layer)
        return gradients["in_proj_weight"], holder(x, x, x)[0], holder(x, x, x, padding)[0]

    with kernels.forcing("reference"):
        wanted = results()
    for got, want in zip(results(), wanted, strict=True):
        assert_close(got, np.float32(want), 0.02)
    assert not got[1].any()


def test_an_export_for_cuda_has_cudnn_only_from_a_machine_that_has_it():
    x = jax.ShapeDtypeStruct(PLAIN.query_shape, PLAIN.dtype)
    with kernels.attributes(derivatives="reverse"):
        traced = jax.jit(nn.functional.scaled_dot_product_attention).trace(x, x, x)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert ("cudnn" in text or "CustomSPMDPartitioning" in text) == HAS_CUDNN
