"""Rotary position embeddings."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Cell, Operand
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError
from modkit.nn.arguments import check_int
from modkit.nn.functional.rotary import check_rotation, rotary_embedding
from modkit.nn.inputs import floating


class RotaryEmbedding(Module):
    """Turns queries or keys by their positions, so that their products depend on distance alone.

    The input is ``(..., time, head_dim)``, as ``scaled_dot_product_attention`` takes it.
    ``positions`` is ``(time,)`` or ``(batch, time)``, and counts from 0 by default; when decoding,
    pass ``cache.positions(time)``. Feature ``i`` pairs with ``i + rotary_dim / 2``, as in Llama, or
    with its neighbour if ``interleaved``, as in GPT-J. Features past ``rotary_dim`` are unchanged.

    Pair ``i`` turns by ``base ** (-2 * i / rotary_dim)`` radians a position, or by
    ``frequencies[i]`` if those ``rotary_dim / 2`` numbers are given, as Llama 3 and YaRN need.
    ``scale`` multiplies the turned features: it is YaRN's attention factor. The layer has no
    parameters or buffers, so casting a model does not round its frequencies.
    """

    def __init__(
        self,
        head_dim: int,
        base: float = 10000.0,
        *,
        interleaved: bool = False,
        rotary_dim: int | None = None,
        frequencies: Operand | Sequence[float] | None = None,
        scale: float = 1.0,
    ) -> None:
        op = "RotaryEmbedding"
        check_int("head_dim", head_dim, op=op)
        self.head_dim, self.base, self.interleaved = head_dim, base, interleaved
        self.rotary_dim = head_dim if rotary_dim is None else rotary_dim
        check_rotation(base, self.rotary_dim, scale, op=op)
        if self.rotary_dim > head_dim:
            raise ArgumentError(f"cannot turn {rotary_dim} of {head_dim} features", op=op)
        self.scale = scale
        self.frequencies = None if frequencies is None else _numbers(frequencies, self.rotary_dim)

    def forward(self, x: Operand, positions: Operand | None = None) -> Array:
        op = "rotary_embedding"
        x = floating(x, op=op)
        if x.ndim < 2 or x.shape[-1] != self.head_dim:
            raise ShapeError(f"takes (..., time, {self.head_dim}), got {x.shape}", op=op)
        return rotary_embedding(
            x,
            positions,
            self.base,
            interleaved=self.interleaved,
            rotary_dim=self.rotary_dim,
            frequencies=self.frequencies,
            scale=self.scale,
        )


def _numbers(frequencies: Operand | Sequence[float], rotary_dim: int) -> tuple[float, ...]:
    op = "RotaryEmbedding"
    if isinstance(frequencies, Cell):
        raise ArgumentTypeError(
            "keeps its frequencies fixed. To train them, pass the parameter to "
            "nn.functional.rotary_embedding",
            op=op,
        )
    array = np.asarray(frequencies, np.float64)
    if array.shape != (rotary_dim // 2,):
        raise ArgumentError(
            f"needs {rotary_dim // 2} frequencies, one for each pair of features, got an array of "
            f"shape {array.shape}",
            op=op,
        )
    if not np.isfinite(array).all():
        raise ArgumentError("needs finite frequencies", op=op)
    return tuple(array.tolist())
