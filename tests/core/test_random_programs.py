"""Small random programs give the same values and gradients eagerly, in a holder and in a Trainer.

Set PROGRAMS to run more of them, and FIRST_PROGRAM to run others.
"""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

FIRST = int(os.environ.get("FIRST_PROGRAM", "0"))
COUNT = int(os.environ.get("PROGRAMS", "3"))
# XLA's library takes only large enough arrays. One shape lets eager calls share their programs.
BATCH, SIZE = 4, 64
SHAPE = (BATCH, SIZE, SIZE)
SQUARE = np.random.default_rng(0).normal(size=(SIZE, SIZE)).astype("float32") / 8


def on_images(layer, channels):
    return nn.Sequential(nn.Unflatten(1, (channels, -1)), layer, nn.Flatten(1, 2))


# Every step keeps the shape and the scale. None has a kink that rounding could move an input over.
LAYERS = {
    "linear": lambda: nn.Linear(SIZE, SIZE),
    "conv 1": lambda: nn.Conv1d(SIZE, SIZE, 1),
    "conv 3": lambda: nn.Conv1d(SIZE, SIZE, 3, padding=1),
    "depthwise": lambda: nn.Conv1d(SIZE, SIZE, 3, padding=1, groups=SIZE),
    "conv 3x3": lambda: on_images(nn.Conv2d(8, 8, 3, padding=1), 8),
    "transposed": lambda: nn.ConvTranspose1d(SIZE, SIZE, 3, padding=1),
    "layer norm": lambda: nn.LayerNorm(SIZE, eps=0.1),
    "rms norm": lambda: nn.RMSNorm(SIZE, eps=0.1),
    "batch norm": lambda: nn.BatchNorm1d(SIZE, eps=0.1),
    "group norm": lambda: nn.GroupNorm(4, SIZE, eps=0.1),
    "average": lambda: nn.AvgPool1d(3, 1, 1),
    "gelu": nn.GELU,
}
OPERANDS = {
    "itself": lambda x: x / SIZE,
    "turned": lambda x: x.swapaxes(1, 2) / SIZE,
    "constant": lambda x: jnp.full((SIZE, SIZE), 1 / SIZE),
    "numpy constant": lambda x: np.full((SIZE, SIZE), 1 / SIZE, "float32"),
    "matrix": lambda x: SQUARE,
    "identity": lambda x: jnp.eye(SIZE),
    "triangle": lambda x: jnp.tri(SIZE) / SIZE,
    "its mean": lambda x: jnp.full((SIZE, SIZE), jnp.cos(x.mean()) / SIZE),
    "each mean": lambda x: jnp.broadcast_to(jnp.cos(x.mean((1, 2), keepdims=True)) / SIZE, SHAPE),
    "a row": lambda x: jnp.broadcast_to(x[0, :1] / SIZE, (SIZE, SIZE)),
    "a column": lambda x: jnp.broadcast_to(x[:, :, :1] / SIZE, SHAPE),
}
BINARY = {
    "times": lambda x, y: x @ y,
    "left times": lambda x, y: y @ x,
    "times transpose": lambda x, y: jnp.einsum("...ij,...kj->...ik", x, y),
    "plus": lambda x, y: x + y,
    "scaled": lambda x, y: x * (1 + y),
    "attends to": lambda x, y: F.scaled_dot_product_attention(x, *[jnp.broadcast_to(y, SHAPE)] * 2),
    "convolved": lambda x, y: F.conv1d(x, jnp.broadcast_to(y, SHAPE)[0, :, :, None]),
}
UNARY = {
    "tanh": jnp.tanh,
    "softmax": lambda x: 8 * jax.nn.softmax(x),
    "log softmax": lambda x: jax.nn.log_softmax(x, 1) / 4,
    "centred": lambda x: x - x.mean(-1, keepdims=True) / 2,
    "summed": lambda x: jnp.broadcast_to(x.sum(1, keepdims=True) / SIZE, SHAPE),
    "cumulative": lambda x: jnp.cumsum(x, -1) / SIZE,
    "turned": lambda x: x.swapaxes(1, 2),
    "rolled": lambda x: jnp.roll(x, 3, 1)[..., ::-1],
    "masked": lambda x: jnp.where(jnp.tri(SIZE, dtype=bool), x, 0.5),
    "padded": lambda x: jnp.pad(x, ((0, 0), (1, 0), (0, 2)))[:, :-1, 2:],
    "gathered": lambda x: x[:, np.arange(SIZE) // 2],
    "many axes": lambda x: (
        x + jnp.square(x.reshape(4, 1, 8, 8, 2, 4, 8)).mean(4).reshape(4, 64, 32).repeat(2, -1) / 8
    ),
    "causal": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "scanned": lambda x: jax.lax.scan(
        lambda h, row: (jnp.tanh(row + h @ SQUARE),) * 2, jnp.ones_like(x[0]), x
    )[1],
}
ENDINGS = {
    "none": lambda x: x,
    "mean": lambda x: x.mean(-1),
    "sum": lambda x: x.sum((0, 1)),
    "squares": lambda x: jnp.square(x).mean(1),
    "logsumexp": lambda x: jax.nn.logsumexp(x, -1),
}


class Program(mk.Module):
    def __init__(self, seed):
        choose = random.Random(seed).choice
        kinds = [choose([LAYERS, UNARY, BINARY, BINARY]) for _ in range(choose([2, 3, 4]))]
        self.steps = tuple(
            (choose(list(kind)), choose(list(OPERANDS)) if kind is BINARY else None)
            for kind in kinds
        )
        self.ending, self.gain = choose(list(ENDINGS)), mk.Parameter(np.ones(SHAPE, "float32"))
        self.layers = nn.ModuleDict({n: LAYERS[n]() for n, _ in self.steps if n in LAYERS})

    def forward(self, x):
        x = x * self.gain.value
        for name, operand in self.steps:
            if operand is not None:
                x = BINARY[name](x, OPERANDS[operand](x))
            else:
                x = self.layers[name](x) if name in LAYERS else UNARY[name](x)
        return ENDINGS[self.ending](x)


def loss(model, x):
    y = model(x)
    return (y * np.cos(np.arange(y.size, dtype="float32")).reshape(y.shape) + y).sum()


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_program_computes_the_same_every_way(seed):
    mk.seed(seed)
    model, x = Program(seed), np.random.default_rng(seed).normal(size=SHAPE).astype("float32")
    print(model.steps, model.ending)
    # Each operation is then a program of its own, in which XLA has nothing to fuse.
    with jax.disable_jit(), mk.kernels.forcing("reference"):
        want = np.asarray(model(x))
        slopes = {
            name: np.asarray(p.value) for name, p in mk.grad(loss)(model, x).named_parameters()
        }
    for got in (model(x), mk.ModuleHolder(model)(x)):
        np.testing.assert_allclose(got, want, rtol=0, atol=3e-4 * np.abs(want).max(initial=1))

    before = {name: np.array(p.value) for name, p in model.named_parameters()}
    mk.Trainer(model, optax.sgd(1.0), loss).step(x)
    largest = max(np.abs(slope).max(initial=1) for slope in slopes.values())
    for name, parameter in model.named_parameters():
        allowed = 1e-3 * np.abs(slopes[name]).max() + 1e-4 * largest
        np.testing.assert_allclose(
            before[name] - parameter.value, slopes[name], 0, allowed, err_msg=name
        )
