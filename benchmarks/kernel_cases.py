"""Single operations, each on modkit's or PyTorch's functions and in stock JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

import modkit as mk
from modkit.nn import functional

Function = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    call: Function
    """Takes either library's ``nn.functional``, and then the operands."""
    stock: Function
    """The same in plain JAX, channels-last."""
    shapes: tuple[tuple[int, ...], ...]
    channel_axis: int = 1
    """Of the first operand and of the result, in ``call``. In memory it is the last."""
    repeats: int = 0
    """If positive, it is applied this often, by JAX in a scan."""
    random: bool = False
    """If so, the libraries' results differ."""


def _named(name: str, **options: Any) -> Function:
    return lambda library, *operands: getattr(library, name)(*operands, **options)


def _axes(rank: int) -> tuple[str, str, str]:
    spatial = "DHW"[-rank:]
    return f"N{spatial}C", f"OI{spatial}", f"N{spatial}C"


def conv(
    x: tuple[int, ...], outputs: int, size: int, stride: int = 1, groups: int = 1, repeats: int = 0
) -> Case:
    rank = len(x) - 2
    stock = partial(
        lax.conv_general_dilated,
        window_strides=(stride,) * rank,
        padding=[(size // 2, size // 2)] * rank,
        dimension_numbers=_axes(rank),
        feature_group_count=groups,
    )
    options = {"stride": stride, "padding": size // 2, "groups": groups}
    weight = (outputs, x[1] // groups, *[size] * rank)
    return Case(_named(f"conv{rank}d", **options), stock, (x, weight), repeats=repeats)


def upsampling_conv(x: tuple[int, ...], outputs: int) -> Case:
    rank = len(x) - 2
    stock = partial(
        lax.conv_transpose,
        strides=(2,) * rank,
        padding="SAME",
        dimension_numbers=_axes(rank),
        transpose_kernel=True,
    )
    weight = (x[1], outputs, *[4] * rank)
    return Case(_named(f"conv_transpose{rank}d", stride=2, padding=1), stock, (x, weight))


def pool(kind: str, x: tuple[int, ...], size: int, padding: int = 0) -> Case:
    def stock(x: jax.Array) -> Any:
        windows = (1, size, size, 1), (1, 2, 2, 1), [(0, 0), *[(padding, padding)] * 2, (0, 0)]
        if kind == "max":
            return lax.reduce_window(x, -np.inf, lax.max, *windows)
        return lax.reduce_window(x, 0.0, lax.add, *windows) / size**2

    return Case(_named(f"{kind}_pool2d", kernel_size=size, stride=2, padding=padding), stock, (x,))


def _normalised(x: jax.Array, weight: jax.Array, bias: jax.Array, axes: tuple[int, ...]) -> Any:
    return jax.nn.standardize(x, axes, epsilon=1e-5) * weight + bias


def batch_norm(x: tuple[int, ...]) -> Case:
    def call(library: Any, x: Any, weight: Any, bias: Any) -> Any:
        return library.batch_norm(x, None, None, weight, bias, training=True)

    return Case(call, partial(_normalised, axes=(0, 1, 2)), (x, x[1:2], x[1:2]))


def group_norm(x: tuple[int, ...], groups: int) -> Case:
    def call(library: Any, x: Any, weight: Any, bias: Any) -> Any:
        return library.group_norm(x, groups, weight, bias)

    def stock(x: jax.Array, *affine: jax.Array) -> Any:
        grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
        weight, bias = (each.reshape(groups, -1) for each in affine)
        return _normalised(grouped, weight, bias, (1, 3)).reshape(x.shape)

    return Case(call, stock, (x, x[1:2], x[1:2]))


def layer_norm(x: tuple[int, int]) -> Case:
    def call(library: Any, x: Any, weight: Any, bias: Any) -> Any:
        return library.layer_norm(x, x.shape[-1:], weight, bias)

    return Case(call, partial(_normalised, axes=(1,)), (x, x[1:], x[1:]))


def causal_attention(x: tuple[int, ...]) -> Case:
    def stock(*qkv: jax.Array) -> Any:
        time_first = (each.swapaxes(1, 2) for each in qkv)
        return jax.nn.dot_product_attention(*time_first, is_causal=True).swapaxes(1, 2)

    call = _named("scaled_dot_product_attention", is_causal=True)
    return Case(call, stock, (x, x, x), channel_axis=-1)


def lstm(steps: int, batch: int, width: int) -> Case:
    # The operands are standard normal, and weights of that size would make the recurrence chaotic.
    def scaled(weights: tuple[Any, ...]) -> list[Any]:
        return [0.5 * width**-0.5 * each for each in weights]

    def call(library: Any, x: Any, *weights: Any) -> Any:
        if library is functional:
            cell = functional.CellWeights(*scaled(weights))
            return functional.lstm(x, None, [cell], batch_first=False)[0]
        zeros = (x.new_zeros(1, batch, width),) * 2
        return library.torch.lstm(x, zeros, scaled(weights), True, 1, 0.0, False, False, False)[0]

    def stock(x: jax.Array, *weights: jax.Array) -> Any:
        w_ih, w_hh, b_ih, b_hh = scaled(weights)

        def advance(state: Any, x: jax.Array) -> Any:
            h, c = state
            i, f, g, o = jnp.split(x @ w_ih.T + h @ w_hh.T + b_ih + b_hh, 4, -1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(advance, (jnp.zeros_like(x[0]),) * 2, x)[1]

    matrix, bias = (4 * width, width), (4 * width,)
    return Case(call, stock, ((steps, batch, width), matrix, matrix, bias, bias), channel_axis=-1)


def cross_entropy(x: tuple[int, int]) -> Case:
    labels = np.random.default_rng(0).integers(x[1], size=x[0])

    def call(library: Any, x: Any) -> Any:
        targets = labels if library is functional else library.torch.from_numpy(labels)
        return library.cross_entropy(x, targets)

    def stock(x: jax.Array) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()

    return Case(call, stock, (x,), channel_axis=-1)


def dropout(x: tuple[int, int], rate: float) -> Case:
    def stock(x: jax.Array) -> Any:
        return jnp.where(jax.random.bernoulli(mk.next_key(), 1 - rate, x.shape), x / (1 - rate), 0)

    return Case(_named("dropout", p=rate), stock, (x,), random=True)


MAPS = (16, 64, 32, 32)
CASES = {
    "3x3 on an image": conv((32, 3, 32, 32), 32, 3),
    "3x3, 32 channels": conv((32, 32, 16, 16), 32, 3),
    "3x3, 128 channels": conv((32, 128, 16, 16), 128, 3),
    "3x3, 128 channels, batch 1": conv((1, 128, 28, 28), 128, 3),
    "3x3, 512 channels, batch 1": conv((1, 512, 7, 7), 512, 3),
    "3x3 on 2x2 images": conv((64, 256, 2, 2), 256, 3),
    "3x3, stride 2": conv(MAPS, 64, 3, stride=2),
    "3x3, twice in a scan": conv((8, 32, 16, 16), 32, 3, repeats=2),
    "1x1": conv(MAPS, 128, 1),
    "grouped, 4 of 16 channels": conv((16, 64, 16, 16), 64, 3, groups=4),
    "grouped, 32 of 4 channels": conv((4, 128, 16, 16), 128, 3, groups=32),
    "depthwise 3x3": conv(MAPS, 64, 3, groups=64),
    "depthwise 3x3, stride 2": conv(MAPS, 64, 3, stride=2, groups=64),
    "depthwise 5x5, stride 2": conv(MAPS, 64, 5, stride=2, groups=64),
    "depthwise 7x7": conv((8, 96, 14, 14), 96, 7, groups=96),
    "depthwise 1-D, 15 wide": conv((8, 128, 512), 128, 15, groups=128),
    "transposed 4x4, stride 2": upsampling_conv((16, 64, 16, 16), 64),
    "3x3x3": conv((2, 16, 16, 16, 16), 32, 3),
    "3x3x3, stride 2": conv((2, 16, 16, 16, 16), 32, 3, stride=2),
    "max pool 2x2": pool("max", MAPS, 2),
    "max pool 3x3, stride 2": pool("max", MAPS, 3, padding=1),
    "average pool 2x2": pool("avg", MAPS, 2),
    "batch norm, in training": batch_norm(MAPS),
    "group norm": group_norm(MAPS, 8),
    "layer norm": layer_norm((2048, 256)),
    "exact GELU": Case(_named("gelu"), partial(jax.nn.gelu, approximate=False), ((2048, 512),)),
    "dropout": dropout((2048, 512), 0.1),
    "causal attention, 256 tokens": causal_attention((8, 4, 256, 64)),
    "causal attention, 2,048 tokens": causal_attention((1, 4, 2048, 64)),
    "LSTM": lstm(64, 32, 256),
    "cross-entropy": cross_entropy((1024, 4096)),
}
