"""How the CPU kernels hold bfloat16, for which a processor has a product and nothing else.

XLA widens bfloat16 for every other operation, even to move it. So it is moved as its bits.
"""

from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from modkit.kernels.dispatching.barrier import stored
from modkit.kernels.dispatching.operation import DType, widened, working_dtype

BFLOAT16: DType = np.dtype(jnp.bfloat16)

_CPU_INFO = Path("/proc/cpuinfo")
_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}


@cache
def has_instructions() -> bool:
    """Whether Linux reports that this processor multiplies bfloat16."""
    return _CPU_INFO.exists() and not _FLAGS.isdisjoint(_CPU_INFO.read_text().split())


def is_native(dtype: DType) -> bool:
    """Whether products of ``dtype`` are bfloat16 products, and faster here than float32's."""
    return dtype == BFLOAT16 and has_instructions()


def rounded(x: Array, dtype: DType) -> Array:
    """``x`` in float32 or wider, with the values that it would have in ``dtype``."""
    if x.dtype == dtype or working_dtype(dtype) == dtype:
        return widened(x)
    # XLA drops a cast to a narrower float and back, unless it is stored in between.
    if dtype == BFLOAT16:
        return lax.reduce_precision(x.astype(np.float32), exponent_bits=8, mantissa_bits=7)
    return widened(stored(x.astype(dtype)))


def bits(x: Array) -> Array:
    """``x`` as the bits of its nearest bfloat16."""
    return lax.bitcast_convert_type(x.astype(jnp.bfloat16), np.uint16)


def from_bits(x: Array) -> Array:
    """Undoes `bits`."""
    return lax.bitcast_convert_type(x, jnp.bfloat16)


def product_dtype(dtype: DType) -> DType:
    """The dtype in which to multiply values that were rounded to ``dtype``."""
    return dtype if is_native(dtype) else working_dtype(dtype)


def kept_in(x: Array, dtype: DType) -> Array:
    """``x`` in ``dtype``. If that is narrower, it is rounded once and only the result is stored."""
    return x if x.dtype == dtype else stored(x.astype(dtype))
