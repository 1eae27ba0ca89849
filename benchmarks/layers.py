"""Times each kind of layer against PyTorch's: ``python -m benchmarks.layers [word ...]``.

A call is the forward and the backward pass, in training mode, at shapes that no other benchmark
uses. The second size is ten times the first, so a time that grows far more than that is a fault.
Words pick the cases whose names contain one of them.

Signals, images and volumes lie in memory as they do between a library's layers: channels-first in
PyTorch and channels-last in modkit, unless ``--channels-first`` is given.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import modkit as mk
from benchmarks.timing import interleaved
from modkit import kernels, nn

SCALES = (1, 10)
RNG = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    build: Callable[[Any], Any]
    """Takes either library's ``nn``."""
    inputs: Callable[[int], list[np.ndarray]]
    """Takes the scale."""


def floats(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def shares(*shape: int) -> np.ndarray:
    return RNG.random(shape, np.float32)


def ids(count: int, *shape: int) -> np.ndarray:
    return RNG.integers(count, size=shape)


def signs(count: int) -> np.ndarray:
    return RNG.choice([-1, 1], count)


def rows(n: int) -> list[np.ndarray]:
    return [floats(200 * n, 600)]


def pairs(n: int) -> list[np.ndarray]:
    return rows(n) + rows(n)


def signals(n: int) -> list[np.ndarray]:
    return [floats(6, 24, 900 * n)]


def images(n: int) -> list[np.ndarray]:
    return [floats(6, 24, 28 * n, 36)]


def volumes(n: int) -> list[np.ndarray]:
    return [floats(2, 12, 10 * n, 22, 26)]


def tokens(n: int) -> list[np.ndarray]:
    return [floats(6, 50 * n, 96)]


def labelled(n: int) -> list[np.ndarray]:
    return [floats(200, 600 * n), ids(600 * n, 200)]


def alignments(n: int) -> list[np.ndarray]:
    logits = floats(60 * n, 12, 40)
    logs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    return [logs, 1 + ids(39, 12, 20), np.full(12, 60 * n), np.full(12, 20)]


CASES: dict[str, Case] = {}


def add(inputs: Callable[[int], list[np.ndarray]], names: str, *args: Any, **kwargs: Any) -> None:
    """Adds a case for each of the layers that ``names`` lists."""
    shown = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]

    def build(name: str, library: Any) -> Any:
        return getattr(library, name)(*args, **kwargs)

    for name in names.split():
        CASES[f"{name}({', '.join(shown)})"] = Case(partial(build, name), inputs)


add(rows, "CELU ELU GELU GLU SELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid")
add(rows, "Mish PReLU ReLU ReLU6 RReLU Sigmoid SiLU Softplus Softshrink Softsign Tanh Tanhshrink")
add(rows, "Threshold", 0.1, 0.0)
add(rows, "Softmax Softmin LogSoftmax", dim=-1)
add(images, "Softmax2d Dropout Dropout2d")
add(images, "PReLU", 24)
add(rows, "Linear", 600, 200)
add(lambda n: [floats(50 * n, 40), floats(50 * n, 60)], "Bilinear", 40, 60, 24)
add(lambda n: [ids(20_000, 40 * n, 50)], "Embedding", 20_000, 48)
add(lambda n: [ids(20_000, 40 * n, 50)], "EmbeddingBag", 20_000, 48, mode="max")
add(lambda n: [ids(20_000, 40 * n, 50)], "EmbeddingBag", 20_000, 48, mode="mean")
add(lambda n: [ids(9000, 2000 * n), np.arange(0, 2000 * n, 20)], "EmbeddingBag", 9000, 48)

add(signals, "Conv1d ConvTranspose1d", 24, 40, 5, stride=2)
add(images, "Conv2d", 24, 40, 3, dilation=2)
add(images, "ConvTranspose2d", 24, 20, 3, stride=2)
add(volumes, "Conv3d ConvTranspose3d", 12, 20, 3)
add(signals, "MaxPool1d AvgPool1d", 4)
add(images, "MaxPool2d AvgPool2d", 3, 2, 1)
add(volumes, "MaxPool3d AvgPool3d", 2)
add(images, "LPPool2d", 2, 2)
add(signals, "AdaptiveAvgPool1d AdaptiveMaxPool1d", 70)
add(images, "AdaptiveAvgPool2d AdaptiveMaxPool2d", 1)
add(images, "AdaptiveAvgPool2d AdaptiveMaxPool2d", 5)
add(volumes, "AdaptiveAvgPool3d AdaptiveMaxPool3d", 4)

add(signals, "BatchNorm1d InstanceNorm1d", 24)
add(images, "BatchNorm2d InstanceNorm2d", 24)
add(images, "GroupNorm", 4, 24)
add(images, "LocalResponseNorm", 5)
add(rows, "LayerNorm RMSNorm", 600)

add(signals, "ReflectionPad1d", 30)
add(images, "CircularPad2d ReflectionPad2d ReplicationPad2d ZeroPad2d", 3)
add(volumes, "ReplicationPad3d", 1)
add(images, "PixelShuffle PixelUnshuffle", 2)
add(signals, "Upsample", scale_factor=3, mode="linear")
add(images, "Upsample", scale_factor=2, mode="nearest")
add(images, "Upsample", scale_factor=1.7, mode="nearest")
add(images, "Upsample", scale_factor=2, mode="bilinear")
add(images, "Upsample", scale_factor=1.7, mode="bicubic", align_corners=True)
add(volumes, "Upsample", scale_factor=2, mode="trilinear")

add(tokens, "RNN GRU LSTM", 96, 80, batch_first=True)
add(tokens, "LSTM", 96, 80, 2, batch_first=True, bidirectional=True)
add(tokens, "LSTM", 96, 160, batch_first=True, proj_size=48)
add(lambda n: [floats(20 * n, 96)], "RNNCell GRUCell LSTMCell", 96, 160)
add(lambda n: tokens(n) * 3, "MultiheadAttention", 96, 3, batch_first=True)
add(tokens, "TransformerEncoderLayer", 96, 3, 200, batch_first=True)

add(pairs, "L1Loss MSELoss HuberLoss SmoothL1Loss")
add(lambda n: [shares(200 * n, 600), shares(200 * n, 600)], "BCELoss BCEWithLogitsLoss")
add(lambda n: [*rows(n), shares(200 * n, 600)], "KLDivLoss", reduction="batchmean")
add(labelled, "CrossEntropyLoss NLLLoss")
add(labelled, "CrossEntropyLoss", label_smoothing=0.1)
add(lambda n: [*pairs(n), signs(200 * n)], "CosineEmbeddingLoss")
add(lambda n: [floats(50_000 * n), floats(50_000 * n), signs(50_000 * n)], "MarginRankingLoss")
add(lambda n: pairs(n) + rows(n), "TripletMarginLoss")
add(alignments, "CTCLoss")


def _first(result: Any) -> Any:
    return _first(result[0]) if isinstance(result, tuple) else result


def _in_modkit(case: Case, arrays: list[np.ndarray], channel_axis: int) -> Callable[[], object]:
    """Differentiates with respect to the parameters, and to the first input if it has floats."""
    apply, params, buffers = mk.functional(case.build(nn))

    def moved(x: Any, source: int, destination: int) -> Any:
        return x if source == destination else jnp.moveaxis(x, source, destination)

    def both(params: Any, key: jax.Array, grad: jax.Array, x: jax.Array, *rest: jax.Array) -> Any:
        def forward(params: Any, x: jax.Array) -> Any:
            y = _first(apply(params, buffers, key, moved(x, channel_axis, 1), *rest)[0])
            return moved(y, 1, channel_axis)

        with kernels.attributes(derivatives="reverse"):
            y, pull = jax.vjp(forward, params, x)
        of_params, of_x = pull(grad)
        return y, of_params, of_x if jnp.issubdtype(x.dtype, jnp.floating) else None

    grad, x, *rest = jax.device_put(arrays)
    given = params, jax.random.key(0), *(moved(each, 1, channel_axis) for each in (grad, x)), *rest
    compiled = kernels.jit(both)
    return lambda: jax.block_until_ready(compiled(*given))


def rivals(case: Case, scale: int, channels_first: bool = False) -> dict[str, Callable[[], object]]:
    """Both passes in each library."""
    arrays, layer = case.inputs(scale), case.build(torch.nn)
    x, *rest = map(torch.tensor, arrays)
    leaves = [*layer.parameters(), *([x.requires_grad_()] if x.is_floating_point() else [])]
    grad = torch.randn_like(_first(layer(x, *rest))).contiguous()
    last = case.inputs in (signals, images, volumes) and not channels_first
    return {
        "modkit": _in_modkit(case, [grad.numpy(), *arrays], -1 if last else 1),
        "PyTorch": lambda: torch.autograd.grad(_first(layer(x, *rest)), leaves, grad),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--channels-first", action="store_true", help="for modkit's arrays too")
    arguments = parser.parse_args()
    print(f"JAX {jax.__version__}, PyTorch {torch.__version__}; ms as modkit / PyTorch\n")
    print("| layer | input | usual | ten times larger |\n|---|---|---|---|")
    for title, case in CASES.items():
        if any(word in title for word in arguments.words):
            calls = [rivals(case, scale, arguments.channels_first) for scale in SCALES]
            times = [interleaved(pair, rounds=5, burst=0.02) for pair in calls]
            cells = [" / ".join(f"{1e3 * each:.2f}" for each in pair.values()) for pair in times]
            size = "x".join(map(str, case.inputs(1)[0].shape))
            print(f"| {title} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
