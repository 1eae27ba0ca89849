"""The models' sizes and batches, which every library shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

RATE = 1e-5
"""Adam's rate. A model that learnt its one batch would have denormal gradients, which are slow."""

INFERENCE_BATCHES = (1, 32)


@dataclass(frozen=True)
class Case:
    family: str
    """The name of the function that builds it, in each library's file of networks."""
    sizes: Mapping[str, Any]
    """That function's arguments."""
    example: tuple[int, ...]
    """The shape of one input. Images are channels-first."""
    batch: int
    """In training."""
    mixed: bool = False
    """Whether training multiplies in bfloat16. The weights and the optimizer stay float32."""

    @property
    def takes_images(self) -> bool:
        return len(self.example) == 3

    @property
    def takes_tokens(self) -> bool:
        return "vocabulary" in self.sizes

    def with_dropout(self, rate: float) -> "Case":
        """The same case, if its model has no dropout layers."""
        if "dropout" not in self.sizes:
            return self
        return replace(self, sizes={**self.sizes, "dropout": rate})

    def data(self, batch: int) -> tuple[np.ndarray, np.ndarray]:
        """Random inputs and labels. Every loss is the mean cross-entropy."""
        rng = np.random.default_rng(0)
        if self.takes_tokens:
            x, y = rng.integers(self.sizes["vocabulary"], size=(2, batch, *self.example))
            return x.astype(np.int32), y.astype(np.int32)
        pixels = self.example[1:] if self.family == "unet" else ()
        labels = rng.integers(self.sizes["classes"], size=(batch, *pixels), dtype=np.int32)
        return rng.standard_normal((batch, *self.example), np.float32), labels


def _case(family: str, example: tuple[int, ...], batch: int, **sizes: Any) -> Case:
    return Case(family, sizes, example, batch)


def stack(depth: int, width: int) -> Case:
    """An MLP of like layers, at batch 32."""
    return _case("mlp", (width,), 32, widths=(width,) * depth, classes=width)


CASES = {
    "MLP small": _case("mlp", (784,), 128, widths=(784, 256, 256), classes=10),
    "MLP large": _case("mlp", (784,), 256, widths=(784, 1024, 1024, 1024), classes=10),
    "CNN small": _case("cnn", (3, 32, 32), 64, widths=(32, 64), side=32, classes=10),
    "CNN large": _case("cnn", (3, 32, 32), 128, widths=(64, 128, 256), side=32, classes=10),
    "ResNet-18 small": _case("resnet", (3, 32, 32), 64, classes=10),
    "ResNet-18 large": _case("resnet", (3, 128, 128), 16, classes=100),
    "MobileNetV2 small": _case("mobilenet", (3, 64, 64), 16, multiplier=0.5, classes=10),
    "MobileNetV2 large": _case("mobilenet", (3, 96, 96), 16, multiplier=1.0, classes=100),
    "U-Net small": _case("unet", (3, 64, 64), 8, widths=(16, 32, 64), classes=4),
    "U-Net large": _case("unet", (3, 96, 96), 4, widths=(32, 64, 128, 256), classes=4),
    "GPT small": _case(
        "gpt", (128,), 16, vocabulary=96, context=128, width=128, heads=4, depth=4, dropout=0.0
    ),
    "GPT large": _case(
        "gpt", (256,), 4, vocabulary=4096, context=256, width=256, heads=4, depth=4, dropout=0.1
    ),
    "ViT small": _case(
        "vit", (3, 32, 32), 32, side=32, patch=4, width=128, heads=4, depth=4, classes=10
    ),
    "ViT large": _case(
        "vit", (3, 96, 96), 16, side=96, patch=8, width=192, heads=3, depth=6, classes=100
    ),
    "LSTM small": _case("lstm", (64,), 32, vocabulary=96, width=128, depth=2, dropout=0.0),
    "LSTM large": _case("lstm", (35,), 32, vocabulary=10_000, width=256, depth=2, dropout=0.2),
}

GPU_CASES = {
    "ResNet-50": _case("resnet50", (3, 224, 224), 128, classes=1000),
    "GPT-2": _case(
        "gpt",
        (1024,),
        8,
        vocabulary=50304,
        context=1024,
        width=768,
        heads=12,
        depth=12,
        dropout=0.0,
    ),
}
"""The sizes that people train on a GPU. They run only when they are named."""


def named(words: Sequence[str]) -> dict[str, Case]:
    """The cases whose names hold one of the words, and those for a GPU that are named in full."""
    found = {name: case for name, case in CASES.items() if any(word in name for word in words)}
    return found | {name: case for name, case in GPU_CASES.items() if name in words}


RESNET_BLOCKS = (
    *((64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)),
    *((128, 256, 2), (256, 256, 1), (256, 512, 2), (512, 512, 1)),
)
"""Each block's input channels, output channels and stride."""

RESNET50_BLOCKS = tuple(
    (4 * width if index else c_in, width, 1 if index else stride)
    for c_in, width, count, stride in (
        (64, 64, 3, 1),
        (256, 128, 4, 2),
        (512, 256, 6, 2),
        (1024, 512, 3, 2),
    )
    for index in range(count)
)
"""Each bottleneck's input channels, inner channels and stride. It gives four times the inner."""

_MOBILENET_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)


def mobilenet_blocks(multiplier: float) -> list[tuple[int, int, int, int]]:
    """Each block's input, hidden and output channels, and its stride."""

    def scaled(channels: int) -> int:
        return 8 * int(channels * multiplier / 8 + 0.5)

    blocks, c_in = [], scaled(32)
    for expansion, channels, count, stride in _MOBILENET_STAGES:
        for index in range(count):
            blocks.append((c_in, c_in * expansion, scaled(channels), 1 if index else stride))
            c_in = scaled(channels)
    return blocks
