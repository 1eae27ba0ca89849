"""Max pooling on strided slices, as on a CPU, but with XLA free to fuse it with its neighbours.

The reference's gradient fills an array with zeros and scatters into it, which fuses with nothing.
"""

from functools import partial
from typing import Any

from modkit.kernels.dispatching.registry import Implementation
from modkit.kernels.ops.pooling import MaxPool, MaxPoolGrad, MaxPoolWinners
from modkit.kernels.ops.pooling_slices import max_grad, maxima, why_not_slices, winners_of

IMPLEMENTATIONS: list[Implementation[Any]] = [
    Implementation("fused", MaxPool, partial(maxima, store=False), why_not_slices, "gpu"),
    Implementation(
        "fused", MaxPoolWinners, partial(winners_of, store=False), why_not_slices, "gpu"
    ),
    Implementation("fused", MaxPoolGrad, partial(max_grad, store=False), why_not_slices, "gpu"),
]
