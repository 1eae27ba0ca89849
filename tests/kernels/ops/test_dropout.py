"""Statistical tests of dropout's masks. Each statistic is standard normal for independent draws."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.kernels.ops.dropout import kept, positions
from tests.kernels.oracles import FLOAT32

pytestmark = pytest.mark.usefixtures("seeded")

SIZE = 1 << 17
LIMIT = 6
"""Exceeded once in 500 million."""


def standardised(masks, rate):
    return (np.asarray(masks, np.float32) - (1 - rate)) / np.sqrt(rate * (1 - rate))


def walsh_spectrum(z):
    """The correlation with the parity of every subset of the position's bits."""
    for _ in range(z.size.bit_length() - 1):
        z = np.concatenate([z[::2] + z[1::2], z[::2] - z[1::2]])
    return z / np.sqrt(z.size)


def shifted(a, b):
    """The correlation at every circular shift."""
    return np.fft.irfft(np.fft.rfft(a) * np.fft.rfft(b).conj()) / np.sqrt(a.size)


def permuted(a, b):
    """The correlation under every exclusive or of the position."""
    return walsh_spectrum(walsh_spectrum(a) * walsh_spectrum(b))


def flaws(masks, rate):
    """The names of the tests that these masks fail, as independent draws of one size."""
    z = standardised(masks, rate).reshape(len(masks), -1)
    pairs, index = list(itertools.combinations(z, 2)), np.arange(z.shape[1])
    statistics = {
        "rate": [z.sum() / np.sqrt(z.size), *z.sum(1) / np.sqrt(z.shape[1])],
        "position": [walsh_spectrum(each) for each in z],
        "neighbours": [shifted(each, each)[1 : each.size // 2] for each in z],
        "fours": [
            (z * z[:, index ^ i] * z[:, index ^ j] * z[:, index ^ i ^ j]).sum()
            / np.sqrt(4 * z.size)
            for i, j in [(1, 2), (1, 1 << 8), (1 << 4, 1 << 12), (1 << 13, 1 << 14)]
        ],
        "shifted copies": [shifted(*pair) for pair in pairs],
        "permuted copies": [permuted(*pair) for pair in pairs],
    }
    return {name for name, values in statistics.items() if np.abs(values).max() > LIMIT}


def masks_of(function, rate, keys=((0, 0), (1, 0), (0, 1), (1 << 31, 0))):
    """Keys that differ in one bit are harder on a hash than those that a stream gives."""
    index = np.arange(SIZE, dtype=np.uint32)
    return [function(np.array(words, np.uint32), index, rate) for words in keys]


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_masks_look_independent(rate):
    keys = np.random.default_rng(0).integers(1 << 32, size=(2, 2))
    near = [keys[0] ^ flip for flip in ([0, 0], [0, 1], [0, 1 << 20], [1 << 20, 0])]
    assert flaws(masks_of(kept, rate, [*near, keys[1], (0, 0)]), rate) == set()


def strong(bits):
    for factor in (0x85EBCA6B, 0xC2B2AE35, 0x9E3779B1):
        bits = (bits ^ (bits >> 15)) * np.uint32(factor)
    return bits


@pytest.mark.parametrize(
    ("flaw", "weak"),
    [
        ("rate", lambda words, i: strong(strong(i ^ words[0]) + words[1]) | np.uint32(1 << 31)),
        ("position", lambda words, i: (i ^ words[0]) * np.uint32(0x9E3779B1) + words[1]),
        ("neighbours", lambda words, i: ((i ^ (i >> 16)) + words[0]) * np.uint32(0x85EBCA6B)),
        ("shifted copies", lambda words, i: strong(i + words[0] + 3 * words[1])),
        ("permuted copies", lambda words, i: strong(i ^ words[0] ^ 5 * words[1])),
    ],
)
def test_a_weak_hash_fails_these_tests(flaw, weak):
    masks = masks_of(lambda words, i, rate: weak(words, i) >= 1 << 31, 0.5, [(7, 1), (90, 200)])
    assert flaw in flaws(masks, 0.5)


@pytest.mark.parametrize("rate", [1e-4, 1 - 1e-4])
def test_an_extreme_rate_is_kept(rate):
    z = standardised(masks_of(kept, rate, [(i, i) for i in range(32)]), rate)
    assert abs(z.sum(dtype=float)) / np.sqrt(z.size) < LIMIT


def test_no_two_elements_share_a_position():
    np.testing.assert_array_equal(positions((2, 1, 3, 5)), np.arange(30).reshape(2, 1, 3, 5))


class Recording(mk.Module):
    """Keeps the mask of its forward pass. The gradient of ``weight`` is that of the backward."""

    def __init__(self):
        self.dropout, self.weight = nn.Dropout(0.25), mk.Parameter(np.ones((8, 64, 64), np.float32))
        self.mask = mk.Buffer(np.zeros((8, 64, 64), bool))

    def forward(self, total):
        dropped = self.dropout(self.weight)
        self.mask.value = dropped != 0
        return total + (dropped**2).sum()


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(Recording(), Recording()),
        lambda: nn.Sequential(nn.Remat(Recording()), nn.Remat(Recording())),
        lambda: nn.Repeat(Recording, 2),
    ],
    ids=["plain", "remat", "repeat"],
)
def test_layers_and_steps_draw_independently_and_the_backward_pass_follows(build):
    model, masks = build(), []
    trainer = mk.Trainer(model, optax.sgd(0.01), lambda m, x: m(x))
    for _ in range(2):
        before = [np.asarray(each.value) for each in model.parameters()]
        trainer.step(jnp.zeros(()))
        masks += [np.asarray(each.value) for each in model.buffers()]
        moved = [each.value != old for each, old in zip(model.parameters(), before, strict=True)]
        np.testing.assert_array_equal(moved, masks[-len(moved) :])
    assert flaws(np.reshape(masks, (4, -1)), 0.25) == set()


def test_an_export_for_any_batch_size_draws_the_same_mask():
    def run(x, key):
        return kernels.dispatch(kernels.Dropout(x.shape, FLOAT32, 0.5, x.shape), x, key)

    x, key = np.ones((3, 5, 2), np.float32), jax.random.key(0)
    any_size = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, t, 2"), FLOAT32)
    exported = jax.export.export(jax.jit(run))(any_size, key)
    np.testing.assert_array_equal(exported.call(x, key), run(x, key))
