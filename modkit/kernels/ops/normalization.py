"""Standardisation by an array's own statistics, which is what every kind of norm computes."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.operation import DType, Operation, Shape, working_dtype


@dataclass(frozen=True)
class Norm(Operation):
    """Standardises a channels-last ``x``, then applies ``weight`` and ``bias``, ``(C,)`` or None.

    A statistic spans ``axes`` and one of ``groups`` runs of channels. The results are the
    standardised array, and the means and biased variances in at least float32, which have a size
    of 1 along ``axes`` and no gradient.
    """

    shape: Shape
    dtype: DType
    axes: tuple[int, ...]
    """Any of the axes before the channels."""
    groups: int
    eps: float
    centred: bool = True
    """Otherwise the means count as zero, and ``x`` is divided by its root mean square."""

    @property
    def statistics_shape(self) -> Shape:
        """The shape of the means, and of the variances."""
        kept = [1 if axis in self.axes else size for axis, size in enumerate(self.shape[:-1])]
        return (*kept, self.groups)

    @property
    def out_shape(self) -> tuple[Shape, ...]:
        return self.shape, self.statistics_shape, self.statistics_shape

    @property
    def out_dtype(self) -> tuple[DType, ...]:
        wide = working_dtype(self.dtype)
        return self.dtype, wide, wide

    @property
    def spans_images(self) -> bool:
        """Whether a statistic is taken across a batch of images or sequences.

        Removing the mean's rounding error is dear there, and PyTorch leaves it in too. Elsewhere
        it is removed, because for a large constant it would be all of the variance.
        """
        return 0 in self.axes and len(self.axes) > 1

    def reference(
        self, x: Array, weight: Array | None, bias: Array | None
    ) -> tuple[Array, Array, Array]:
        wide, channels = self.out_dtype[1], self.shape[-1]
        y = x.astype(wide)
        if self.groups == channels:
            axes = self.axes
        elif self.groups == 1:
            axes = (*self.axes, x.ndim - 1)
        else:
            y = y.reshape(*x.shape[:-1], self.groups, channels // self.groups)
            axes = (*self.axes, x.ndim)
        mean = jnp.mean(y, axes, keepdims=True)
        if self.centred:
            y = y - mean
            if not self.spans_images:
                y = y - jnp.mean(lax.stop_gradient(y), axes, keepdims=True)
        else:
            mean = jnp.zeros_like(mean)
        variance = jnp.mean(jnp.square(y), axes, keepdims=True)
        y = (y * lax.rsqrt(variance + self.eps)).reshape(x.shape)
        y = y if weight is None else y * weight.astype(wide)
        y = y if bias is None else y + bias.astype(wide)
        mean, variance = lax.stop_gradient((mean, variance))
        shape = self.statistics_shape
        return y.astype(self.dtype), mean.reshape(shape), variance.reshape(shape)
