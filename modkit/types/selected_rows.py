"""The gradient of a table of which only some rows were used."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.types.registry import register_kind
from modkit.types.tensors import Tensor


@register_kind
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SelectedRows(Tensor):
    """A matrix of ``height`` rows that is zero but for the ``values`` at the distinct ``rows``.

    Compiled code has fixed shapes, so there ``rows`` is padded with ``height``.
    """

    rows: jax.Array
    values: jax.Array
    height: int = field(metadata={"static": True})

    @classmethod
    def summed(cls, ids: jax.Array, values: jax.Array, height: int) -> "SelectedRows":
        """From one value for each of ``ids``, which may repeat."""
        rows, position = jnp.unique(ids, return_inverse=True, size=ids.size, fill_value=height)
        wide = values.astype(jnp.promote_types(values.dtype, jnp.float32))
        return cls(rows, jnp.zeros_like(wide).at[position].add(wide).astype(values.dtype), height)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the dense matrix."""
        return self.height, *self.values.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the values."""
        return self.values.dtype

    def to_dense(self) -> jax.Array:
        """The whole matrix."""
        return jnp.zeros(self.shape, self.values.dtype).at[self.rows].set(self.values, mode="drop")
