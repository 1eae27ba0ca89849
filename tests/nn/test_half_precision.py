"""In bfloat16 a sum of ones stalls at 256. Every layer's gradients must match float32's anyway.

Only ``jax.jit`` compiles here, as in eager code: a holder or a Trainer would widen the sums itself.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from modkit import nn
from modkit.nn import functional as F
from tests.nn.registry import registered
from tests.nn.telling import is_float, telling_case

N = 16384


def halved(tree):
    return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if is_float(x) else x, tree)


def gradients(layer, arguments, dtype, copies=None):
    """Of the results' weighted sum, by the weights and the float inputs, on rounded values."""
    layer = layer.clone().to(jnp.bfloat16).to(dtype)
    leaves, structure = jax.tree.flatten(halved(arguments))
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray)}
    if copies:
        arrays = {i: np.broadcast_to(x, (copies, *x.shape)) for i, x in arrays.items()}
    floats = {i: x.astype(dtype) for i, x in arrays.items() if is_float(x)}

    def run(weights, floats):
        twin = layer.clone()
        for name, parameter in twin.named_parameters():
            parameter.value = weights[name]

        def total(arrays):
            args, kwargs = structure.unflatten(arrays.get(i, x) for i, x in enumerate(leaves))
            results = [y for y in jax.tree.leaves(twin(*args, **kwargs)) if is_float(y)]
            wide = [jnp.where(jnp.isfinite(y), y, 0).astype(np.float32) for y in results]
            return sum(((y + y * y / 8).sum() for y in wide), jnp.zeros(()))

        return (jax.vmap(total) if copies else total)(arrays | floats).sum()

    weights = {name: parameter.value for name, parameter in layer.named_parameters()}
    both = jax.jit(jax.value_and_grad(run, (0, 1)))(weights, floats)
    return jax.tree.map(lambda x: np.asarray(x, np.float32), both)


def assert_near(got, want, tolerance, least=0.0):
    largest = max((np.abs(each).max(initial=least) for each in want.values()), default=0)
    for key, wanted in want.items():
        allowed = tolerance * (np.abs(wanted).max(initial=least) + largest / 10)
        np.testing.assert_allclose(got[key], wanted, rtol=0, atol=allowed, err_msg=str(key))


@pytest.mark.sweep
@pytest.mark.parametrize("name", registered())
def test_every_layer_on_many_examples(name, seeded):
    case = telling_case(name)
    print(case)
    layer = case.build(nn).eval()
    _, (of_weights, of_inputs) = gradients(layer, case.arguments(), jnp.bfloat16, N)
    _, wanted = gradients(layer, case.arguments(), jnp.float32)
    assert_near({key: total / N for key, total in of_weights.items()}, wanted[0], 0.1, 0.1)
    assert_near({key: each[-1] for key, each in of_inputs.items()}, wanted[1], 0.1, 0.1)


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)


class Function(nn.Identity):
    def __init__(self, function):
        self.function = function

    def forward(self, *args):
        return self.function(*args)


ROWS, LINE, IMAGE, ONE = values(N, 4), values(1, 4, N), values(1, 4, 128, 128), values(1, 2, 1, 1)
PAIR, IDS = (values(2, N), values(2, N, seed=1)), np.zeros(N, np.int32)
LONG = {
    "Linear": (lambda: nn.Linear(4, 4), ROWS),
    "Bilinear": (lambda: nn.Bilinear(4, 4, 2), ROWS, ROWS),
    "Conv1d": (lambda: nn.Conv1d(4, 4, 3, groups=4), LINE),
    "Conv2d": (lambda: nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), IMAGE),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(4, 4, 3, 2), IMAGE),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(4), IMAGE),
    "InstanceNorm1d": (lambda: nn.InstanceNorm1d(4, affine=True), LINE),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), IMAGE),
    "LayerNorm": (lambda: nn.LayerNorm(4), ROWS),
    "RMSNorm": (lambda: nn.RMSNorm(N), LINE),
    "PReLU": (lambda: nn.PReLU(4), -IMAGE),
    "Softmax": (lambda: Function(lambda x: N * F.softmax(x, -1) ** 2), LINE),
    "LogSoftmax": (lambda: nn.LogSoftmax(-1), 4 * LINE),
    "Embedding": (lambda: nn.Embedding(2, 4), IDS),
    "EmbeddingBag": (lambda: nn.EmbeddingBag(2, 4, mode="mean"), IDS[None]),
    "AvgPool2d": (lambda: nn.AvgPool2d(128), IMAGE),
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d(3), IMAGE),
    "AdaptiveMaxPool2d": (lambda: nn.AdaptiveMaxPool2d(128), ONE),
    "LPPool1d": (lambda: nn.LPPool1d(2, N), LINE),
    "nearest Upsample": (lambda: nn.Upsample(128), ONE),
    "bilinear Upsample": (lambda: nn.Upsample(128, mode="bilinear"), ONE),
    "ReplicationPad2d": (lambda: nn.ReplicationPad2d(64), ONE),
    "Unfold": (lambda: nn.Unfold(32), values(1, 1, 64, 64)),
    "Fold": (lambda: nn.Fold(64, 32), values(1, 1024, 1089)),
    "grid_sample": (lambda: Function(F.grid_sample), ONE, values(1, 128, 128, 2) / 4),
    "normalize": (lambda: Function(lambda x: F.normalize(x, dim=-1)), LINE**4),
    "CosineSimilarity": (nn.CosineSimilarity, *PAIR),
    "PairwiseDistance": (nn.PairwiseDistance, PAIR[0], values(2, 1)),
    "MSELoss": (nn.MSELoss, *PAIR),
    "CrossEntropyLoss": (nn.CrossEntropyLoss, ROWS, IDS),
    "BCEWithLogitsLoss": (nn.BCEWithLogitsLoss, PAIR[0], PAIR[1] / 2),
    "LSTM": (lambda: nn.LSTM(4, 4, batch_first=True), values(128, 128, 4)),
    "GRUCell": (lambda: nn.GRUCell(4, 4), ROWS),
    "attention to shared keys": (
        lambda: Function(F.scaled_dot_product_attention),
        *(values(N, 1, 4), values(1, 2, 4), values(1, 2, 4, seed=1) * 4, values(1, 1, 2)),
    ),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", LONG)
def test_a_sum_within_one_call(name, seeded):
    build, *args = LONG[name]
    layer = build()
    loss, got = gradients(layer, (args, {}), jnp.bfloat16)
    wanted_loss, wanted = gradients(layer, (args, {}), jnp.float32)
    np.testing.assert_allclose(loss, wanted_loss, rtol=0.03)
    assert_near(got[0], wanted[0], 0.05)
    if not wanted[0]:  # a norm's input gradient is a small difference of large terms
        assert_near(got[1], wanted[1], 0.05)
