"""Formulations in plain JAX that avoid the slow paths of XLA's CPU back end."""

from typing import Any

from jax import Array

from modkit.kernels.channels import KeepLayout
from modkit.kernels.cpu import (
    attention,
    convolution,
    cross_entropy,
    gelu,
    linear,
    normalization,
    pooling,
    recurrent,
    resampling,
)
from modkit.kernels.cpu.arrays import stored
from modkit.kernels.registry import Implementation


def _keep_layout(op: KeepLayout, x: Array) -> Array:
    return stored(x) if op.backward else x


IMPLEMENTATIONS: list[Implementation[Any]] = [
    *attention.IMPLEMENTATIONS,
    *convolution.IMPLEMENTATIONS,
    *cross_entropy.IMPLEMENTATIONS,
    *gelu.IMPLEMENTATIONS,
    *linear.IMPLEMENTATIONS,
    *normalization.IMPLEMENTATIONS,
    *pooling.IMPLEMENTATIONS,
    *recurrent.IMPLEMENTATIONS,
    *resampling.IMPLEMENTATIONS,
    Implementation("barrier", KeepLayout, _keep_layout, engine="cpu"),
]
