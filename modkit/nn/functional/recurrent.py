"""Recurrent cells run over a sequence: stacked, in both directions, and with padding."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from modkit import kernels
from modkit.core.state.cells import Operand
from modkit.core.state.host_reports import check_range
from modkit.errors import ArgumentError, ShapeError
from modkit.kernels.ops.recurrent import Recurrence, State, Sweep
from modkit.nn.arguments import check_number
from modkit.nn.functional import dropouts
from modkit.nn.functional.recurrent_cells import (
    CellWeights,
    Nonlinearity,
    check_features,
    check_ordered,
    read_state,
    read_weights,
    state_sizes,
)
from modkit.nn.inputs import Lengths, check_shape, inexact, lengths_of, widened


def rnn(
    input: Operand,
    hx: Operand | None,
    weights: Sequence[CellWeights],
    *,
    batch_first: bool,
    bidirectional: bool = False,
    dropout: float = 0.0,
    lengths: Lengths | None = None,
    nonlinearity: Nonlinearity = "tanh",
) -> tuple[Array, Array]:
    """:class:`~modkit.nn.RNN`, with the weights of each layer's directions in turn.

    ``dropout`` always applies: pass 0 in evaluation.
    """
    recurrence = Recurrence("rnn", nonlinearity)
    output, state = _run(
        recurrence, input, hx, weights, batch_first, bidirectional, dropout, lengths
    )
    return output, state[0]


def gru(
    input: Operand,
    hx: Operand | None,
    weights: Sequence[CellWeights],
    *,
    batch_first: bool,
    bidirectional: bool = False,
    dropout: float = 0.0,
    lengths: Lengths | None = None,
) -> tuple[Array, Array]:
    """:class:`~modkit.nn.GRU`, with the arguments of :func:`rnn`."""
    recurrence = Recurrence("gru")
    output, state = _run(
        recurrence, input, hx, weights, batch_first, bidirectional, dropout, lengths
    )
    return output, state[0]


def lstm(
    input: Operand,
    hx: tuple[Operand, Operand] | None,
    weights: Sequence[CellWeights],
    *,
    batch_first: bool,
    bidirectional: bool = False,
    dropout: float = 0.0,
    lengths: Lengths | None = None,
    cifg: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
) -> tuple[Array, tuple[Array, Array]]:
    """:class:`~modkit.nn.LSTM`, with the arguments of :func:`rnn` and of :func:`lstm_cell`."""
    recurrence = Recurrence("lstm", cifg=cifg, cell_clip=cell_clip, proj_clip=proj_clip)
    output, state = _run(
        recurrence, input, hx, weights, batch_first, bidirectional, dropout, lengths
    )
    return output, (state[0], state[1])


def _run(
    recurrence: Recurrence,
    x: Operand,
    hx: Operand | Sequence[Operand] | None,
    weights: Sequence[CellWeights],
    batch_first: bool,
    bidirectional: bool,
    dropout: float,
    lengths: Lengths | None,
) -> tuple[Array, State]:
    op = recurrence.kind
    check_number("dropout", dropout, 0, 1, op=op)
    x = inexact(x, op=op)
    if x.ndim not in (2, 3):
        axes = "batch, time" if batch_first else "time, batch"
        raise ShapeError(f"takes ({axes}, features) or (time, features), got {x.shape}", op=op)
    directions = 2 if bidirectional else 1
    cells = _read_stack(recurrence, weights, directions)
    check_features(x.shape, cells[0], op=op)

    time_axis = 1 if batch_first and x.ndim == 3 else 0
    x = jnp.swapaxes(x, 0, time_axis)
    steps, batch = x.shape[0], x.shape[1:-1]
    sizes = state_sizes(recurrence, cells[0])
    shapes = [(len(cells), *batch, size) for size in sizes]
    initial = read_state(hx, shapes, x, op=op)
    dtype = jnp.result_type(x, cells[0]["weight_ih"], *initial)
    check_ordered(recurrence, cells[0], dtype, op=op)
    live, valid = (None, None) if lengths is None else _read_lengths(lengths, steps, batch, op)

    # Half precision would round away small updates of the state, and of the weights' gradients.
    x = widened(x.astype(dtype))
    # An RNN's state lives on only through its product, which must not round it either.
    rounded_to = x.dtype if recurrence.kind == "rnn" else dtype
    if not batch:
        x, initial = x[:, None], tuple(part[:, None] for part in initial)
    if live is not None:
        # Padding may hold anything, and a NaN there would reach the weights' gradients.
        x = jnp.where(live, x, 0)
    finals = []
    for first in range(0, len(cells), directions):
        if first and dropout:
            x = dropouts.dropout(x, dropout)
        outputs = []
        for index in range(first, first + directions):
            names, reverse = tuple(cells[index]), index > first
            sweep = Sweep(recurrence, x.shape, x.dtype, sizes, names, reverse, rounded_to)
            state = tuple(part[index].astype(x.dtype) for part in initial)
            arrays = tuple(array.astype(x.dtype) for array in cells[index].values())
            output, *final = kernels.dispatch(sweep, x, state, arrays, live)
            finals.append(final)
            outputs.append(output if live is None else jnp.where(live, output, 0))
        x = jnp.concatenate(outputs, axis=-1)

    results = [x if batch else x[:, 0]]
    for part, shape in enumerate(shapes):
        results.append(jnp.reshape(jnp.stack([final[part] for final in finals]), shape))
    if valid is not None:
        results = [jnp.where(valid[..., None], result, jnp.nan) for result in results]
    results = [result.astype(dtype) for result in results]
    return jnp.swapaxes(results[0], 0, time_axis), tuple(results[1:])


def _read_stack(
    recurrence: Recurrence, weights: Sequence[CellWeights], directions: int
) -> list[dict[str, Array]]:
    """Every cell's arrays, refused unless each layer takes what the one below it gives."""
    op = recurrence.kind
    if len(weights) == 0 or len(weights) % directions:
        raise ArgumentError(
            f"needs {directions} CellWeights for each layer, got {len(weights)} in all", op=op
        )
    cells = [read_weights(recurrence, each, op=op) for each in weights]
    rows, input_size = cells[0]["weight_ih"].shape
    output_size = cells[0]["weight_hh"].shape[1]
    for index, cell in enumerate(cells):
        features = input_size if index < directions else directions * output_size
        check_shape(f"weights[{index}].weight_ih", cell["weight_ih"], (rows, features), op=op)
        check_shape(f"weights[{index}].weight_hh", cell["weight_hh"], (rows, output_size), op=op)
    return cells


def _read_lengths(
    lengths: Lengths, steps: int, batch: tuple[int, ...], op: str
) -> tuple[Array, Array]:
    """Which ``(time, rows, 1)`` inputs are not padding, and which lengths are in range."""
    counts = lengths_of(lengths, "lengths", op=op)
    check_shape("lengths", counts, batch, op=op)
    valid = check_range(counts, steps + 1, "length", op=op)
    return (jnp.arange(steps)[:, None] < counts.reshape(1, -1))[..., None], valid
