"""Runs an eager loop through a program that is found by what it computes.

JAX finds a loop's program by the identity of its body, and so compiles a closure on every call.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.jit.executables import Executable
from modkit.core.jit.program import remember
from modkit.core.jit.runners import Runner, Trace
from modkit.core.state.ownership import LOCK, is_eager

T = TypeVar("T")

_MOST_KEPT = 16
_recent: dict[Hashable, Executable] = {}
"""An executable is found again only while something holds it."""


def run_loop(loop: Callable[[], T]) -> T:
    """``loop()``, which returns a pytree of arrays. It is traced each time, so nothing is stale."""
    config: Any = jax.config
    if not is_eager() or config.jax_disable_jit or jax.debug_nans.value or jax.debug_infs.value:
        return loop()
    closed, types = jax.make_jaxpr(loop, return_shape=True)()
    # On a CPU the loop goes on reading NumPy's memory after this returns.
    inputs = [each.copy() if isinstance(each, np.ndarray) else each for each in closed.consts]
    run: Callable[..., Any] | None = None
    evaluate = partial(jax.core.eval_jaxpr, closed.jaxpr)
    if not closed.effects:  # a program with a callback is never found again
        with LOCK:
            executable = Runner(Trace(evaluate, [inputs]), [inputs], ()).executable
            remember(_recent, executable, executable, _MOST_KEPT)
            run = executable.callable()
    result: T = jax.tree.unflatten(jax.tree.structure(types), (run or evaluate)(inputs))
    return result


def as_variable(leaf: Any) -> Any:
    """A number as an array, if eager. As a number it would be part of the program that uses it."""
    is_number = isinstance(leaf, int | float | complex | np.number | np.bool_ | np.ndarray)
    return jnp.asarray(leaf) if is_number and not np.ndim(leaf) and is_eager() else leaf
