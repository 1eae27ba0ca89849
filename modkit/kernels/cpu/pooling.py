"""Pooling on strided slices, with each result stored so that XLA computes it only once."""

from typing import Any

from modkit.kernels.dispatching.registry import Implementation
from modkit.kernels.ops import pooling, pooling_slices

IMPLEMENTATIONS: list[Implementation[Any]] = [
    Implementation("slices", operation, run, pooling_slices.why_not_slices, "cpu")
    for operation, run in (
        (pooling.MaxPool, pooling_slices.maxima),
        (pooling.MaxPoolWinners, pooling_slices.winners_of),
        (pooling.MaxPoolTake, pooling_slices.taken),
        (pooling.MaxPoolGrad, pooling_slices.max_grad),
        (pooling.SumPool, pooling_slices.sums),
        (pooling.SumPoolGrad, pooling_slices.sum_grad),
    )
]
