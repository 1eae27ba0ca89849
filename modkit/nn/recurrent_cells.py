"""Recurrent cells: one step each, for loops that the caller writes."""

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter
from modkit.errors import ArgumentError
from modkit.kernels.ops.recurrent import Recurrence
from modkit.nn import init, resetting
from modkit.nn.arguments import Device, DType, check_choice, check_int, place
from modkit.nn.functional.recurrent_cells import (
    CellWeights,
    Nonlinearity,
    check_options,
    gru_cell,
    lstm_cell,
    rnn_cell,
)


def new_weights(
    recurrence: Recurrence,
    input_size: int,
    hidden_size: int,
    bias: bool,
    proj_size: int = 0,
    peephole: bool = False,
    layer_norm: bool = False,
    *,
    op: str,
) -> dict[str, Parameter]:
    """One cell's parameters, in PyTorch's order, under the names of ``CellWeights``."""
    check_int("input_size", input_size, op=op)
    check_int("hidden_size", hidden_size, op=op)
    check_choice("bias", bias, (True, False), op=op)
    check_int("proj_size", proj_size, 0, op=op)
    if proj_size and proj_size >= hidden_size:
        raise ArgumentError(
            f"needs proj_size below hidden_size, {hidden_size}, got {proj_size}", op=op
        )
    check_options(recurrence, proj_size > 0, op=op)

    def drawn(*shape: int) -> Parameter:
        return Parameter(init.fan_in_uniform(shape, hidden_size))

    rows = recurrence.gates * hidden_size
    weights = {
        "weight_ih": drawn(rows, input_size),
        "weight_hh": drawn(rows, proj_size or hidden_size),
    }
    if bias:
        weights["bias_ih"] = drawn(rows)
        weights["bias_hh"] = drawn(rows)
    if proj_size:
        weights["weight_hr"] = drawn(proj_size, hidden_size)
    if peephole:
        weights["weight_ch"] = drawn(rows - hidden_size)
    if layer_norm:
        weights["weight_ln"] = Parameter(init.ones((rows,)))
    return weights


class RNNCellBase(Module):
    """What the three cells share."""

    def __init__(self, input_size: int, hidden_size: int, weights: dict[str, Parameter]) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self.bias = "bias_ih" in weights
        self.weight_ih = weights["weight_ih"]
        self.weight_hh = weights["weight_hh"]
        self.bias_ih = weights.get("bias_ih")
        self.bias_hh = weights.get("bias_hh")

    def reset_parameters(self) -> None:
        """Draw the weights afresh, as the constructor does."""
        weights = {name: getattr(self, name, None) for name in CellWeights._fields}
        resetting.recurrent_cell(weights, self.hidden_size)


class RNNCell(RNNCellBase):
    """``h' = tanh(W_ih x + b_ih + W_hh h + b_hh)``, or with ``relu``.

    From ``(batch, input_size)`` or ``(input_size,)`` and a state, by default zeros, to the next.

    The weights and biases start uniform within ``±1 / sqrt(hidden_size)``.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        bias: Whether the gates have biases.
        nonlinearity: ``"tanh"`` or ``"relu"``.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Nonlinearity = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        recurrence = Recurrence("rnn", nonlinearity)
        weights = new_weights(recurrence, input_size, hidden_size, bias, op="RNNCell")
        super().__init__(input_size, hidden_size, weights)
        self.nonlinearity: Nonlinearity = nonlinearity
        place(self, device, dtype)

    def forward(self, x: Operand, hx: Operand | None = None) -> Array:
        weights = CellWeights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return rnn_cell(x, hx, weights, self.nonlinearity)


class GRUCell(RNNCellBase):
    """A gated recurrent unit.

    It is called as :class:`RNNCell` is, and computes::

        r = sigmoid(W_ir x + b_ir + W_hr h + b_hr)
        z = sigmoid(W_iz x + b_iz + W_hz h + b_hz)
        n = tanh(W_in x + b_in + r * (W_hn h + b_hn))
        h' = (1 - z) * n + z * h

    The weights and biases start uniform within ``±1 / sqrt(hidden_size)``.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        bias: Whether the gates have biases.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        weights = new_weights(Recurrence("gru"), input_size, hidden_size, bias, op="GRUCell")
        super().__init__(input_size, hidden_size, weights)
        place(self, device, dtype)

    def forward(self, x: Operand, hx: Operand | None = None) -> Array:
        weights = CellWeights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return gru_cell(x, hx, weights)


class LSTMCell(RNNCellBase):
    """A long short-term memory cell, from an input and ``(h, c)`` to the next ``(h, c)``.

    The keyword options are Arm Compute Library's ``LSTMParams``. All are off by default, which
    gives PyTorch's cell. With all on but ``cifg``::

        gate(k, s) = norm(W_ik x + W_hk h + p_k * s) * scale_k + b_ik + b_hk
        i, f, g = sigmoid(gate(i, c)), sigmoid(gate(f, c)), tanh(gate(g, 0))
        c' = clip(f * c + i * g, cell_clip)
        h' = clip(W_hr (sigmoid(gate(o, c')) * tanh(c')), proj_clip)

    ``peephole`` adds ``p`` (``weight_ch``), ``layer_norm`` the norm and its scale (``weight_ln``),
    and ``proj_size`` ``W_hr`` (``weight_hr``). ``cifg`` sets ``i = 1 - f`` and drops the input
    gate's rows from every weight. A clip of 0 is off.

    The input is ``(batch, input_size)`` or ``(input_size,)``. The weights and biases start uniform
    within ``±1 / sqrt(hidden_size)``, and the norm's scale at 1.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        bias: Whether the gates have biases.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        proj_size: int = 0,
        peephole: bool = False,
        cifg: bool = False,
        layer_norm: bool = False,
        cell_clip: float = 0.0,
        proj_clip: float = 0.0,
    ) -> None:
        recurrence = Recurrence("lstm", cifg=cifg, cell_clip=cell_clip, proj_clip=proj_clip)
        weights = new_weights(
            recurrence,
            input_size,
            hidden_size,
            bias,
            proj_size,
            peephole,
            layer_norm,
            op="LSTMCell",
        )
        super().__init__(input_size, hidden_size, weights)
        self.proj_size, self.cifg = proj_size, cifg
        self.peephole, self.layer_norm = peephole, layer_norm
        self.cell_clip, self.proj_clip = cell_clip, proj_clip
        self.weight_hr = weights.get("weight_hr")
        self.weight_ch = weights.get("weight_ch")
        self.weight_ln = weights.get("weight_ln")
        place(self, device, dtype)

    def forward(self, x: Operand, hx: tuple[Operand, Operand] | None = None) -> tuple[Array, Array]:
        weights = CellWeights(
            self.weight_ih,
            self.weight_hh,
            self.bias_ih,
            self.bias_hh,
            self.weight_hr,
            self.weight_ch,
            self.weight_ln,
        )
        return lstm_cell(
            x, hx, weights, cifg=self.cifg, cell_clip=self.cell_clip, proj_clip=self.proj_clip
        )
