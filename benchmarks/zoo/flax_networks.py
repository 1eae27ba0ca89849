"""The models in Flax NNX. Images are channels-last."""

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from benchmarks.zoo.cases import RESNET50_BLOCKS, RESNET_BLOCKS, mobilenet_blocks
from benchmarks.zoo.jax_calls import takes_cudnn

_halve = partial(nnx.max_pool, window_shape=(2, 2), strides=(2, 2))


class Linear(nnx.Linear):
    """On a CPU, XLA has a fast bfloat16 product only for a result in float32."""

    def __init__(self, in_features: int, out_features: int, rngs: nnx.Rngs) -> None:
        wide = jnp.float32 if jax.default_backend() == "cpu" else None
        super().__init__(in_features, out_features, preferred_element_type=wide, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return super().__call__(x).astype(x.dtype)


class Embed(nnx.Embed):
    """Gives the dtype that its table has now, and not the one that it was built with."""

    def __call__(self, ids: Array) -> Array:
        return jnp.take(self.embedding[...], ids, axis=0)


def mlp(rngs: nnx.Rngs, widths: tuple[int, ...], classes: int) -> nnx.Module:
    layers = []
    for d_in, d_out in pairwise(widths):
        layers += [Linear(d_in, d_out, rngs=rngs), nnx.relu]
    return nnx.Sequential(*layers, Linear(widths[-1], classes, rngs=rngs))


class FlatLinear(Linear):
    """A linear layer on all of an image's values."""

    def __init__(self, side: int, channels: int, out_features: int, rngs: nnx.Rngs) -> None:
        super().__init__(side * side * channels, out_features, rngs=rngs)
        self.channels = channels

    def __call__(self, x: Array) -> Array:
        return super().__call__(x.reshape(len(x), -1))


def cnn(rngs: nnx.Rngs, widths: tuple[int, ...], side: int, classes: int) -> nnx.Module:
    layers = []
    for c_in, c_out in pairwise((3, *widths)):
        layers += [nnx.Conv(c_in, c_out, (3, 3), rngs=rngs), nnx.relu, _halve]
    hidden = FlatLinear(side >> len(widths), widths[-1], 128, rngs)
    return nnx.Sequential(*layers, hidden, nnx.relu, Linear(128, classes, rngs=rngs))


class BatchNorm(nnx.BatchNorm):
    """Gives its input's dtype, which the float32 statistics would otherwise widen."""

    def __call__(self, x: Array) -> Array:
        return super().__call__(x).astype(x.dtype)


def _conv_norm(
    rngs: nnx.Rngs, c_in: int, c_out: int, size: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    options = {"padding": size // 2, "feature_group_count": groups, "use_bias": False}
    conv = nnx.Conv(c_in, c_out, (size, size), stride, **options, rngs=rngs)
    return [conv, BatchNorm(c_out, momentum=0.9, rngs=rngs)]


def _pooled_head(rngs: nnx.Rngs, channels: int, classes: int) -> list[Any]:
    return [partial(jnp.mean, axis=(1, 2)), Linear(channels, classes, rngs=rngs)]


class Residual(nnx.Module):
    def __init__(self, body: list[Any], skip: list[Any]) -> None:
        self.body, self.skip = nnx.Sequential(*body), nnx.Sequential(*skip)

    def __call__(self, x: Array) -> Array:
        return self.body(x) + self.skip(x)


def _stem(rngs: nnx.Rngs) -> list[Any]:
    pool = partial(nnx.max_pool, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
    return [*_conv_norm(rngs, 3, 64, 7, 2), nnx.relu, pool]


def resnet(rngs: nnx.Rngs, classes: int) -> nnx.Module:
    layers = _stem(rngs)
    for c_in, c_out, stride in RESNET_BLOCKS:
        first, second = _conv_norm(rngs, c_in, c_out, 3, stride), _conv_norm(rngs, c_out, c_out, 3)
        skip = _conv_norm(rngs, c_in, c_out, 1, stride) if stride > 1 else []
        layers += [Residual([*first, nnx.relu, *second], skip), nnx.relu]
    return nnx.Sequential(*layers, *_pooled_head(rngs, 512, classes))


def resnet50(rngs: nnx.Rngs, classes: int) -> nnx.Module:
    layers = _stem(rngs)
    for c_in, inner, stride in RESNET50_BLOCKS:
        body = [*_conv_norm(rngs, c_in, inner, 1), nnx.relu]
        body += [*_conv_norm(rngs, inner, inner, 3, stride), nnx.relu]
        body += _conv_norm(rngs, inner, 4 * inner, 1)
        skip = _conv_norm(rngs, c_in, 4 * inner, 1, stride) if c_in != 4 * inner else []
        layers += [Residual(body, skip), nnx.relu]
    return nnx.Sequential(*layers, *_pooled_head(rngs, 2048, classes))


def mobilenet(rngs: nnx.Rngs, multiplier: float, classes: int) -> nnx.Module:
    def unit(*sizes: int) -> list[Any]:
        return [*_conv_norm(rngs, *sizes), jax.nn.relu6]

    blocks = mobilenet_blocks(multiplier)
    layers = unit(3, blocks[0][0], 3, 2)
    for c_in, hidden, c_out, stride in blocks:
        body = unit(c_in, hidden, 1) if hidden > c_in else []
        body += [*unit(hidden, hidden, 3, stride, hidden), *_conv_norm(rngs, hidden, c_out, 1)]
        layers += [Residual(body, [])] if stride == 1 and c_in == c_out else body
    return nnx.Sequential(*layers, *unit(c_out, 1280, 1), *_pooled_head(rngs, 1280, classes))


class UNet(nnx.Module):
    def __init__(self, rngs: nnx.Rngs, widths: tuple[int, ...], classes: int) -> None:
        def double(c_in: int, c_out: int) -> nnx.Module:
            first, second = _conv_norm(rngs, c_in, c_out, 3), _conv_norm(rngs, c_out, c_out, 3)
            return nnx.Sequential(*first, nnx.relu, *second, nnx.relu)

        rising = list(pairwise(reversed(widths)))
        self.down = nnx.List(double(*pair) for pair in pairwise((3, *widths)))
        self.grow = nnx.List(nnx.ConvTranspose(*pair, (2, 2), 2, rngs=rngs) for pair in rising)
        self.up = nnx.List(double(2 * c_out, c_out) for _, c_out in rising)
        self.head = nnx.Conv(widths[0], classes, (1, 1), rngs=rngs)

    def __call__(self, x: Array) -> Array:
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = _halve(skips[-1])
        x = self.down[-1](x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(jnp.concatenate([skips.pop(), grow(x)], -1))
        return self.head(x)


def _norm(rngs: nnx.Rngs, width: int) -> nnx.Module:
    return nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)


def _small_normal(rngs: nnx.Rngs, *shape: int) -> nnx.Param:
    return nnx.Param(0.02 * rngs.normal(shape))


class Block(nnx.Module):
    def __init__(self, rngs: nnx.Rngs, width: int, heads: int, dropout: float, causal: bool):
        linear = partial(Linear, rngs=rngs)
        self.qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.widen, self.narrow = linear(width, 4 * width), linear(4 * width, width)
        self.norm1, self.norm2 = _norm(rngs, width), _norm(rngs, width)
        self.drop, self.heads, self.causal = nnx.Dropout(dropout, rngs=rngs), heads, causal

    def __call__(self, x: Array) -> Array:
        parts = jnp.split(self.qkv(self.norm1(x)), 3, -1)
        rate = 0.0 if self.drop.deterministic else self.drop.rate
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1) for part in parts)
        if takes_cudnn(q) and not rate:
            mixed = jax.nn.dot_product_attention(
                q, k, v, is_causal=self.causal, implementation="cudnn"
            )
        else:
            dropout = {"dropout_rate": rate, "dropout_rng": self.drop.rngs() if rate else None}
            mixed = nnx.dot_product_attention(
                q, k, v, **dropout, broadcast_dropout=False, is_causal=self.causal
            )
        x = x + self.drop(self.out(mixed.reshape(x.shape)))
        return x + self.drop(self.narrow(nnx.gelu(self.widen(self.norm2(x)), approximate=False)))


class GPT(nnx.Module):
    def __init__(
        self,
        rngs: nnx.Rngs,
        vocabulary: int,
        context: int,
        width: int,
        heads: int,
        depth: int,
        dropout: float,
    ) -> None:
        self.positions = _small_normal(rngs, context, width)
        self.tokens = Embed(vocabulary, width, rngs=rngs)
        self.body = nnx.Sequential(
            nnx.Dropout(dropout, rngs=rngs),
            *(Block(rngs, width, heads, dropout, causal=True) for _ in range(depth)),
            _norm(rngs, width),
            Linear(width, vocabulary, rngs=rngs),
        )

    def __call__(self, ids: Array) -> Array:
        return self.body(self.tokens(ids) + self.positions[...])


class ViT(nnx.Module):
    def __init__(
        self,
        rngs: nnx.Rngs,
        side: int,
        patch: int,
        width: int,
        heads: int,
        depth: int,
        classes: int,
    ) -> None:
        self.token = _small_normal(rngs, 1, width)
        self.positions = _small_normal(rngs, (side // patch) ** 2 + 1, width)
        self.patches = nnx.Conv(3, width, (patch, patch), patch, padding="VALID", rngs=rngs)
        self.blocks = nnx.Sequential(
            *(Block(rngs, width, heads, 0.0, causal=False) for _ in range(depth))
        )
        self.norm, self.head = _norm(rngs, width), Linear(width, classes, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        token = jnp.broadcast_to(self.token[...], (len(x), *self.token.shape))
        patches = self.patches(x).reshape(len(x), -1, token.shape[-1])
        x = jnp.concatenate([token, patches], 1) + self.positions[...]
        return self.head(self.norm(self.blocks(x)[:, 0]))


class LanguageModel(nnx.Module):
    def __init__(self, rngs: nnx.Rngs, vocabulary: int, width: int, depth: int, dropout: float):
        self.tokens = Embed(vocabulary, width, rngs=rngs)
        self.cells = nnx.List(nnx.OptimizedLSTMCell(width, width, rngs=rngs) for _ in range(depth))
        self.drop = nnx.Dropout(dropout, rngs=rngs)
        self.head = Linear(width, vocabulary, rngs=rngs)

    def __call__(self, ids: Array) -> Array:
        x = self.tokens(ids.T)
        for cell in self.cells:
            # A plain scan keeps the weights out of the carry, where nnx.RNN puts them.
            _, x = jax.lax.scan(cell, (jnp.zeros_like(x[0]),) * 2, self.drop(x))
        return self.head(self.drop(x).swapaxes(0, 1))


unet, gpt, vit, lstm = UNet, GPT, ViT, LanguageModel
