"""``PackedSequence``, which is followed as the padded batch that it was made from."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from modkit.shapes.dialects.torch.tensors import INT64, TORCH
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.values import UNKNOWN, Custom, Value
from modkit.shapes.eval.native import implements

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


class Packed(Custom):
    """Sequences of ``(time, batch, *features)``. Their lengths decide the size of ``time``."""

    def __init__(self, padded: Array) -> None:
        self.padded = padded

    def attribute(self, m: Machine, name: str) -> Value:
        rows = (dims.unknown_size(), *self.padded.shape[2:])
        return self.padded.replace(rows) if name == "data" else UNKNOWN

    def through(self, layer: Callable[[Value], Value], batch_first: Value) -> Value:
        """The result of a recurrent layer, whose output is packed again."""
        result = layer(_swapped(self.padded, batch_first))
        if type(result) is not tuple:
            return UNKNOWN
        return _packed(None, result[0], None, batch_first), *result[1:]


def _swapped(x: Value, batch_first: Value) -> Value:
    if type(x) is not Array or (x.rank or 0) < 2 or type(batch_first) is not bool:
        return UNKNOWN
    return x.replace((x.shape[1], x.shape[0], *x.shape[2:])) if batch_first else x


@implements("torch.nn.utils.rnn", "pack_padded_sequence")
def _packed(
    m: object,
    input: Value,
    lengths: Value,
    batch_first: Value = False,
    enforce_sorted: Value = True,
) -> Value:
    padded = _swapped(input, batch_first)
    return Packed(padded) if type(padded) is Array else UNKNOWN


@implements("torch.nn.utils.rnn", "pad_packed_sequence")
def _padded(
    m: Machine,
    sequence: Value,
    batch_first: Value = False,
    padding_value: Value = 0.0,
    total_length: Value = None,
) -> Value:
    if type(sequence) is not Packed:
        return UNKNOWN
    time = total_length if isinstance(total_length, Dim) else dims.unknown_size()
    padded = sequence.padded.replace((time, *sequence.padded.shape[1:]))
    return _swapped(padded, batch_first), Array(padded.shape[1:2], INT64, library=TORCH)
