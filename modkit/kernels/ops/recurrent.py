"""The equations of RNN, GRU and LSTM cells, and one cell's sweep over a sequence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.dispatching.attributes import autocast
from modkit.kernels.dispatching.operation import DType, Operation, Shape
from modkit.kernels.ops.linear import linear
from modkit.kernels.ops.normalization import Norm

State: TypeAlias = tuple[Array, ...]
"""``(h,)``, or ``(h, c)`` for an LSTM."""
Weights: TypeAlias = dict[str, Array]
"""The fields of :class:`~modkit.nn.functional.CellWeights` that are present, by name."""

# The value that Arm Compute Library normalises gates with.
_LAYER_NORM_EPS = 1e-8


@dataclass(frozen=True)
class Recurrence:
    """Which equations a cell follows."""

    kind: Literal["rnn", "gru", "lstm"]
    nonlinearity: str = "tanh"
    cifg: bool = False
    cell_clip: float = 0.0
    proj_clip: float = 0.0

    @property
    def gates(self) -> int:
        """How many blocks of ``hidden_size`` rows its weights have."""
        if self.kind == "lstm":
            return 3 if self.cifg else 4
        return 3 if self.kind == "gru" else 1


@dataclass(frozen=True)
class Sweep(Operation):
    """Runs one cell over ``xs`` ``(time, batch, features)``.

    Its other operands are the initial state, a tuple of ``(batch, size)``; a tuple of weights; and
    None, or a mask ``(time, batch, 1)`` that is false where a row keeps its state. The results are
    ``h`` after every step, then each part of the last state.
    """

    recurrence: Recurrence
    shape: Shape
    dtype: DType
    """Of every operand but the mask."""
    sizes: tuple[int, ...]
    """The width of each part of the state."""
    weights: tuple[str, ...]
    """Their names, as in :class:`~modkit.nn.functional.CellWeights`."""
    reverse: bool = False
    rounded_to: DType | None = None
    """The dtype to multiply in, if the operands were widened from it."""

    @property
    def rounding(self) -> DType:
        """The dtype that its products round their operands to."""
        return self.dtype if self.rounded_to is None else self.rounded_to

    @property
    def out_shape(self) -> tuple[Shape, ...]:
        steps, batch, _ = self.shape
        return (steps, batch, self.sizes[0]), *[(batch, size) for size in self.sizes]

    @property
    def out_dtype(self) -> tuple[DType, ...]:
        return (self.dtype,) * (1 + len(self.sizes))

    def reference(
        self, xs: Array, initial: State, weights: tuple[Array, ...], live: Array | None
    ) -> tuple[Array, ...]:
        named = dict(zip(self.weights, weights, strict=True))
        # A scan's carry must be split over devices as its updates are, which is as the batch is.
        like_batch = jnp.zeros_like(jnp.sum(xs, axis=(0, -1)))[..., None]
        start = tuple(part + like_batch for part in initial)
        with autocast(None if self.rounding == self.dtype else self.rounding):
            from_xs = linear(xs, named["weight_ih"], None)
            return self.scan(partial(advance, self.recurrence, named), start, from_xs, live)

    def scan(
        self, step: Callable[[State, Array], State], initial: State, xs: Array, live: Array | None
    ) -> tuple[Array, ...]:
        """The results, given a function from a state and an item of ``xs`` to the next state."""

        def masked(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
            state = where_live(inputs[1], step(state, inputs[0]), state)
            return state, state[0]

        final, outputs = lax.scan(masked, initial, (xs, live), reverse=self.reverse)
        return outputs, *final


def where_live(live: Array | None, after: State, before: State) -> State:
    """The state after a step, in which the rows that are not ``live`` take no part."""
    if live is None:
        return after
    return tuple(jnp.where(live, new, old) for new, old in zip(after, before, strict=True))


def advance(recurrence: Recurrence, weights: Weights, state: State, from_x: Array) -> State:
    """The state after one more input, given that input's product with ``weight_ih``."""
    from_h = linear(state[0], weights["weight_hh"], None)
    # Every vector gets the batch's axis, for jax_numpy_rank_promotion="raise".
    leading = tuple(range(from_h.ndim - 1))
    vectors = {name: jnp.expand_dims(w, leading) for name, w in weights.items() if w.ndim == 1}
    bias_ih, bias_hh = vectors.get("bias_ih", 0.0), vectors.get("bias_hh", 0.0)
    if recurrence.kind == "lstm":
        h, c = _advance_lstm(recurrence, vectors, from_x + from_h, bias_ih + bias_hh, state[1])
        if "weight_hr" in weights:
            h = _clip(linear(h, weights["weight_hr"], None), recurrence.proj_clip)
        return h, c
    from_x, from_h = from_x + bias_ih, from_h + bias_hh
    if recurrence.kind == "rnn":
        total = from_x + from_h
        return (jnp.tanh(total) if recurrence.nonlinearity == "tanh" else jax.nn.relu(total),)
    x_reset, x_update, x_new = jnp.split(from_x, 3, axis=-1)
    h_reset, h_update, h_new = jnp.split(from_h, 3, axis=-1)
    update = jax.nn.sigmoid(x_update + h_update)
    new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
    return (new + update * (state[0] - new),)


def _advance_lstm(
    recurrence: Recurrence, weights: Weights, sums: Array, bias: Array | float, c: Array
) -> State:
    # Counted from the end, a gate has the same index with and without the input gate.
    input_gate, forget_gate, cell_gate, output_gate = -4, -3, -2, -1
    count = recurrence.gates
    totals = jnp.split(sums, count, axis=-1)
    biases = jnp.split(jnp.broadcast_to(bias, sums.shape), count, axis=-1)

    def gate(index: int, seen: Array | None = None) -> Array:
        total = totals[index]
        if seen is not None and "weight_ch" in weights:
            peepholes = jnp.split(weights["weight_ch"], count - 1, axis=-1)
            total = total + seen * peepholes[index if index == output_gate else index + 1]
        if "weight_ln" in weights:
            norm = Norm(total.shape, total.dtype, (), 1, _LAYER_NORM_EPS)
            gain = jnp.split(weights["weight_ln"], count, axis=-1)[index]
            total = norm.reference(total, None, None)[0] * gain
        return total + biases[index]

    forget = jax.nn.sigmoid(gate(forget_gate, c))
    admit = 1 - forget if recurrence.cifg else jax.nn.sigmoid(gate(input_gate, c))
    c = _clip(forget * c + admit * jnp.tanh(gate(cell_gate)), recurrence.cell_clip)
    return jax.nn.sigmoid(gate(output_gate, c)) * jnp.tanh(c), c


def _clip(x: Array, limit: float) -> Array:
    return jnp.clip(x, -limit, limit) if limit else x
