"""Rotary position embeddings."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ArgumentError, ShapeError
from modkit.nn.arguments import check_int, check_positive
from modkit.nn.inputs import check_shape, floating, widened


def rotary_embedding(
    input: Operand,
    positions: Operand | None = None,
    base: float = 10000.0,
    *,
    interleaved: bool = False,
    rotary_dim: int | None = None,
    frequencies: Operand | Sequence[float] | None = None,
    scale: float = 1.0,
) -> Array:
    """Turn pair ``i`` of each token's features by ``position * base ** (-2 * i / rotary_dim)``.

    The arguments are those of :class:`~modkit.nn.RotaryEmbedding`. Here ``frequencies`` may also be
    traced, as when they are trained or depend on the sequence's length.
    """
    op = "rotary_embedding"
    x = floating(input, op=op)
    if x.ndim < 2:
        raise ShapeError(f"takes (..., time, features), got {x.shape}", op=op)
    if rotary_dim is None:
        rotary_dim = x.shape[-1]
        if rotary_dim % 2:
            raise ShapeError(f"takes an even number of features, got {x.shape}", op=op)
    check_rotation(base, rotary_dim, scale, op=op)
    if x.shape[-1] < rotary_dim:
        raise ShapeError(f"takes at least {rotary_dim} features, got {x.shape}", op=op)

    turned = widened(x[..., :rotary_dim])
    half = rotary_dim // 2
    if frequencies is None:
        # Made on each call: as a buffer, `to(dtype=...)` would round these.
        frequencies = [base ** (-pair / half) for pair in range(half)]
    given = frequencies if isinstance(frequencies, Sequence) else as_array(frequencies)
    speeds = jnp.asarray(given, turned.dtype)
    check_shape("frequencies", speeds, (half,), op=op)
    steps = _read_positions(positions, x.shape, op).astype(turned.dtype)
    angles = steps * speeds.reshape((1,) * (x.ndim - 1) + (half,))
    cos, sin = scale * jnp.cos(angles), scale * jnp.sin(angles)
    if interleaved:
        first, second = turned[..., 0::2], turned[..., 1::2]
    else:
        first, second = turned[..., :half], turned[..., half:]
    pairs = jnp.stack(
        [first * cos - second * sin, second * cos + first * sin], axis=-1 if interleaved else -2
    )
    return jnp.concatenate([pairs.reshape(turned.shape).astype(x.dtype), x[..., rotary_dim:]], -1)


def check_rotation(base: float, rotary_dim: int, scale: float, *, op: str) -> None:
    """Refuse a base, a width or a scale that gives no rotation."""
    check_positive("scale", scale, op=op)
    check_positive("base", base, op=op)
    check_int("rotary_dim", rotary_dim, 2, op=op)
    if rotary_dim % 2:
        raise ArgumentError(f"turns features in pairs, and {rotary_dim} is odd", op=op)


def _read_positions(positions: Operand | None, shape: tuple[int, ...], op: str) -> Array:
    """The positions, with as many axes as an input of this shape, against which they broadcast."""
    steps = shape[-2]
    shared = (1,) * (len(shape) - 2) + (steps, 1)
    if positions is None:
        return jnp.arange(steps).reshape(shared)
    array = as_array(positions)
    if array.dtype == jnp.bool_:
        raise ShapeError("takes numbers as positions, got bool", op=op)
    if array.ndim != 2 or len(shape) == 2:
        check_shape("positions", array, (steps,), op=op)
        return array.reshape(shared)
    # Plain broadcasting would line the batch up with the heads.
    batch = 1 if array.shape[0] == 1 else shape[0]
    check_shape("positions", array, (batch, steps), op=op)
    return array.reshape((batch,) + (1,) * (len(shape) - 3) + (steps, 1))
