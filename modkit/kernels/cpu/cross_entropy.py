"""Cross-entropy that needs one array the size of the logits, in both passes together.

The exponentials overwrite the logits, and the gradient overwrites them. XLA does so only if nothing
reads the logits later, and no reduction does: for that it would add a bias to them in a copy.
"""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.cross_entropy import CrossEntropy, at_labels, results

_SLICES = 8
_LANES = 16


def _peak(logits: Array) -> Array:
    """Each row's maximum, taken first among slices of it, of which the last may overlap."""
    classes = logits.shape[-1]
    width = min(classes, -(-classes // (_SLICES * _LANES)) * _LANES)
    starts = [min(start, classes - width) for start in range(0, classes, width)]
    return stored(reduce(lax.max, [logits[..., start : start + width] for start in starts])).max(-1)


@jax.custom_jvp
def _read(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The largest logit and the label's. Neither is known before the other."""
    picked = jnp.take_along_axis(logits, labels[..., None], -1, mode="clip")
    return stored((_peak(logits), picked[..., 0]))


@_read.defjvp
def _read_tangents(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    peak, picked = _read(*primals)
    return (peak, picked), (jnp.zeros_like(peak), at_labels(tangents[0], primals[1]))


def _run(op: CrossEntropy, logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    logits = logits.astype(op.out_dtype[0])
    peak, picked = _read(logits, labels)
    peak = lax.stop_gradient(peak)
    total = jnp.exp(logits - peak[..., None]).sum(-1)
    return results(peak, total, picked, labels, op.shape[-1])


def _refuse(op: CrossEntropy, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(op.shape)


IMPLEMENTATIONS = [Implementation("in_place", CrossEntropy, _run, _refuse, "cpu")]
