"""A barrier that XLA's CPU compiler respects."""

from typing import TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

Arrays = TypeVar("Arrays")

_barrier = jax.jit(lax.optimization_barrier)


def stored(x: Arrays) -> Arrays:
    """Has XLA write ``x`` to memory, in this order of axes, and fuse nothing across it."""
    # The oldest compiler drops a bare barrier before it fuses, but keeps a call that is so marked.
    with set_xla_metadata(inlineable="false"):
        result: Arrays = _barrier(x)
    return result
