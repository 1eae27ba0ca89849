"""The Gaussian error linear unit."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from modkit.kernels.dispatching.operation import DType, Operation, Shape


@dataclass(frozen=True)
class Gelu(Operation):
    """``x`` times the normal distribution function of ``x``, computed in at least float32."""

    shape: Shape
    dtype: DType
    tanh: bool = False
    """Whether a hyperbolic tangent stands in for the distribution function."""

    @property
    def out_shape(self) -> Shape:
        return self.shape

    @property
    def out_dtype(self) -> DType:
        return self.dtype

    def reference(self, x: Array) -> Array:
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        return jax.nn.gelu(wide, approximate=self.tanh).astype(x.dtype)
