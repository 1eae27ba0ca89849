"""The models in modkit and in PyTorch, which spell them alike."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.zoo.cases import RESNET50_BLOCKS, RESNET_BLOCKS, Case, mobilenet_blocks


@dataclass(frozen=True)
class Library:
    """The few names that differ between the two."""

    nn: Any
    Module: Any
    parameter: Callable[[np.ndarray], Any]
    value: Callable[[Any], Any]
    concatenate: Callable[..., Any]
    split: Callable[..., Any]
    broadcast_to: Callable[..., Any]


def build(lib: Library, case: Case) -> Any:
    return globals()[case.family](lib, **case.sizes)


def loss(lib: Library, case: Case) -> Callable[[Any, Any, Any], Any]:
    def cross_entropy(model: Any, x: Any, y: Any) -> Any:
        logits = model(x)
        if case.takes_tokens:
            logits, y = logits.reshape(-1, logits.shape[-1]), y.reshape(-1)
        return lib.nn.functional.cross_entropy(logits, y)

    return cross_entropy


def mlp(lib: Library, widths: tuple[int, ...], classes: int) -> Any:
    nn, layers = lib.nn, []
    for d_in, d_out in pairwise(widths):
        layers += [nn.Linear(d_in, d_out), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes))


def cnn(lib: Library, widths: tuple[int, ...], side: int, classes: int) -> Any:
    nn, layers = lib.nn, []
    for c_in, c_out in pairwise((3, *widths)):
        layers += [nn.Conv2d(c_in, c_out, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    features = widths[-1] * (side >> len(widths)) ** 2
    head = nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, classes)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def _conv_norm(
    nn: Any, c_in: int, c_out: int, size: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    conv = nn.Conv2d(c_in, c_out, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(c_out)]


def _pooled_head(nn: Any, channels: int, classes: int) -> list[Any]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def _residual_network(
    lib: Library, blocks: list[tuple[list[Any], list[Any]]], channels: int, classes: int
) -> Any:
    """A ResNet's stem and head around blocks, each given as its body and its skip."""
    nn = lib.nn

    class Block(lib.Module):
        def __init__(self, body: list[Any], skip: list[Any]) -> None:
            super().__init__()
            self.body, self.skip = nn.Sequential(*body), nn.Sequential(*skip or [nn.Identity()])

        def forward(self, x: Any) -> Any:
            return nn.functional.relu(self.body(x) + self.skip(x), inplace=True)

    return nn.Sequential(
        *_conv_norm(nn, 3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, padding=1),
        *(Block(*layers) for layers in blocks),
        *_pooled_head(nn, channels, classes),
    )


def resnet(lib: Library, classes: int) -> Any:
    nn, blocks = lib.nn, []
    for c_in, c_out, stride in RESNET_BLOCKS:
        first, second = _conv_norm(nn, c_in, c_out, 3, stride), _conv_norm(nn, c_out, c_out, 3)
        skip = _conv_norm(nn, c_in, c_out, 1, stride) if stride > 1 else []
        blocks.append(([*first, nn.ReLU(inplace=True), *second], skip))
    return _residual_network(lib, blocks, 512, classes)


def resnet50(lib: Library, classes: int) -> Any:
    nn, blocks = lib.nn, []
    for c_in, inner, stride in RESNET50_BLOCKS:
        body = [*_conv_norm(nn, c_in, inner, 1), nn.ReLU(inplace=True)]
        body += [*_conv_norm(nn, inner, inner, 3, stride), nn.ReLU(inplace=True)]
        body += _conv_norm(nn, inner, 4 * inner, 1)
        blocks.append(
            (body, _conv_norm(nn, c_in, 4 * inner, 1, stride) if c_in != 4 * inner else [])
        )
    return _residual_network(lib, blocks, 2048, classes)


def mobilenet(lib: Library, multiplier: float, classes: int) -> Any:
    nn, blocks = lib.nn, mobilenet_blocks(multiplier)

    def unit(*sizes: int) -> list[Any]:
        return [*_conv_norm(nn, *sizes), nn.ReLU6(inplace=True)]

    class Block(lib.Module):
        def __init__(self, c_in: int, hidden: int, c_out: int, stride: int) -> None:
            super().__init__()
            self.residual = stride == 1 and c_in == c_out
            self.body = nn.Sequential(
                *(unit(c_in, hidden, 1) if hidden > c_in else []),
                *unit(hidden, hidden, 3, stride, hidden),
                *_conv_norm(nn, hidden, c_out, 1),
            )

        def forward(self, x: Any) -> Any:
            return x + self.body(x) if self.residual else self.body(x)

    return nn.Sequential(
        *unit(3, blocks[0][0], 3, 2),
        *(Block(*sizes) for sizes in blocks),
        *unit(blocks[-1][2], 1280, 1),
        *_pooled_head(nn, 1280, classes),
    )


def unet(lib: Library, widths: tuple[int, ...], classes: int) -> Any:
    nn, rising = lib.nn, list(pairwise(reversed(widths)))

    def double(c_in: int, c_out: int) -> Any:
        return nn.Sequential(
            *_conv_norm(nn, c_in, c_out, 3),
            nn.ReLU(inplace=True),
            *_conv_norm(nn, c_out, c_out, 3),
            nn.ReLU(inplace=True),
        )

    class UNet(lib.Module):
        def __init__(self) -> None:
            super().__init__()
            self.down = nn.ModuleList([double(*pair) for pair in pairwise((3, *widths))])
            self.grow = nn.ModuleList([nn.ConvTranspose2d(*pair, 2, 2) for pair in rising])
            self.up = nn.ModuleList([double(2 * c_out, c_out) for _, c_out in rising])
            self.head = nn.Conv2d(widths[0], classes, 1)

        def forward(self, x: Any) -> Any:
            skips = []
            for down in self.down[:-1]:
                skips.append(down(x))
                x = nn.functional.max_pool2d(skips[-1], 2)
            x = self.down[-1](x)
            for grow, up in zip(self.grow, self.up, strict=True):
                x = up(lib.concatenate([skips.pop(), grow(x)], 1))
            return self.head(x)

    return UNet()


def _small_normal(*shape: int) -> np.ndarray:
    return 0.02 * np.random.default_rng(0).standard_normal(shape, np.float32)


def gpt(
    lib: Library, vocabulary: int, context: int, width: int, heads: int, depth: int, dropout: float
) -> Any:
    nn = lib.nn

    class Block(lib.Module):
        def __init__(self) -> None:
            super().__init__()
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.drop = nn.Dropout(dropout)

        def forward(self, x: Any) -> Any:
            q, k, v = (
                part.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
                for part in lib.split(self.qkv(self.norm1(x)), 3, -1)
            )
            mixed = nn.functional.scaled_dot_product_attention(
                q, k, v, dropout_p=dropout if self.training else 0.0, is_causal=True
            )
            x = x + self.drop(self.out(mixed.swapaxes(1, 2).reshape(x.shape)))
            return x + self.drop(self.narrow(nn.functional.gelu(self.widen(self.norm2(x)))))

    class GPT(lib.Module):
        def __init__(self) -> None:
            super().__init__()
            self.positions = lib.parameter(_small_normal(context, width))
            self.tokens, self.drop = nn.Embedding(vocabulary, width), nn.Dropout(dropout)
            self.blocks = nn.Sequential(*(Block() for _ in range(depth)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

        def forward(self, ids: Any) -> Any:
            x = self.drop(self.tokens(ids) + lib.value(self.positions))
            return self.head(self.norm(self.blocks(x)))

    return GPT()


def vit(
    lib: Library, side: int, patch: int, width: int, heads: int, depth: int, classes: int
) -> Any:
    nn = lib.nn

    def block() -> Any:
        return nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )

    class ViT(lib.Module):
        def __init__(self) -> None:
            super().__init__()
            self.token = lib.parameter(_small_normal(1, width))
            self.positions = lib.parameter(_small_normal((side // patch) ** 2 + 1, width))
            self.patches = nn.Conv2d(3, width, patch, patch)
            self.blocks = nn.Sequential(*(block() for _ in range(depth)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

        def forward(self, x: Any) -> Any:
            patches = self.patches(x).reshape(len(x), width, -1).swapaxes(1, 2)
            token = lib.broadcast_to(lib.value(self.token), (len(x), 1, width))
            x = lib.concatenate([token, patches], 1) + lib.value(self.positions)
            return self.head(self.norm(self.blocks(x)[:, 0]))

    return ViT()


def lstm(lib: Library, vocabulary: int, width: int, depth: int, dropout: float) -> Any:
    nn = lib.nn

    class LanguageModel(lib.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.drop = nn.Embedding(vocabulary, width), nn.Dropout(dropout)
            self.lstm = nn.LSTM(width, width, depth, batch_first=True, dropout=dropout)
            self.head = nn.Linear(width, vocabulary)

        def forward(self, ids: Any) -> Any:
            states, _ = self.lstm(self.drop(self.tokens(ids)))
            return self.head(self.drop(states))

    return LanguageModel()
