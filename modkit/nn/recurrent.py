"""Recurrent layers over whole sequences."""

import warnings

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter
from modkit.kernels.ops.recurrent import Recurrence
from modkit.nn import resetting
from modkit.nn.arguments import Device, DType, check_choice, check_int, check_number, place
from modkit.nn.functional.recurrent import gru, lstm, rnn
from modkit.nn.functional.recurrent_cells import CellWeights, Nonlinearity
from modkit.nn.inputs import Lengths
from modkit.nn.recurrent_cells import new_weights


class RNNBase(Module):
    """What RNN, GRU and LSTM share: a cell's parameters for each layer and direction.

    They are attributes with PyTorch's names, such as ``weight_ih_l1_reverse``. Only the first
    layer's are known to a type checker; ``all_weights`` lists every one.
    """

    weight_ih_l0: Parameter
    weight_hh_l0: Parameter
    bias_ih_l0: Parameter
    bias_hh_l0: Parameter

    def __init__(
        self,
        recurrence: Recurrence,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int = 0,
        peephole: bool = False,
        layer_norm: bool = False,
    ) -> None:
        op = type(self).__name__
        check_int("num_layers", num_layers, op=op)
        check_choice("batch_first", batch_first, (True, False), op=op)
        check_number("dropout", dropout, 0, 1, op=op)
        if dropout and num_layers == 1:
            message = f"{op} drops out only between layers, so with one layer dropout does nothing"
            warnings.warn(message, stacklevel=3)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        directions = 2 if bidirectional else 1
        for index, suffix in enumerate(self._suffixes()):
            features = input_size if index < directions else directions * (proj_size or hidden_size)
            weights = new_weights(
                recurrence, features, hidden_size, bias, proj_size, peephole, layer_norm, op=op
            )
            for name, parameter in weights.items():
                setattr(self, name + suffix, parameter)

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer's directions in turn."""
        return [[each for each in cell if isinstance(each, Parameter)] for cell in self._weights()]

    def reset_parameters(self) -> None:
        """Draw the weights afresh, as the constructor does."""
        for weights in self._weights():
            resetting.recurrent_cell(weights._asdict(), self.hidden_size)

    def flatten_parameters(self) -> None:
        """Accepted for code from PyTorch, and has no effect: XLA chooses the layout."""

    def _suffixes(self) -> list[str]:
        directions = ("", "_reverse") if self.bidirectional else ("",)
        return [f"_l{layer}{each}" for layer in range(self.num_layers) for each in directions]

    def _weights(self) -> list[CellWeights]:
        optional = ("bias_ih", "bias_hh", "weight_hr", "weight_ch", "weight_ln")
        return [
            CellWeights(
                getattr(self, "weight_ih" + suffix),
                getattr(self, "weight_hh" + suffix),
                *[getattr(self, name + suffix, None) for name in optional],
            )
            for suffix in self._suffixes()
        ]


class RNN(RNNBase):
    """Layers of :class:`RNNCell`, from a sequence to ``(output, h_n)``.

    The input is ``(batch, time, input_size)`` if ``batch_first``, which has no default, and
    ``(time, batch, input_size)`` if not; or ``(time, input_size)``. The output has
    ``directions * hidden_size`` features. ``hx`` and ``h_n`` are always
    ``(num_layers * directions, batch, hidden_size)``.

    ``lengths``, one for each row, stands in for PyTorch's ``PackedSequence``. Each row then runs
    as if alone and unpadded, in both directions, and its output is zero past its length.

    The weights and biases start uniform within ``±1 / sqrt(hidden_size)``.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        bias: Whether the gates have biases.
        num_layers: How many cells are stacked, each on the outputs of the one below.
        batch_first: Whether the batch axis comes before time.
        dropout: The rate of dropout between layers, in training.
        bidirectional: Whether each layer has a second cell, which runs backwards.
        nonlinearity: ``"tanh"`` or ``"relu"``.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Nonlinearity = "tanh",
        bias: bool = True,
        *,
        batch_first: bool,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        recurrence = Recurrence("rnn", nonlinearity)
        super().__init__(
            recurrence,
            input_size,
            hidden_size,
            num_layers,
            bias,
            batch_first,
            dropout,
            bidirectional,
        )
        self.nonlinearity: Nonlinearity = nonlinearity
        place(self, device, dtype)

    def forward(
        self, x: Operand, hx: Operand | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Array, Array]:
        return rnn(
            x,
            hx,
            self._weights(),
            batch_first=self.batch_first,
            bidirectional=self.bidirectional,
            dropout=self.dropout if self.training else 0.0,
            lengths=lengths,
            nonlinearity=self.nonlinearity,
        )


class GRU(RNNBase):
    """Layers of :class:`GRUCell`, with the shapes and the ``lengths`` of :class:`RNN`.

    The weights and biases start uniform within ``±1 / sqrt(hidden_size)``.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        bias: Whether the gates have biases.
        num_layers: How many cells are stacked, each on the outputs of the one below.
        batch_first: Whether the batch axis comes before time.
        dropout: The rate of dropout between layers, in training.
        bidirectional: Whether each layer has a second cell, which runs backwards.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        batch_first: bool,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        recurrence = Recurrence("gru")
        super().__init__(
            recurrence,
            input_size,
            hidden_size,
            num_layers,
            bias,
            batch_first,
            dropout,
            bidirectional,
        )
        place(self, device, dtype)

    def forward(
        self, x: Operand, hx: Operand | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Array, Array]:
        return gru(
            x,
            hx,
            self._weights(),
            batch_first=self.batch_first,
            bidirectional=self.bidirectional,
            dropout=self.dropout if self.training else 0.0,
            lengths=lengths,
        )


class LSTM(RNNBase):
    """Layers of :class:`LSTMCell`, with its options, from a sequence to ``(output, (h_n, c_n))``.

    Shapes and ``lengths`` are those of :class:`RNN`. With ``proj_size``, the output and ``h`` have
    that width in place of ``hidden_size``.

    The weights and biases start uniform within ``±1 / sqrt(hidden_size)``.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        bias: Whether the gates have biases.
        num_layers: How many cells are stacked, each on the outputs of the one below.
        batch_first: Whether the batch axis comes before time.
        dropout: The rate of dropout between layers, in training.
        bidirectional: Whether each layer has a second cell, which runs backwards.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        batch_first: bool,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        peephole: bool = False,
        cifg: bool = False,
        layer_norm: bool = False,
        cell_clip: float = 0.0,
        proj_clip: float = 0.0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            Recurrence("lstm", cifg=cifg, cell_clip=cell_clip, proj_clip=proj_clip),
            input_size,
            hidden_size,
            num_layers,
            bias,
            batch_first,
            dropout,
            bidirectional,
            proj_size,
            peephole,
            layer_norm,
        )
        self.proj_size, self.cifg = proj_size, cifg
        self.peephole, self.layer_norm = peephole, layer_norm
        self.cell_clip, self.proj_clip = cell_clip, proj_clip
        place(self, device, dtype)

    def forward(
        self,
        x: Operand,
        hx: tuple[Operand, Operand] | None = None,
        *,
        lengths: Lengths | None = None,
    ) -> tuple[Array, tuple[Array, Array]]:
        return lstm(
            x,
            hx,
            self._weights(),
            batch_first=self.batch_first,
            bidirectional=self.bidirectional,
            dropout=self.dropout if self.training else 0.0,
            lengths=lengths,
            cifg=self.cifg,
            cell_clip=self.cell_clip,
            proj_clip=self.proj_clip,
        )
