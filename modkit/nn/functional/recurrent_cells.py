"""One step of an RNN, a GRU or an LSTM: its functions, and the guards on their weights."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from modkit import kernels
from modkit.core.state.cells import Operand
from modkit.errors import ArgumentError, ShapeError
from modkit.kernels.ops.recurrent import Recurrence, State, advance
from modkit.nn.arguments import check_choice, check_number
from modkit.nn.inputs import check_shape, inexact, widened

Nonlinearity: TypeAlias = Literal["tanh", "relu"]


class CellWeights(NamedTuple):
    """The weights of one recurrent cell, with their gates stacked in PyTorch's order.

    That is reset, update, new for a GRU, and input, forget, cell, output for an LSTM, less the
    input gate under ``cifg``. The last three are an LSTM's, and each turns its option on.
    """

    weight_ih: Operand
    weight_hh: Operand
    bias_ih: Operand | None = None
    bias_hh: Operand | None = None
    weight_hr: Operand | None = None
    """The projection, ``(proj_size, hidden_size)``."""
    weight_ch: Operand | None = None
    """The peepholes: ``hidden_size`` numbers for each gate but the cell gate."""
    weight_ln: Operand | None = None
    """The layer norms' scales: ``hidden_size`` numbers for each gate."""


def rnn_cell(
    input: Operand, hx: Operand | None, weights: CellWeights, nonlinearity: Nonlinearity = "tanh"
) -> Array:
    """One step of :class:`~modkit.nn.RNNCell`. An ``hx`` of None is zeros."""
    return _run_cell(Recurrence("rnn", nonlinearity), input, hx, weights, "rnn_cell")[0]


def gru_cell(input: Operand, hx: Operand | None, weights: CellWeights) -> Array:
    """One step of :class:`~modkit.nn.GRUCell`. An ``hx`` of None is zeros."""
    return _run_cell(Recurrence("gru"), input, hx, weights, "gru_cell")[0]


def lstm_cell(
    input: Operand,
    hx: tuple[Operand, Operand] | None,
    weights: CellWeights,
    *,
    cifg: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
) -> tuple[Array, Array]:
    """One step of :class:`~modkit.nn.LSTMCell`, to ``(h, c)``. An ``hx`` of None is zeros."""
    recurrence = Recurrence("lstm", cifg=cifg, cell_clip=cell_clip, proj_clip=proj_clip)
    h, c = _run_cell(recurrence, input, hx, weights, "lstm_cell")
    return h, c


def _run_cell(
    recurrence: Recurrence,
    x: Operand,
    hx: Operand | Sequence[Operand] | None,
    weights: CellWeights,
    op: str,
) -> State:
    x = inexact(x, op=op)
    if x.ndim not in (1, 2):
        raise ShapeError(f"takes (batch, features) or (features,), got {x.shape}", op=op)
    arrays = read_weights(recurrence, weights, op=op)
    check_features(x.shape, arrays, op=op)
    shapes = [(*x.shape[:-1], size) for size in state_sizes(recurrence, arrays)]
    state = read_state(hx, shapes, x, op=op)
    dtype = jnp.result_type(x, arrays["weight_ih"], *state)
    check_ordered(recurrence, arrays, dtype, op=op)
    wide = {name: widened(array) for name, array in arrays.items()}
    from_x = kernels.linear(widened(x), wide["weight_ih"], None)
    after = advance(recurrence, wide, tuple(widened(part) for part in state), from_x)
    return tuple(part.astype(dtype) for part in after)


def check_options(recurrence: Recurrence, projected: bool, *, op: str) -> None:
    """Refuse options that make no sense."""
    check_choice("nonlinearity", recurrence.nonlinearity, ("tanh", "relu"), op=op)
    check_number("cell_clip", recurrence.cell_clip, 0, op=op)
    check_number("proj_clip", recurrence.proj_clip, 0, op=op)
    if recurrence.proj_clip and not projected:
        raise ArgumentError("has a proj_clip, but no projection to clip", op=op)


def check_ordered(
    recurrence: Recurrence, weights: dict[str, Array], dtype: DTypeLike, *, op: str
) -> None:
    """Refuse complex numbers where a step would compare them, or take their variance."""
    clipped = recurrence.cell_clip or recurrence.proj_clip
    needs_real = recurrence.nonlinearity == "relu" or clipped or "weight_ln" in weights
    if needs_real and jnp.issubdtype(dtype, jnp.complexfloating):
        raise ShapeError("takes no complex numbers with relu, clipping or a layer norm", op=op)


def read_weights(recurrence: Recurrence, weights: CellWeights, *, op: str) -> dict[str, Array]:
    """The weights that are present, by name, refused unless they fit together."""
    check_options(recurrence, weights.weight_hr is not None, op=op)
    weight_ih = inexact(weights.weight_ih, "weight_ih", op=op)
    if weight_ih.ndim != 2 or weight_ih.shape[0] % recurrence.gates:
        raise ShapeError(
            f"takes weight_ih of shape ({recurrence.gates} * hidden_size, input_size), "
            f"got {weight_ih.shape}",
            op=op,
        )
    rows = weight_ih.shape[0]
    hidden_size = rows // recurrence.gates
    output_size = hidden_size
    if weights.weight_hr is not None and weights.weight_hr.ndim == 2:
        output_size = weights.weight_hr.shape[0]
    arrays = {"weight_ih": weight_ih}
    for name, weight, shape, lstm_only in (
        ("weight_hr", weights.weight_hr, (output_size, hidden_size), True),
        ("weight_hh", weights.weight_hh, (rows, output_size), False),
        ("bias_ih", weights.bias_ih, (rows,), False),
        ("bias_hh", weights.bias_hh, (rows,), False),
        ("weight_ch", weights.weight_ch, (rows - hidden_size,), True),
        ("weight_ln", weights.weight_ln, (rows,), True),
    ):
        if weight is not None:
            if lstm_only and recurrence.kind != "lstm":
                raise ArgumentError(f"takes no {name}: only an LSTM does", op=op)
            arrays[name] = inexact(weight, name, op=op)
            check_shape(name, arrays[name], shape, op=op)
    return arrays


def check_features(shape: tuple[int, ...], weights: dict[str, Array], *, op: str) -> None:
    """Refuse an input whose last axis is not what ``weights`` take."""
    features = weights["weight_ih"].shape[1]
    if shape[-1] != features:
        raise ShapeError(f"takes {features} features, got {shape[-1]} in {shape}", op=op)


def state_sizes(recurrence: Recurrence, weights: dict[str, Array]) -> tuple[int, ...]:
    """The width of each part of the state."""
    rows, output_size = weights["weight_hh"].shape
    if recurrence.kind == "lstm":
        return output_size, rows // recurrence.gates
    return (output_size,)


def read_state(
    hx: Operand | Sequence[Operand] | None, shapes: list[tuple[int, ...]], x: Array, *, op: str
) -> State:
    """The caller's initial state, refused unless it has these shapes; by default, zeros."""
    if hx is None:
        return tuple(jnp.zeros(shape, x.dtype) for shape in shapes)
    parts = tuple(hx) if isinstance(hx, Sequence) else (hx,)
    if len(parts) != len(shapes):
        wanted = "a pair (h, c)" if len(shapes) == 2 else "one array"
        raise ShapeError(f"takes {wanted} as its state, got {len(parts)}", op=op)
    state = tuple(inexact(part, "state", op=op) for part in parts)
    check_shape("a hidden state", state[0], shapes[0], op=op)
    if len(shapes) == 2:
        check_shape("a cell state", state[1], shapes[1], op=op)
    return state
