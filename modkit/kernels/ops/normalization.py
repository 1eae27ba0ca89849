"""Standardisation by an array's own statistics, which is what every kind of norm computes."""

import math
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

    @property
    def count(self) -> int:
        """How many elements a statistic spans."""
        return math.prod(self.shape) // math.prod(self.statistics_shape)

    def grouped(self, x: Array) -> tuple[Array, tuple[int, ...]]:
        """``x`` in a shape in which a statistic spans whole axes, and those axes."""
        channels = self.shape[-1]
        if self.groups == channels:
            return x, self.axes
        if self.groups == 1:
            return x, (*self.axes, x.ndim - 1)
        return x.reshape(*x.shape[:-1], self.groups, channels // self.groups), (*self.axes, x.ndim)

    def mean(self, terms: Array) -> Array:
        """The mean over what each statistic spans. ``terms`` may be summed along ``axes``."""
        sums = terms.sum(self.axes, keepdims=True)
        if self.groups == 1:
            return sums.sum(-1, keepdims=True) * (1 / self.count)
        return sums.reshape(*self.statistics_shape, -1).sum(-1) * (1 / self.count)

    def per_channel(self, statistic: Array) -> Array:
        """A statistic in a shape that broadcasts against ``x``."""
        if self.groups in (1, self.shape[-1]):
            return statistic
        return jnp.repeat(statistic, self.shape[-1] // self.groups, -1)

    def coefficients(self, weight: Array | None, bias: Array | None) -> tuple[Array, Array]:
        """The weight and the bias in at least float32, with ones and zeros for None."""
        wide, channels = working_dtype(self.dtype), self.shape[-1]
        return (
            jnp.ones(channels, wide) if weight is None else weight.astype(wide),
            jnp.zeros(channels, wide) if bias is None else bias.astype(wide),
        )

    def reference(
        self, x: Array, weight: Array | None, bias: Array | None
    ) -> tuple[Array, Array, Array]:
        wide = self.out_dtype[1]
        y, axes = self.grouped(x.astype(wide))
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
