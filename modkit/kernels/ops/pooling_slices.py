"""Pooling as elementwise arithmetic on strided slices."""

import math
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.attributes import Attributes
from modkit.kernels.dispatching.barrier import stored
from modkit.kernels.dispatching.operation import why_not_shapes
from modkit.kernels.dispatching.registry import ForwardChoice
from modkit.kernels.ops.channels import enter, leave
from modkit.kernels.ops.pooling import (
    MaxPool,
    MaxPoolGrad,
    MaxPoolTake,
    MaxPoolWinners,
    Pool,
    SumPool,
    SumPoolGrad,
)
from modkit.kernels.ops.sliding import Sliding

_MOST_SLICES = 49


def _kept(x: Array, store: bool) -> Array:
    return stored(x) if store else x


def maxima(op: MaxPool, x: Array, *, store: bool = True) -> Array:
    """Each window's maximum. Without ``store``, XLA is free to fuse it with what follows."""
    return leave(_kept(reduce(lax.max, Sliding.of(op).taps(enter(x), op.lowest)), store), op.dtype)


def winners_of(op: MaxPoolWinners, x: Array, *, store: bool = True) -> Array:
    """Which element of each window is its maximum."""
    sliding = Sliding.of(op.pool)
    best, *rest = sliding.taps(enter(x), op.pool.lowest)
    winner = jnp.broadcast_to(sliding.first_inside().astype(op.out_dtype), best.shape)
    for element, tap in enumerate(rest, 1):
        wins = (tap > best) | jnp.isnan(tap)
        winner, best = jnp.where(wins, element, winner), lax.select(wins, tap, best)
    return leave(_kept(winner, store), op.out_dtype)


def taken(op: MaxPoolTake, tangent: Array, winners: Array) -> Array:
    """The tangent of each window's winner."""
    winners = enter(winners)
    result, *rest = Sliding.of(op.pool).taps(enter(tangent))
    for element, tap in enumerate(rest, 1):
        result = lax.select(winners == element, tap, result)
    return leave(result, op.out_dtype)


def max_grad(op: MaxPoolGrad, grad: Array, winners: Array, *, store: bool = True) -> Array:
    """For each element, the sum of the gradients of the windows that it won."""

    def share(elements: np.ndarray[Any, Any], won: Array, grad: Array) -> Array:
        return jnp.where(won == elements.astype(won.dtype), grad, 0)

    results = enter(winners), _kept(enter(grad), store)
    spread = Sliding.of(op.pool).spread(op.out_shape[2:], share, *results, store=store)
    return leave(spread, op.out_dtype)


def sums(op: SumPool, x: Array) -> Array:
    """Each window's sum."""
    return leave(reduce(lax.add, Sliding.of(op).taps(enter(x))), op.dtype)


def sum_grad(op: SumPoolGrad, grad: Array) -> Array:
    """For each element, the sum of the gradients of the windows that hold it."""

    def share(elements: np.ndarray[Any, Any], grad: Array) -> Array:
        return jnp.where(elements >= 0, grad, 0)

    return leave(
        Sliding.of(op.pool).spread(op.out_shape[2:], share, stored(enter(grad))), op.out_dtype
    )


def why_not_slices(op: Any, attrs: Attributes, hint: ForwardChoice) -> str | None:
    """The reason for which a pooling operation is not unrolled, if there is one."""
    pool: Pool = op if isinstance(op, Pool) else op.pool
    if reason := why_not_shapes(pool.input_shape, pool.out_shape):
        return reason
    sliding = Sliding.of(pool)
    slices = math.prod(sliding.reach) if isinstance(op, MaxPoolGrad | SumPoolGrad) else sliding.area
    if slices > _MOST_SLICES:
        return f"would unroll {slices} slices, over {_MOST_SLICES}"
    return None
