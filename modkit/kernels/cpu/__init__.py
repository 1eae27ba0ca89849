"""Formulations in plain JAX that avoid the slow paths of XLA's CPU back end."""

from typing import Any

from jax import Array

from modkit.kernels.cpu import (
    cross_entropy,
    linear,
    normalization,
    pooling,
    product,
    resampling,
)
from modkit.kernels.cpu.arrays import stored
from modkit.kernels.cpu.attention import blocked, cached
from modkit.kernels.cpu.conv import implementations
from modkit.kernels.cpu.recurrent import sweep
from modkit.kernels.dispatching.registry import Implementation
from modkit.kernels.ops.channels import KeepLayout


def _keep_layout(op: KeepLayout, x: Array) -> Array:
    return stored(x) if op.backward else x


IMPLEMENTATIONS: list[Implementation[Any]] = [
    *blocked.IMPLEMENTATIONS,
    *cached.IMPLEMENTATIONS,
    *implementations.IMPLEMENTATIONS,
    *cross_entropy.IMPLEMENTATIONS,
    *linear.IMPLEMENTATIONS,
    *normalization.IMPLEMENTATIONS,
    *pooling.IMPLEMENTATIONS,
    *product.IMPLEMENTATIONS,
    *sweep.IMPLEMENTATIONS,
    *resampling.IMPLEMENTATIONS,
    Implementation("barrier", KeepLayout, _keep_layout, engine="cpu"),
]
