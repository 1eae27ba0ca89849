"""JAX's trace level: which transforms are running. ``TOP`` is the level outside of all."""

from collections.abc import Callable

import jax
from jax.extend.core import get_opaque_trace_state

level: Callable[[], object] = get_opaque_trace_state
"""Stands for the JAX transforms that are running."""

with jax.core.eval_context():  # modkit loads lazily, perhaps in the middle of a trace
    TOP = level()
