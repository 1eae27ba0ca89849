"""A resampling's gradient as gathers, since XLA scatters slowly along an inner axis."""

import numpy as np
from jax import Array

from modkit.kernels.cpu.arrays import stored, working_dtype
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.resampling import ResampleGrad, sum_of_taps, weighted

_LEAST_SHARE = 1 / 8
"""Of the inputs, that must have one more reader for it to be worth a gather over them all."""


def _gather(op: ResampleGrad, grad: Array) -> Array:
    axis, (positions, weights) = op.resample.axis, op.resample.tables
    size = op.out_shape[axis]
    # Every tap in use, sorted by the input that it reads, and numbered among that input's readers.
    outputs, columns = np.nonzero(weights)
    inputs = positions[outputs, columns].clip(0, size - 1)
    order = np.argsort(inputs, stable=True)
    inputs, outputs, factors = inputs[order], outputs[order], weights[outputs, columns][order]
    ranks = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)

    width = max(1, int(np.sum(np.bincount(ranks) >= _LEAST_SHARE * size)))
    readers, shares = np.zeros((size, width), int), np.zeros((size, width))
    common, rare = ranks < width, ranks >= width
    readers[inputs[common], ranks[common]] = outputs[common]
    shares[inputs[common], ranks[common]] = factors[common]

    grad = stored(grad.astype(working_dtype(op.out_dtype)))
    result = sum_of_taps(grad, axis, readers, shares)
    if rare.any():
        rest = weighted(grad, axis, outputs[rare], factors[rare])
        result = result.at[(slice(None),) * axis + (inputs[rare],)].add(rest)
    return result.astype(op.out_dtype)


def _refuse(op: ResampleGrad, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.out_shape, op.resample.out_shape)


IMPLEMENTATIONS = [Implementation("gathers", ResampleGrad, _gather, _refuse, "cpu")]
