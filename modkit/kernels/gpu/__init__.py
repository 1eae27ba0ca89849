"""cuDNN's attention, and formulations for which XLA's GPU back end launches and moves the least."""

from typing import Any

from modkit.kernels.dispatching.registry import Implementation
from modkit.kernels.gpu import attention, cross_entropy, normalization, pooling, products

IMPLEMENTATIONS: list[Implementation[Any]] = [
    *attention.IMPLEMENTATIONS,
    *cross_entropy.IMPLEMENTATIONS,
    *normalization.IMPLEMENTATIONS,
    *pooling.IMPLEMENTATIONS,
    *products.IMPLEMENTATIONS,
]
