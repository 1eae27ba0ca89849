"""Fine-tune the pretrained ResNet-18: a frozen backbone under a new head.

    python examples/finetune.py

It learns which way stripes run in noisy images, and saves the network as finetuned.safetensors.
The weights come from Hugging Face, as in resnet.py.
"""

from typing import TypeAlias

import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray
from resnet import Classifier, pretrained

import modkit as mk
from modkit import nn

Batch: TypeAlias = tuple[NDArray[np.float64], NDArray[np.int64]]

ANGLES = np.radians([0, 60, 120])


def stripes(rng: np.random.Generator, count: int, size: int = 32) -> Batch:
    """Images ``(count, 3, size, size)`` of stripes, each labelled with its place in ``ANGLES``."""
    labels = rng.integers(len(ANGLES), size=count)
    angles = ANGLES[labels, None, None, None]
    rows, columns = np.indices((size, size))
    across = rows * np.cos(angles) + columns * np.sin(angles)
    waves = np.sin(across * rng.uniform(0.6, 1.2, angles.shape) + rng.uniform(0, 7, angles.shape))
    return waves + rng.normal(0, 0.3, (count, 3, size, size)), labels


def with_new_head(classes: int) -> Classifier:
    """The pretrained network, with only a new last layer left to train."""
    # freeze() holds the weights, and eval() the running statistics of the batch norms.
    net = pretrained().freeze().eval()
    net.fc = nn.Linear(net.fc.in_features, classes)
    return net


def loss(net: Classifier, images: Array, labels: Array) -> tuple[Array, dict[str, Array]]:
    logits = net(images)
    accuracy = (logits.argmax(-1) == labels).mean()
    return nn.functional.cross_entropy(logits, labels), {"accuracy": accuracy}


def main() -> None:
    mk.seed(0)
    rng = np.random.default_rng(0)
    net = with_new_head(len(ANGLES))
    training, validation = ([stripes(rng, 16) for _ in range(count)] for count in (8, 3))
    history = mk.Trainer(net, optax.adam(0.01), loss).fit(training, 3, validation=validation)
    print(f"held-out accuracy: {history['val_accuracy'][-1]:.1%}")
    mk.save(net, "finetuned.safetensors")


if __name__ == "__main__":
    main()
