"""One sum that gives a step's gradient norm, and tells whether anything in it is not finite.

A sum of floats is the only reduction for which XLA has a fast CPU kernel, and on a GPU each
reduction is a launch. So every element becomes one term: its gradient squared, NaN if that gradient
is not finite, or minus infinity if its new value is not finite. Squares that overflow give plus
infinity, which is no fault.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_SMALL = 2**15
_MOST_JOINED = 16
"""A GPU kernel takes a limited number of arrays, and each term is computed from about four."""
_LARGEST_JOINED = 2**22


class Verdict(NamedTuple):
    """What the sum of the terms says."""

    total: jax.Array

    @property
    def bad_gradient(self) -> jax.Array:
        return jnp.isnan(self.total)

    @property
    def bad_update(self) -> jax.Array:
        return self.total < 0

    @property
    def gradient_norm(self) -> jax.Array:
        return jnp.sqrt(self.total)


def spoiled(old: jax.Array, new: jax.Array) -> jax.Array:
    """Which elements were finite and no longer are. A mask may hold infinity on purpose."""
    return jnp.isfinite(old) & ~jnp.isfinite(new)


def terms(gradient: jax.Array | None, bad: jax.Array | None = None) -> jax.Array:
    """The terms for an array's gradient, if it has one, and for its ``bad`` new elements."""
    square = jnp.zeros((), np.float32)
    if gradient is not None:
        real = jnp.abs(gradient) if jnp.iscomplexobj(gradient) else gradient
        square = jnp.square(real.astype(np.float32))
    if bad is not None:
        square = jnp.where(bad, np.float32(-np.inf), square)
    if gradient is not None:
        square = jnp.where(jnp.isfinite(gradient), square, np.float32(np.nan))
    return square


def verdict(parts: Sequence[jax.Array], join: bool) -> Verdict:
    """Sum the terms in few reductions. With ``join``, as on a GPU, arrays are concatenated."""
    if join:
        small = [part.ravel() for part in parts if part.size <= _LARGEST_JOINED]
        starts = range(0, len(small), _MOST_JOINED)
        groups = [jnp.concatenate(small[start : start + _MOST_JOINED]) for start in starts]
        groups += [part for part in parts if part.size > _LARGEST_JOINED]
    else:  # starting a reduction costs more than a pass over a small array
        alike = defaultdict(list)
        for index, part in enumerate(parts):
            alike[part.shape if part.size <= _SMALL else index].append(part)
        groups = [reduce(jnp.add, group) for group in alike.values()]
    return Verdict(reduce(jnp.add, (group.sum() for group in groups)))
