"""The part of cross-entropy that reads every logit."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.operation import DType, Operation, Shape, working_dtype


@dataclass(frozen=True)
class CrossEntropy(Operation):
    """Takes ``logits`` ``(*batch, classes)`` and integer ``labels`` ``(*batch,)``.

    It gives three arrays ``(*batch,)`` in at least float32: the largest logit, which has no
    derivative, and with that subtracted from all, the log of the sum of their exponentials and the
    label's logit. The loss is the second less the third. A label out of range picks 0.
    """

    shape: Shape
    dtype: DType

    @property
    def out_shape(self) -> tuple[Shape, ...]:
        return (self.shape[:-1],) * 3

    @property
    def out_dtype(self) -> tuple[DType, ...]:
        return (working_dtype(self.dtype),) * 3

    def reference(self, logits: Array, labels: Array) -> tuple[Array, Array, Array]:
        logits = logits.astype(self.out_dtype[0])
        peak = lax.stop_gradient(logits.max(-1))
        shifted = logits - peak[..., None]
        return peak, jnp.log(jnp.exp(shifted).sum(-1)), at_labels(shifted, labels)


def at_labels(scores: Array, labels: Array) -> Array:
    """Each label's score. A comparison fuses with its neighbours; a gather's gradient does not."""
    classes = jnp.arange(scores.shape[-1]).reshape((1,) * labels.ndim + scores.shape[-1:])
    return jnp.where(classes == labels[..., None], scores, 0).sum(-1)


def results(
    peak: Array, total: Array, picked: Array, labels: Array, classes: int
) -> tuple[Array, Array, Array]:
    """The three results, from the largest logit, the sum of exponentials and the label's logit."""
    in_range = (labels >= 0) & (labels < classes)
    return peak, jnp.log(total), jnp.where(in_range, picked - peak, 0)
