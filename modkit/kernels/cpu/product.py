"""A half-precision `Product` as the one kind of matrix product that XLA runs fast on a CPU.

That is ``(batch, rows, depth)`` times a matrix that may be transposed. XLA computes any other
bfloat16 product in float32, after widening both operands.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.cpu.arrays import stored
from modkit.kernels.cpu.bfloat16 import is_native, rounded
from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.product import Product

Groups = tuple[str, str, str]
"""The letters that are joined into each of three axes."""


@dataclass(frozen=True)
class _Plan:
    """A product with operand number ``first`` on the left."""

    op: Product
    first: int
    groups: tuple[Groups, Groups, Groups]
    """Of the left operand, the right one and the result."""

    @classmethod
    def of(cls, op: Product, first: int) -> "_Plan":
        left, right, result = op.axes[first], op.axes[1 - first], op.axes[2]
        batch = "".join(each for each in result if each in left and each in right)
        depth = "".join(each for each in right if each not in result)
        rows = "".join(each for each in left if each not in right)
        columns = "".join(each for each in right if each not in left)
        turned = right == batch + columns + depth
        of_right = (batch, columns, depth) if turned else (batch, depth, columns)
        return cls(op, first, ((batch, rows, depth), of_right, (batch, rows, columns)))

    @property
    def axes(self) -> tuple[str, str, str]:
        return self.op.axes[self.first], self.op.axes[1 - self.first], self.op.axes[2]

    def size(self, letters: str) -> int:
        return math.prod(self.op.sizes[each] for each in letters)

    def moves(self, position: int) -> bool:
        """Whether the left operand, the right one or the result has to be transposed."""
        orders = self.axes[position], "".join(self.groups[position])
        before, after = ([each for each in order if self.size(each) > 1] for order in orders)
        return before != after

    @property
    def cost(self) -> int:
        """The bytes that are transposed."""
        return sum(
            size * self.size(self.axes[i]) * self.moves(i) for i, size in enumerate((2, 2, 4))
        )

    def matrices(self, position: int, x: Array) -> Array:
        """The left or the right operand, rounded, with three axes."""
        order = [self.axes[position].index(each) for each in "".join(self.groups[position])]
        shape = [self.size(each) for each in self.groups[position]]
        if not is_native(self.op.rounding):
            return stored(rounded(x, self.op.rounding).transpose(order)).reshape(shape)
        # Stored in its own shape, its loop is vectorised, and a backward pass finds it again.
        if position == 0 or x.dtype != jnp.bfloat16:
            x = stored(x.astype(jnp.bfloat16))
        if self.moves(position):
            x = stored(x.transpose(order))
        return x.reshape(shape)


def _run(op: Product, *operands: Array) -> Array:
    plan = min(_Plan.of(op, 0), _Plan.of(op, 1), key=lambda each: each.cost)
    left, right = plan.matrices(0, operands[plan.first]), plan.matrices(1, operands[1 - plan.first])
    rows, depth = left.shape[1], plan.groups[0][2]
    if rows == 1 and is_native(op.rounding):  # XLA would widen the matrix for a lone row
        left = stored(jnp.repeat(left, 2, 1))
    axes = ((2,), (1 if plan.groups[1][1] == depth else 2,)), ((0,), (0,))
    # Stored, so that it joins none of the faulty fusions that corrections.py lists.
    result = stored(lax.dot_general(left, right, axes, preferred_element_type=np.float32))
    letters = "".join(plan.groups[2])
    result = result[:, :rows].reshape([op.sizes[each] for each in letters])
    return result.transpose([letters.index(each) for each in op.axes[2]]).astype(op.out_dtype)


def _refuse(op: Product, attrs: Attributes, hint: ForwardChoice) -> str | None:
    return why_not_shapes(*op.shapes)


IMPLEMENTATIONS: list[Implementation[Any]] = [
    Implementation("matrices", Product, _run, _refuse, "cpu")
]
