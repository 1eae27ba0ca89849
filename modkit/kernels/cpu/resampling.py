"""A resampling's gradient as gathers, since XLA scatters slowly along an inner axis."""

import numpy as np
from jax import Array

from modkit.kernels.cpu.arrays import readers_of, stored
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes, working_dtype
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.resampling import ResampleGrad, sum_of_taps, weighted

_LEAST_SHARE = 1 / 8
"""Of the inputs, that must have one more reader for it to be worth a gather over them all."""


def _gather(op: ResampleGrad, grad: Array) -> Array:
    axis, (positions, weights) = op.resample.axis, op.resample.tables
    size = op.out_shape[axis]
    taps = readers_of(np.where(weights != 0, positions.clip(0, size - 1), -1), size)
    readers, shares = taps.clip(0) // weights.shape[1], weights.ravel()[taps] * (taps >= 0)
    common = max(1, int(np.sum((taps >= 0).mean(1) >= _LEAST_SHARE)))
    grad = stored(grad.astype(working_dtype(op.out_dtype)))
    result = sum_of_taps(grad, axis, readers[:common].T, shares[:common].T)
    ranks, inputs = np.nonzero(shares[common:])
    if inputs.size:
        rest = weighted(grad, axis, readers[common + ranks, inputs], shares[common + ranks, inputs])
        result = result.at[(slice(None),) * axis + (inputs,)].add(rest)
    return result.astype(op.out_dtype)


def _refuse(op: ResampleGrad, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.out_shape, op.resample.out_shape)


IMPLEMENTATIONS = [Implementation("gathers", ResampleGrad, _gather, _refuse, "cpu")]
