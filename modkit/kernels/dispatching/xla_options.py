"""``jax.jit`` with the compiler options that make the CPU kernels fast."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from modkit.kernels.dispatching.corrections import corrected

OPTIONS: Mapping[str, str | int] = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    ),
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
}


def jit(
    fn: Callable[..., Any], donate_argnums: int | Sequence[int] = (), **jit_options: Any
) -> jax.stages.Wrapped:
    """``jax.jit`` with the tuned compiler options, which JAX takes on an outermost jit only.

    It also sums half-precision gradients in float32, and avoids fusions that XLA gets wrong. The
    arguments are those of ``jax.jit``.
    """
    return jax.jit(
        corrected(fn),
        donate_argnums=donate_argnums,
        compiler_options=compiler_options(),
        **jit_options,
    )


@cache
def compiler_options() -> dict[str, str | int]:
    """The tuned options that the installed compiler knows."""
    return known_options(OPTIONS)


def known_options(options: Mapping[str, str | int]) -> dict[str, str | int]:
    """Drops the options that the compiler rejects. XLA renames them from release to release."""
    # The identity needs no machine code, so it compiles in a few milliseconds.
    probe = jax.jit(lambda x: x).lower(jax.ShapeDtypeStruct((), np.float32))

    def compiles(subset: dict[str, str | int]) -> bool:
        try:
            probe.compile(dict(subset))  # type: ignore[arg-type]
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if compiles(dict(options)):
        return dict(options)
    return {name: value for name, value in options.items() if compiles({name: value})}
