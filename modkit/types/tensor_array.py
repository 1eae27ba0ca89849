"""``TensorArray``: a sequence of tensors that a compiled loop can write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from modkit.errors import ArgumentError, ArgumentTypeError, IndexRangeError, ShapeError
from modkit.types.registry import register_kind
from modkit.types.tensor_type import TensorType, type_of
from modkit.types.tensors import Tensor

DEFERRERS: list[Callable[[jax.Array, Callable[..., Exception], jax.Array], None]] = []
"""What can raise for traced code, once it has run. The holder's machinery enters itself here."""

_FINE = 0
"""As the first bad index, it says that there was none: every array has a slot 0."""


@register_kind
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class TensorArray(Tensor):
    """A fixed number of like tensors, to be carried through ``lax.scan`` or ``lax.while_loop``.

    An index outside ``[0, len)`` is never clamped or wrapped. It raises ``IndexRangeError``: at
    once if it is known, and otherwise when the results are read. Under a ``jax.jit`` of your own,
    where nothing can raise, they are NaN, or an extreme integer.
    """

    _slots: jax.Array
    _bad_index: jax.Array

    @classmethod
    def zeros(cls, size: int, shape: Sequence[int] = (), dtype: DTypeLike = float) -> TensorArray:
        """``size`` tensors of this shape and dtype. A slot is zero until it is written."""
        if size < 1:
            raise ArgumentError(f"a TensorArray has at least one slot, got size={size}")
        if not isinstance(shape, Sequence):
            raise ArgumentTypeError(f"a TensorArray's shape is a tuple of sizes, got {shape!r}")
        return cls(jnp.zeros((size, *shape), dtype), jnp.asarray(_FINE, np.int32))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of ``stack()``."""
        return self._slots.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of every tensor in it."""
        return self._slots.dtype

    def write(self, index: ArrayLike, value: ArrayLike) -> TensorArray:
        """A TensorArray with ``value`` at ``index``. A compiled loop makes no copy."""
        array = jnp.asarray(value)
        if array.shape != self.shape[1:] or jnp.result_type(self._slots, array) != self.dtype:
            slot = TensorType(self.dtype, self.shape[1:])
            raise ShapeError(f"this TensorArray holds {slot}, got {type_of(array)}")
        position, bad_index = self._locate(index)
        slots = self._slots.at[position].set(array.astype(self.dtype), mode="drop")
        return replace(self, _slots=slots, _bad_index=bad_index)

    def read(self, index: ArrayLike) -> jax.Array:
        """The tensor at ``index``."""
        position, bad_index = self._locate(index)
        return self._checked(self._slots[position], bad_index)

    def stack(self) -> jax.Array:
        """All the tensors, along a new first axis."""
        return self._checked(self._slots, self._bad_index)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[jax.Array]:
        yield from self.stack()

    def __repr__(self) -> str:
        return str(type_of(self))

    def _locate(self, index: Any) -> tuple[jax.Array, jax.Array]:
        """The slot, which for a bad index is past the end, and the first bad index so far."""
        size, known = self.shape[0], not isinstance(index, jax.core.Tracer)
        given = np.asarray(index) if known else index
        if given.shape or given.dtype.kind not in "iu":
            raise ArgumentTypeError(f"a TensorArray's index is one integer, got {type_of(given)}")
        if known and not 0 <= int(given) < size:
            raise _out_of_range(size, given)
        wide = jnp.asarray(given, np.int32 if known or given.dtype.itemsize < 4 else None)
        valid = (wide >= 0) & (wide < size)
        # Clipped, since cutting off the upper half of an int64 could leave a 0.
        seen = jnp.clip(wide, max(np.iinfo(wide.dtype).min, -(2**31)), 2**31 - 1).astype(np.int32)
        bad_index = jnp.where(valid | (self._bad_index != _FINE), self._bad_index, seen)
        return jnp.where(valid, wide, size), bad_index

    def _checked(self, result: jax.Array, bad_index: jax.Array) -> jax.Array:
        # Out of a vmap, each example has an index of its own, and the slots are on a later axis.
        error = partial(_out_of_range, self.shape[bad_index.ndim])
        if not isinstance(bad_index, jax.core.Tracer):
            found = np.asarray(bad_index)
            if (found != _FINE).any():
                raise error(found[found != _FINE][0])
            return result
        for defer in DEFERRERS:
            defer(bad_index == _FINE, error, bad_index)
        return jnp.where((bad_index == _FINE).all(), result, _poison(self.dtype))


def _out_of_range(size: int, index: object) -> Exception:
    return IndexRangeError(f"a TensorArray takes indices from 0 to {size - 1}, got {index}")


def _poison(dtype: np.dtype[Any]) -> jax.Array:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return jnp.asarray(limits.min or limits.max, dtype)
    return jnp.asarray(np.nan, dtype)
