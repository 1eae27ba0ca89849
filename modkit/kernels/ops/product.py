"""A product of two arrays in half precision, summed in float32, as are its derivatives."""

from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit.kernels.dispatching.attributes import current_attributes
from modkit.kernels.dispatching.meshes import is_typed_by_mesh
from modkit.kernels.dispatching.operation import (
    DType,
    PrimitiveOperation,
    Run,
    Shape,
    working_dtype,
)
from modkit.kernels.dispatching.run import dispatch


@dataclass(frozen=True)
class Product(PrimitiveOperation):
    """An ``einsum`` of two operands, which are first rounded to ``rounding``.

    JAX's own derivative of such a product would multiply a float32 gradient, at float32's speed.
    """

    axes: tuple[str, str, str]
    """A letter for each axis of the two operands and of the result. None occurs only once."""
    shapes: tuple[Shape, Shape]
    dtypes: tuple[DType, DType, DType]
    """Of the two operands and of the result."""
    rounding: DType

    per_example = (False, False, False)

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each letter's axis."""
        return dict(zip(self.axes[0] + self.axes[1], self.shapes[0] + self.shapes[1], strict=True))

    @property
    def out_shape(self) -> Shape:
        return tuple(self.sizes[letter] for letter in self.axes[2])

    @property
    def out_dtype(self) -> DType:
        return self.dtypes[2]

    def reference(self, left: Array, right: Array) -> Array:
        operands = left.astype(self.rounding), right.astype(self.rounding)
        wide = jnp.einsum(
            "{},{}->{}".format(*self.axes), *operands, preferred_element_type=np.float32
        )
        return wide.astype(self.out_dtype)

    def with_batch(self, size: int) -> Self:
        raise TypeError("a Product has no axis of examples")

    def cotangent(self, run: Run, position: int, cotangent: Array, *others: Array) -> Array:
        other = 1 - position
        op = replace(
            self,
            axes=(self.axes[2], self.axes[other], self.axes[position]),
            shapes=(self.out_shape, self.shapes[other]),
            dtypes=(self.dtypes[2], self.dtypes[other], self.dtypes[position]),
        )
        return run(op, cotangent, *others)


def operand_dtype(dtype: DType) -> DType:
    """The dtype in which a product here multiplies operands of ``dtype``. `autocast` narrows it."""
    return current_attributes().operand_dtype(dtype)


def product(subscripts: str, left: Array, right: Array, dtype: DType | None = None) -> Array:
    """``jnp.einsum`` of two operands that follows `autocast`, and gives float32 or wider.

    Args:
        subscripts: such as ``"ni,oi->no"``. It has no ellipsis, and no letter that occurs once.
        left: the first operand.
        right: the second operand. Neither is broadcast.
        dtype: the dtype to multiply in, if not the one that the operands and `autocast` give.
    """
    rounding = operand_dtype(jnp.result_type(left, right)) if dtype is None else dtype
    wide = working_dtype(rounding)
    if wide == rounding:
        return jnp.einsum(subscripts, left, right)
    first, second, result = subscripts.replace("->", ",").split(",")
    shapes, dtypes = (left.shape, right.shape), (left.dtype, right.dtype, wide)
    op = Product((first, second, result), shapes, dtypes, rounding)
    if is_typed_by_mesh(left) or is_typed_by_mesh(right):  # JAX then works out the result's split
        return op.reference(left, right)
    return dispatch(op, left, right)


def inner(x: Array, weight: Array, dtype: DType | None = None) -> Array:
    """``x @ weight.T`` as a `product`, for a weight of one or two axes."""
    leading, rows = leading_letters(x.ndim - 1), "o"[: weight.ndim - 1]
    return product(f"{leading}i,{rows}i->{leading}{rows}", x, weight, dtype)


def leading_letters(count: int) -> str:
    """Subscripts for ``count`` axes, without the ``i`` and ``o`` of a weight."""
    return "abcdefghjklmnpqrstuvwxyz"[:count]
