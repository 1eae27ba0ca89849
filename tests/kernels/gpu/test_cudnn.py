"""On a machine with an NVIDIA GPU these run cuDNN. Elsewhere they run what is chosen there."""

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
]


def both_passes(op, run):
    shapes = op.query_shape, op.key_shape, op.value_shape, op.out_shape
    *operands, grad = (normal(shape, seed).astype(op.dtype) for seed, shape in enumerate(shapes))

    def compute(*operands):
        output, pull = jax.vjp(lambda *arrays: run(*arrays, (), None), *operands)
        return output, *pull(grad)

    return [np.float32(each) for each in jax.jit(compute)(*operands)]


@pytest.mark.parametrize("op", TAKEN)
def test_half_precision_agrees_with_the_reference(op, monkeypatch):
    assert (kernels.explain(op, REVERSE, "gpu").chosen == "cudnn") == HAS_CUDNN
    if HAS_CUDNN:
        run = partial(kernels.dispatch, op)
    else:  # JAX's other implementation takes the same arguments in the same layout
        stock = jax.nn.dot_product_attention

        def without_cudnn(*arrays, **options):
            wide = (each.astype(FLOAT32) for each in arrays)
            return stock(*wide, **options | {"implementation": "xla"}).astype(op.dtype)

        monkeypatch.setattr(jax.nn, "dot_product_attention", without_cudnn)
        run = partial(IMPLEMENTATIONS[0].run, op)
    with kernels.attributes(derivatives="reverse"):
        results = both_passes(op, run)
    for got, want in zip(results, both_passes(op, op.reference), strict=True):
        assert_close(got, want, 0.02)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"dtype": FLOAT32}, "takes bfloat16 and float16"),
        ({"mask_shapes": ((64, 64),)}, "takes no mask"),
        ({"dropout": 0.1}, "takes no dropout"),
        ({"query_shape": (2, 4, 64, 12), "key_shape": (2, 4, 64, 12)}, "multiple of 8"),
        ({"value_shape": (2, 4, 64, 16)}, "as wide as the keys"),
        ({"value_shape": (2, 2, 64, 32), "grouped": True}, "as many heads"),
        ({"query_shape": (2, 4, 1, 32)}, "more than one query"),
        ({"query_shape": (2, 4, 37, 32)}, "only for even lengths"),
        ({"query_shape": (2, 4, 8, 32), "causal": True}, "one key for each query"),
        ({"query_shape": (2, 4, 0, 32)}, "no empty array"),
    ],
)
def test_cudnn_says_why_it_refuses(changes, reason):
    assert reason in kernels.explain(replace(PLAIN, **changes), REVERSE, "gpu").refusals["cudnn"]


def test_inference_takes_odd_lengths():
    op = attention((2, 3, 37, 16), (2, 3, 37, 16), causal=True)
    inference = kernels.Attributes(derivatives="none")
    assert (kernels.explain(op, inference, "gpu").chosen == "cudnn") == HAS_CUDNN
    arrays = [normal(op.query_shape, seed).astype(op.dtype) for seed in range(3)]
    want = np.float32(jax.jit(op.reference)(*arrays, (), None))
    assert_close(kernels.dispatch(op, *arrays, (), None), want, 0.02)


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
