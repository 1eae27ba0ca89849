"""A plain cell's step in two parts, each of which XLA turns into vector code.

It does not vectorise a loop with several transcendental functions in it. So the first part takes
one ``tanh`` of all the gates, as ``sigmoid(x) = (1 + tanh(x / 2)) / 2`` allows, and the second
works on the result. That result is all that a backward pass needs besides the state.
"""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit.kernels.ops.recurrent import Recurrence, State

Gates: TypeAlias = tuple[Array, ...]
"""The squashed sums. A GRU's keep the input's share of the new gate, and ``from_h`` follows."""

_SCALES = {"rnn": (1.0,), "gru": (0.5, 0.5, 0.0), "lstm": (0.5, 0.5, 1.0, 0.5)}


def _scales(recurrence: Recurrence, like: Array) -> np.ndarray[Any, Any]:
    """Each column's factor inside the ``tanh``, or 0 where there is none."""
    each_gate = np.array(_SCALES[recurrence.kind], like.dtype)
    return np.repeat(each_gate, like.shape[-1] // recurrence.gates)


def squash(recurrence: Recurrence, from_x: Array, from_h: Array) -> Gates:
    """The gates, from the two products with their biases."""
    if recurrence.nonlinearity == "relu":
        return (jax.nn.relu(from_x + from_h),)
    scales = _scales(recurrence, from_x)
    squashed = jnp.tanh(scales * (from_x + from_h))
    if recurrence.kind == "gru":
        return jnp.where(scales > 0, squashed, from_x), from_h
    return (squashed,)


def squash_gradients(recurrence: Recurrence, gates: Gates, grads: Gates) -> Gates:
    """The gradients of ``from_x`` and of ``from_h``, given once if they are the same."""
    if recurrence.nonlinearity == "relu":
        return (jnp.where(gates[0] > 0, grads[0], 0),)
    scales = _scales(recurrence, gates[0])
    of_sums = grads[0] * scales * (1 - gates[0] * gates[0])
    if recurrence.kind == "gru":
        return tuple(jnp.where(scales > 0, of_sums, grad) for grad in grads)
    return (of_sums,)


def update(recurrence: Recurrence, gates: Gates, state: State) -> State:
    """The next state."""
    blocks = jnp.split(gates[0], recurrence.gates, -1)
    if recurrence.kind == "rnn":
        return (blocks[0],)
    if recurrence.kind == "gru":
        reset, keep, x_new = blocks
        new = jnp.tanh(x_new + _sigmoid(reset) * jnp.split(gates[1], 3, -1)[2])
        return (new + _sigmoid(keep) * (state[0] - new),)
    admit, forget, new, show = blocks
    c = _sigmoid(forget) * state[1] + _sigmoid(admit) * new
    return _sigmoid(show) * jnp.tanh(c), c


def _sigmoid(squashed: Array) -> Array:
    return 0.5 + 0.5 * squashed
