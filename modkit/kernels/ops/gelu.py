"""The Gaussian error linear unit."""

from dataclasses import dataclass

import jax
from jax import Array

from modkit.kernels.dispatching.operation import DType, Elementwise, Shape, widened


@dataclass(frozen=True)
class Gelu(Elementwise):
    """``x`` times the normal distribution function of ``x``, computed in at least float32."""

    shape: Shape
    dtype: DType
    tanh: bool = False
    """Whether a hyperbolic tangent stands in for the distribution function."""

    def reference(self, x: Array) -> Array:
        return jax.nn.gelu(widened(x), approximate=self.tanh).astype(x.dtype)
