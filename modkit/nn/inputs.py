"""Guards and conversions for the arrays that a function is given."""

from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from modkit.core.state.cells import Operand, as_array
from modkit.errors import ShapeError
from modkit.nn.arguments import check_int
from modkit.types import Sparse, type_of
from modkit.types.tensors import is_sparse

Lengths: TypeAlias = Operand | Sequence[int] | int


def floating(x: Operand, name: str = "input", *, op: str) -> Array:
    """``x`` as an array, refused unless it holds floating-point numbers."""
    array = as_array(x)
    check_floating(array, name, op=op)
    return array


def inexact(x: Operand, name: str = "input", *, op: str) -> Array:
    """``x`` as an array, refused unless it holds floating-point or complex numbers."""
    array = as_array(x)
    check_inexact(array, name, op=op)
    return array


def inexact_or_sparse(x: Operand | Sparse, *, op: str) -> Array | Sparse:
    """``x`` as an array of floating-point or complex numbers. A sparse tensor stays as it is."""
    tensor = x if is_sparse(x) else as_array(x)
    check_inexact(tensor, "input", op=op)
    return tensor


def check_inexact(x: Array | Sparse, name: str, *, op: str) -> None:
    """Refuse ``x`` unless it holds floating-point or complex numbers."""
    if not jnp.issubdtype(x.dtype, jnp.complexfloating):
        check_floating(x, name, op=op)


def check_floating(x: Array | Sparse, name: str, *, op: str) -> None:
    """Refuse ``x`` unless it holds floating-point numbers."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        cure = "Use .astype(jnp.float32), or nn.Embedding for ids"
        if x.dtype == jnp.uint8:
            cure = "Scale pixels with x / 255"
        raise ShapeError(f"takes a floating-point {name}, got {type_of(x)}. {cure}", op=op)


def integral(x: Operand, name: str = "input", *, op: str) -> Array:
    """``x`` as an array, refused unless it holds integers."""
    array = as_array(x)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise ShapeError(
            f"takes integer {name}, got {type_of(array)}. Use .astype(jnp.int32)", op=op
        )
    return array


def lengths_of(lengths: Lengths, name: str, *, op: str) -> Array:
    """``lengths`` as an array of integers, also from a list of them, which may be empty."""
    if isinstance(lengths, (int, Sequence)):
        lengths = jnp.asarray(lengths, None if lengths else jnp.int32)
    return indices(integral(lengths, name, op=op))


def held_by(x: Array, name: str, value: float, *, op: str) -> float:
    """``value`` for use beside ``x``: with integers, an integer, refused if it would wrap."""
    if not jnp.issubdtype(x.dtype, jnp.integer) or isinstance(value, Array):
        return value
    limits = np.iinfo(x.dtype)
    if not limits.min <= value <= limits.max:
        raise ShapeError(f"has {name}={value}, which an input of {x.dtype} cannot hold", op=op)
    return int(value)


def widened(x: Array) -> Array:
    """``x`` in float32 or wider, for sums that half precision would round away or overflow."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def axis_of(dim: int, shape: tuple[int, ...], *, op: str) -> int:
    """The axis of ``shape`` that ``dim`` names, counted from the front."""
    check_int("dim", dim, None, op=op)
    if not -len(shape) <= dim < len(shape):
        raise ShapeError(f"works on axis {dim}, which an input of shape {shape} lacks", op=op)
    return dim + len(shape) if dim < 0 else dim


def check_shape(name: str, x: Array, shape: tuple[int, ...], *, op: str) -> None:
    """Refuse ``x`` unless it has exactly this shape."""
    if x.shape != shape:
        raise ShapeError(f"takes {name} of shape {shape}, got {x.shape}", op=op)


def indices(ids: Array) -> Array:
    """Integers in 32 bits or more, so that comparing them with a size or a sentinel cannot wrap."""
    return ids.astype(jnp.int32) if ids.dtype.itemsize < 4 else ids
