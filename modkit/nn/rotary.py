"""Rotary position embeddings."""

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.functional.rotary import check_rotation, rotary_embedding
from modkit.nn.inputs import floating


class RotaryEmbedding(Module):
    """Turns queries or keys by their positions, so that their products depend on distance alone.

    The input is ``(..., time, head_dim)``, as ``scaled_dot_product_attention`` takes it.
    ``positions`` is ``(time,)`` or ``(batch, time)``, and counts from 0 by default; when decoding,
    pass ``cache.positions(time)``. Feature ``i`` pairs with ``i + rotary_dim / 2``, as in Llama, or
    with its neighbour if ``interleaved``, as in GPT-J. Features past ``rotary_dim`` are unchanged.
    """

    def __init__(
        self,
        head_dim: int,
        base: float = 10000.0,
        *,
        interleaved: bool = False,
        rotary_dim: int | None = None,
    ) -> None:
        op = "RotaryEmbedding"
        check_int("head_dim", head_dim, op=op)
        self.head_dim, self.base, self.interleaved = head_dim, base, interleaved
        self.rotary_dim = head_dim if rotary_dim is None else rotary_dim
        check_rotation(base, self.rotary_dim, op=op)
        if self.rotary_dim > head_dim:
            raise ArgumentError(f"cannot turn {rotary_dim} of {head_dim} features", op=op)

    def forward(self, x: Operand, positions: Operand | None = None) -> Array:
        op = "rotary_embedding"
        x = floating(x, op=op)
        if x.ndim < 2 or x.shape[-1] != self.head_dim:
            raise ShapeError(f"takes (..., time, {self.head_dim}), got {x.shape}", op=op)
        return rotary_embedding(
            x, positions, self.base, interleaved=self.interleaved, rotary_dim=self.rotary_dim
        )
