"""Rotary position embeddings."""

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
) -> Array:
    """Turn pair ``i`` of each token's features by ``position * base ** (-2 * i / rotary_dim)``.

    See :class:`~modkit.nn.RotaryEmbedding`.
    """
    op = "rotary_embedding"
    x = floating(input, op=op)
    if x.ndim < 2:
        raise ShapeError(f"takes (..., time, features), got {x.shape}", op=op)
    if rotary_dim is None:
        rotary_dim = x.shape[-1]
        if rotary_dim % 2:
            raise ShapeError(f"takes an even number of features, got {x.shape}", op=op)
    check_rotation(base, rotary_dim, op=op)
    if x.shape[-1] < rotary_dim:
        raise ShapeError(f"takes at least {rotary_dim} features, got {x.shape}", op=op)

    turned = widened(x[..., :rotary_dim])
    half = rotary_dim // 2
    # Made on each call: as a buffer, `to(dtype=...)` would round these.
    frequencies = jnp.asarray([base ** (-pair / half) for pair in range(half)], turned.dtype)
    angles = _read_positions(positions, x.shape, op).astype(turned.dtype) * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    if interleaved:
        first, second = turned[..., 0::2], turned[..., 1::2]
    else:
        first, second = turned[..., :half], turned[..., half:]
    pairs = jnp.stack(
        [first * cos - second * sin, second * cos + first * sin], axis=-1 if interleaved else -2
    )
    return jnp.concatenate([pairs.reshape(turned.shape).astype(x.dtype), x[..., rotary_dim:]], -1)


def check_rotation(base: float, rotary_dim: int, *, op: str) -> None:
    """Refuse a base or a width that gives no rotation."""
    check_positive("base", base, op=op)
    check_int("rotary_dim", rotary_dim, 2, op=op)
    if rotary_dim % 2:
        raise ArgumentError(f"turns features in pairs, and {rotary_dim} is odd", op=op)


def _read_positions(positions: Operand | None, shape: tuple[int, ...], op: str) -> Array:
    """The positions, reshaped to broadcast against an input of this shape."""
    steps = shape[-2]
    if positions is None:
        return jnp.arange(steps).reshape((steps, 1))
    array = as_array(positions)
    if array.dtype == jnp.bool_:
        raise ShapeError("takes numbers as positions, got bool", op=op)
    if array.ndim != 2 or len(shape) == 2:
        check_shape("positions", array, (steps,), op=op)
        return array.reshape((steps, 1))
    # Plain broadcasting would line the batch up with the heads.
    batch = 1 if array.shape[0] == 1 else shape[0]
    check_shape("positions", array, (batch, steps), op=op)
    return array.reshape((batch,) + (1,) * (len(shape) - 3) + (steps, 1))
