"""The models in Equinox. Each is a Sequential for one example, under a vmap named "batch"."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from equinox import nn
from jax import Array

from benchmarks.zoo.cases import RESNET50_BLOCKS, RESNET_BLOCKS, mobilenet_blocks
from benchmarks.zoo.jax_calls import takes_cudnn

Keys = Iterator[Array]
_RELU = nn.Lambda(jax.nn.relu)


def mlp(keys: Keys, widths: tuple[int, ...], classes: int) -> nn.Sequential:
    layers = []
    for d_in, d_out in pairwise(widths):
        layers += [nn.Linear(d_in, d_out, key=next(keys)), _RELU]
    return nn.Sequential([*layers, nn.Linear(widths[-1], classes, key=next(keys))])


def cnn(keys: Keys, widths: tuple[int, ...], side: int, classes: int) -> nn.Sequential:
    layers = []
    for c_in, c_out in pairwise((3, *widths)):
        layers += [nn.Conv2d(c_in, c_out, 3, padding=1, key=next(keys)), _RELU, nn.MaxPool2d(2, 2)]
    features = widths[-1] * (side >> len(widths)) ** 2
    return nn.Sequential([*layers, nn.Lambda(jnp.ravel), mlp(keys, (features, 128), classes)])


class BatchNorm(nn.BatchNorm):
    """Keeps its statistics in float32, whatever the input's dtype."""

    def __call__(self, x: Array, state: nn.State, *, key: Array | None) -> tuple[Array, nn.State]:
        y, state = super().__call__(x.astype(jnp.float32), state)
        return y.astype(x.dtype), state


def _conv_norm(
    keys: Keys, c_in: int, c_out: int, size: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    options = {"padding": size // 2, "groups": groups, "use_bias": False}
    conv = nn.Conv2d(c_in, c_out, size, stride, **options, key=next(keys))
    return [conv, BatchNorm(c_out, "batch", momentum=0.9, mode="batch")]


def _pooled_head(keys: Keys, channels: int, classes: int) -> list[Any]:
    return [nn.Lambda(partial(jnp.mean, axis=(1, 2))), nn.Linear(channels, classes, key=next(keys))]


class Residual(nn.StatefulLayer):
    body: nn.Sequential
    skip: nn.Sequential

    def __init__(self, body: list[Any], skip: list[Any]) -> None:
        self.body, self.skip = nn.Sequential(body), nn.Sequential(skip)

    def __call__(self, x: Array, state: nn.State, *, key: Array | None) -> tuple[Array, nn.State]:
        y, state = self.body(x, state)
        x, state = self.skip(x, state)
        return y + x, state


def _stem(keys: Keys) -> list[Any]:
    return [*_conv_norm(keys, 3, 64, 7, 2), _RELU, nn.MaxPool2d(3, 2, padding=1)]


def resnet(keys: Keys, classes: int) -> nn.Sequential:
    layers = _stem(keys)
    for c_in, c_out, stride in RESNET_BLOCKS:
        first, second = _conv_norm(keys, c_in, c_out, 3, stride), _conv_norm(keys, c_out, c_out, 3)
        skip = _conv_norm(keys, c_in, c_out, 1, stride) if stride > 1 else []
        layers += [Residual([*first, _RELU, *second], skip), _RELU]
    return nn.Sequential([*layers, *_pooled_head(keys, 512, classes)])


def resnet50(keys: Keys, classes: int) -> nn.Sequential:
    layers = _stem(keys)
    for c_in, inner, stride in RESNET50_BLOCKS:
        body = [*_conv_norm(keys, c_in, inner, 1), _RELU]
        body += [*_conv_norm(keys, inner, inner, 3, stride), _RELU]
        body += _conv_norm(keys, inner, 4 * inner, 1)
        skip = _conv_norm(keys, c_in, 4 * inner, 1, stride) if c_in != 4 * inner else []
        layers += [Residual(body, skip), _RELU]
    return nn.Sequential([*layers, *_pooled_head(keys, 2048, classes)])


def mobilenet(keys: Keys, multiplier: float, classes: int) -> nn.Sequential:
    def unit(*sizes: int) -> list[Any]:
        return [*_conv_norm(keys, *sizes), nn.Lambda(jax.nn.relu6)]

    blocks = mobilenet_blocks(multiplier)
    layers = unit(3, blocks[0][0], 3, 2)
    for c_in, hidden, c_out, stride in blocks:
        body = unit(c_in, hidden, 1) if hidden > c_in else []
        body += [*unit(hidden, hidden, 3, stride, hidden), *_conv_norm(keys, hidden, c_out, 1)]
        layers += [Residual(body, [])] if stride == 1 and c_in == c_out else body
    return nn.Sequential([*layers, *unit(c_out, 1280, 1), *_pooled_head(keys, 1280, classes)])


class UNet(nn.StatefulLayer):
    down: list[nn.Sequential]
    grow: list[nn.ConvTranspose2d]
    up: list[nn.Sequential]

    def __init__(self, keys: Keys, widths: tuple[int, ...]) -> None:
        def double(c_in: int, c_out: int) -> nn.Sequential:
            first, second = _conv_norm(keys, c_in, c_out, 3), _conv_norm(keys, c_out, c_out, 3)
            return nn.Sequential([*first, _RELU, *second, _RELU])

        rising = list(pairwise(reversed(widths)))
        self.down = [double(*pair) for pair in pairwise((3, *widths))]
        self.grow = [nn.ConvTranspose2d(*pair, 2, 2, key=next(keys)) for pair in rising]
        self.up = [double(2 * c_out, c_out) for _, c_out in rising]

    def __call__(self, x: Array, state: nn.State, *, key: Array | None) -> tuple[Array, nn.State]:
        skips = []
        for down in self.down[:-1]:
            x, state = down(x, state)
            skips.append(x)
            x = nn.MaxPool2d(2, 2)(x)
        x, state = self.down[-1](x, state)
        for grow, up in zip(self.grow, self.up, strict=True):
            x, state = up(jnp.concatenate([skips.pop(), grow(x)]), state)
        return x, state


def unet(keys: Keys, widths: tuple[int, ...], classes: int) -> nn.Sequential:
    return nn.Sequential([UNet(keys, widths), nn.Conv2d(widths[0], classes, 1, key=next(keys))])


class EachToken(eqx.Module):
    layer: Callable[[Array], Array]

    def __call__(self, x: Array, *, key: Array | None) -> Array:
        return jax.vmap(self.layer)(x)


class Positions(eqx.Module):
    """Adds learnt positions, after putting a learnt token in front if there is one."""

    token: Array | None
    table: Array

    def __init__(self, keys: Keys, count: int, width: int, token: bool) -> None:
        self.token = 0.02 * jax.random.normal(next(keys), (1, width)) if token else None
        self.table = 0.02 * jax.random.normal(next(keys), (count + token, width))

    def __call__(self, x: Array, *, key: Array | None) -> Array:
        return (x if self.token is None else jnp.concatenate([self.token, x])) + self.table


class Embedded(eqx.Module):
    positions: Positions
    tokens: eqx.Module

    def __call__(self, x: Array, *, key: Array | None) -> Array:
        return self.positions(self.tokens(x, key=None), key=None)


class Block(eqx.Module):
    qkv: nn.Linear
    out: nn.Linear
    widen: nn.Linear
    narrow: nn.Linear
    norm1: nn.LayerNorm
    norm2: nn.LayerNorm
    drop: nn.Dropout
    heads: int
    causal: bool

    def __init__(self, keys: Keys, width: int, heads: int, dropout: float, causal: bool) -> None:
        self.qkv = nn.Linear(width, 3 * width, key=next(keys))
        self.out = nn.Linear(width, width, key=next(keys))
        self.widen = nn.Linear(width, 4 * width, key=next(keys))
        self.narrow = nn.Linear(4 * width, width, key=next(keys))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.drop, self.heads, self.causal = nn.Dropout(dropout), heads, causal

    def __call__(self, x: Array, *, key: Array | None) -> Array:
        keys = [None] * 3 if key is None else jax.random.split(key, 3)
        parts = jnp.split(jax.vmap(lambda x: self.qkv(self.norm1(x)))(x), 3, -1)
        mixed = self._attend(*(part.reshape(len(x), self.heads, -1) for part in parts), keys[0])
        x = x + self.drop(jax.vmap(self.out)(mixed.reshape(x.shape)), key=keys[1])
        return x + self.drop(jax.vmap(self._feed_forward)(x), key=keys[2])

    def _attend(self, q: Array, k: Array, v: Array, key: Array | None) -> Array:
        if takes_cudnn(q) and key is None:
            return jax.nn.dot_product_attention(
                q, k, v, is_causal=self.causal, implementation="cudnn"
            )
        q, k, v = (each.swapaxes(0, 1) for each in (q, k, v))
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        if self.causal:
            scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf)
        return (self.drop(jax.nn.softmax(scores), key=key) @ v).swapaxes(0, 1)

    def _feed_forward(self, x: Array) -> Array:
        return self.narrow(jax.nn.gelu(self.widen(self.norm2(x)), approximate=False))


def gpt(
    keys: Keys, vocabulary: int, context: int, width: int, heads: int, depth: int, dropout: float
) -> nn.Sequential:
    tokens = EachToken(nn.Embedding(vocabulary, width, key=next(keys)))
    return nn.Sequential(
        [
            Embedded(Positions(keys, context, width, token=False), tokens),
            nn.Dropout(dropout),
            *(Block(keys, width, heads, dropout, causal=True) for _ in range(depth)),
            EachToken(nn.LayerNorm(width)),
            EachToken(nn.Linear(width, vocabulary, key=next(keys))),
        ]
    )


def vit(
    keys: Keys, side: int, patch: int, width: int, heads: int, depth: int, classes: int
) -> nn.Sequential:
    conv = nn.Conv2d(3, width, patch, patch, key=next(keys))
    patches = nn.Sequential([conv, nn.Lambda(lambda x: x.reshape(width, -1).T)])
    return nn.Sequential(
        [
            Embedded(Positions(keys, (side // patch) ** 2, width, token=True), patches),
            *(Block(keys, width, heads, 0.0, causal=False) for _ in range(depth)),
            nn.Lambda(lambda x: x[0]),
            nn.LayerNorm(width),
            nn.Linear(width, classes, key=next(keys)),
        ]
    )


class Recurrent(eqx.Module):
    cell: nn.LSTMCell

    def __call__(self, x: Array, *, key: Array | None) -> Array:
        def advance(hidden: Any, x: Array) -> Any:
            hidden = self.cell(x, hidden)
            return hidden, hidden[0]

        return jax.lax.scan(advance, (jnp.zeros_like(x[0]),) * 2, x)[1]


def lstm(keys: Keys, vocabulary: int, width: int, depth: int, dropout: float) -> nn.Sequential:
    layers = [EachToken(nn.Embedding(vocabulary, width, key=next(keys))), nn.Dropout(dropout)]
    for _ in range(depth):
        layers += [Recurrent(nn.LSTMCell(width, width, key=next(keys))), nn.Dropout(dropout)]
    return nn.Sequential([*layers, EachToken(nn.Linear(width, vocabulary, key=next(keys)))])
