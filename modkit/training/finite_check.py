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
_PARTIAL_SUMS, _SHORTEST_ROW = 2**12, 128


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
    """Sum the terms in few reductions. With ``join``, as on a GPU, in as few as possible."""
    alike = defaultdict(list)
    for index, part in enumerate(parts):
        # On a CPU, starting a reduction costs more than a pass over a small array.
        alike[part.shape if join or part.size <= _SMALL else index].append(part)
    if not join:
        return Verdict(reduce(jnp.add, (reduce(jnp.add, group).sum() for group in alike.values())))
    runs = (
        group[start : start + _MOST_JOINED]
        for group in alike.values()
        for start in range(0, len(group), _MOST_JOINED)
    )
    vectors = list(map(_partial_sums, runs))
    # XLA would split the sum of a concatenation into a reduction for each part.
    longest = max(map(len, vectors))
    return Verdict(reduce(jnp.add, (jnp.pad(v, (0, longest - len(v))) for v in vectors)).sum())


def _partial_sums(run: Sequence[jax.Array]) -> jax.Array:
    """A short vector with the same sum as all of these arrays, which have one shape."""
    vector = reduce(jnp.add, run).ravel()
    if len(vector) > _PARTIAL_SUMS:
        rows = min(_PARTIAL_SUMS, 1 << (len(vector) // _SHORTEST_ROW).bit_length())
        return jnp.pad(vector, (0, -len(vector) % rows)).reshape(rows, -1).sum(1)
    # Past a kernel's limit on operands, XLA would cut the last sum into a launch for each array.
    return jax.lax.optimization_barrier(vector) if len(run) > 1 else vector
