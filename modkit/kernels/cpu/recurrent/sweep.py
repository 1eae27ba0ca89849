"""Recurrent sweeps whose loops hold one small product a step, and nothing that can wait.

A loop that overwrites the array that it reads keeps what it read `stored`. Otherwise XLA fuses the
read into later arithmetic, and then copies the whole array at every step.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit.kernels.cpu.arrays import broadcasting, stored, transposed_product
from modkit.kernels.cpu.bfloat16 import is_native, kept_in, product_dtype, rounded
from modkit.kernels.cpu.recurrent.gates import Gates, squash, squash_gradients, update
from modkit.kernels.dispatching.attributes import Attributes, derivatives
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice, Implementation
from modkit.kernels.ops.product import inner, operand_dtype, product
from modkit.kernels.ops.recurrent import Recurrence, State, Sweep, Weights, where_live

Arrays: TypeAlias = tuple[Array, ...]
Saved: TypeAlias = tuple[Array, Arrays, Array | None, Gates, State]
"""The input, the weights, the mask, every step's gates, and the states around the steps."""

_PLAIN = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_STEPS_TO_REPAY_A_COPY = 8


class _Cell:
    """A sweep's weights, laid out for its loop."""

    def __init__(self, op: Sweep, weights: Arrays, differentiated: bool = False) -> None:
        self.recurrence, self.dtype = op.recurrence, op.rounding
        self.weights: Weights = dict(zip(op.weights, weights, strict=True))
        # XLA repacks a product's right side at every step, and faster if it is not transposed.
        # A single step has no loop, so XLA makes no copy, and a holder makes it once.
        repaid = not 1 < op.shape[0] < _STEPS_TO_REPAY_A_COPY
        rows = self.weights["weight_hh"]
        self.axes, self.matrix = ("io", rows.T) if repaid else ("oi", rows)
        if not differentiated:  # JAX would sum this copy's gradient over time in its own dtype
            self.matrix = kept_in(self.matrix, self.dtype)

    def from_inputs(self, xs: Array) -> Array:
        return inner(lax.collapse(xs, 0, 2), self.weights["weight_ih"], self.dtype).reshape(
            *xs.shape[:2], -1
        )

    def gates(self, h: Array, from_x: Array) -> Gates:
        from_h = product(f"ni,{self.axes}->no", h, self.matrix, self.dtype)
        bias_ih, bias_hh = self.weights.get("bias_ih", 0.0), self.weights.get("bias_hh", 0.0)
        return stored(squash(self.recurrence, from_x + bias_ih, from_h + bias_hh))


def _scan(op: Sweep, xs: Array, initial: State, weights: Arrays, live: Array | None) -> Arrays:
    cell = _Cell(op, weights, derivatives() == "any")

    def step(state: State, from_x: Array) -> State:
        return update(op.recurrence, cell.gates(state[0], from_x), state)

    return op.scan(step, initial, cell.from_inputs(xs), live)


def _read(arrays: Any, time: Array) -> Any:
    read = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda array: read(array, time), arrays)


def _write(arrays: Arrays, items: Arrays, time: Array) -> Arrays:
    write = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)
    return tuple(write(array, item, time) for array, item in zip(arrays, items, strict=True))


@broadcasting()
def _forward(
    op: Sweep, xs: Array, initial: State, weights: Arrays, live: Array | None
) -> tuple[Arrays, Saved]:
    """Writes each step's gates over its input product.

    Of the states, which are one more than the steps, the initial one is at the end where the
    sweep starts.
    """
    cell, steps, shift = _Cell(op, weights), op.shape[0], int(not op.reverse)

    def step(count: Array, carry: tuple[State, Gates, State]) -> tuple[State, Gates, State]:
        state, all_gates, states = carry
        time = steps - 1 - count if op.reverse else count
        gates = cell.gates(state[0], _read(all_gates[0], time))
        state = where_live(_read(live, time), update(op.recurrence, gates, state), state)
        return state, _write(all_gates, gates, time), _write(states, state, time + shift)

    from_xs = cell.from_inputs(xs)
    all_gates = (from_xs, jnp.zeros_like(from_xs)) if op.recurrence.kind == "gru" else (from_xs,)
    states = tuple(lax.broadcast(part, (steps + 1,)) for part in initial)
    final, all_gates, states = lax.fori_loop(0, steps, step, (initial, all_gates, states))
    return (states[0][shift : shift + steps], *final), (xs, weights, live, all_gates, states)


@broadcasting()
def _backward(op: Sweep, saved: Saved, grads: Arrays) -> tuple[Array, State, Arrays, None]:
    """Writes the gradients of each step's products over its gates, and sums over time last."""
    xs, weights, live, all_gates, states = saved
    named, steps, shift = dict(zip(op.weights, weights, strict=True)), op.shape[0], int(op.reverse)
    weight_hh = kept_in(named["weight_hh"], op.rounding)

    def step(count: Array, carry: tuple[State, Gates]) -> tuple[State, Gates]:
        (of_h, *of_rest), all_gates = carry
        time = count if op.reverse else steps - 1 - count
        gates, before, of_h = stored(
            (_read(all_gates, time), _read(states, time + shift), of_h + _read(grads[0], time))
        )

        def advance(gates: Gates, state: State) -> State:
            return where_live(_read(live, time), update(op.recurrence, gates, state), state)

        of_gates, (of_h, *of_rest) = jax.vjp(advance, gates, before)[1]((of_h, *of_rest))
        of_products = squash_gradients(op.recurrence, gates, of_gates)
        of_h = of_h + product("no,oi->ni", of_products[-1], weight_hh, op.rounding)
        return (of_h, *of_rest), _write(all_gates, of_products, time)

    of_initial, of_products = lax.fori_loop(0, steps, step, (tuple(grads[1:]), all_gates))
    of_xs = product(
        "no,oi->ni", lax.collapse(of_products[0], 0, 2), named["weight_ih"], op.rounding
    )
    of_weights = _weight_gradients(op, xs, states[0][shift : shift + steps], of_products)
    return of_xs.reshape(xs.shape), of_initial, tuple(of_weights[name] for name in op.weights), None


def _weight_gradients(op: Sweep, xs: Array, hs: Array, of_products: Gates) -> Weights:
    """Sums over time and the batch, given what each step multiplied and the products' gradients."""
    grads = [lax.collapse(each, 0, 2) for each in of_products]

    def summed(inputs: Array, grad: Array) -> Array:
        return stored(transposed_product(stored(lax.collapse(inputs, 0, 2)), grad, op.rounding)).T

    if len(grads) == 1:
        ih, hh = jnp.split(summed(jnp.concatenate([xs, hs], -1), grads[0]), [xs.shape[-1]], -1)
    else:
        ih, hh = summed(xs, grads[0]), summed(hs, grads[1])
    return dict(zip(_PLAIN, (ih, hh, grads[0].sum(0), grads[-1].sum(0)), strict=True))


_in_place = jax.custom_vjp(_scan, nondiff_argnums=(0,))
_in_place.defvjp(_forward, _backward)


def _run(
    sweep: Callable[..., Arrays],
    op: Sweep,
    xs: Array,
    initial: State,
    weights: Arrays,
    live: Array | None,
) -> Arrays:
    """Without half-precision products it rounds the inputs and weights once, before the loop."""
    dtype = operand_dtype(op.rounding)
    if not is_native(dtype):
        xs = rounded(xs, dtype)
        weights = tuple(rounded(each, dtype) if each.ndim == 2 else each for each in weights)
    return sweep(replace(op, rounded_to=product_dtype(dtype)), xs, initial, weights, live)


def _refuse(op: Sweep, attrs: Attributes, hint: ForwardChoice) -> str | None:
    plain = Recurrence(op.recurrence.kind, op.recurrence.nonlinearity)
    if op.recurrence != plain or set(op.weights).difference(_PLAIN):
        return "takes no projection, peepholes, layer norm, coupled gates or clipping"
    return why_not_shapes(op.shape, op.sizes)


IMPLEMENTATIONS = [
    Implementation(
        "in_place", Sweep, partial(_run, _in_place), _refuse, "cpu", derivatives="reverse"
    ),
    Implementation("one_tanh", Sweep, partial(_run, _scan), _refuse, "cpu"),
]
