"""Dynamic loss scaling, which keeps float16 gradients from vanishing or overflowing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from modkit.kernels.cpu.passes.inline import with_inner
from modkit.training.dataflow import Dataflow, Value
from modkit.training.status import Status, Tally

LEAST_SCALE = 2.0**-10
"""The lowest loss scale. It is below 1, since a large sum overflows float16 even unscaled."""
_MOST_SCALE = 2.0**24
_DOUBLES_AFTER = 500


def is_needed(flow: Dataflow, scale: Value) -> bool:
    """Whether the backward pass, which starts from ``scale``, goes through float16."""
    backward = (each for outer in flow.downstream(scale) for each in with_inner(outer.equation))
    return any(map(_uses_float16, backward))


def _uses_float16(equation: JaxprEqn) -> bool:
    # Under autocast a kernel rounds its own operands, as its operation or its attributes say.
    if (request := equation.params.get("request")) is not None:
        rounding = getattr(equation.params["op"], "rounding", None)
        if rounding == np.float16 or request.attrs.precision == "float16":
            return True
    return any(getattr(each.aval, "dtype", None) == np.float16 for each in equation.outvars)


def adjusted(tally: Tally, status: jax.Array) -> Tally:
    """Halve the scale after an overflow, and double it after many steps without one."""
    overflowed = status == Status.OVERFLOW.value
    steady = jnp.where(overflowed, 0, tally.steady_steps + (status == Status.OK.value))
    grows = steady >= _DOUBLES_AFTER
    scale = tally.loss_scale * jnp.where(overflowed, 0.5, jnp.where(grows, 2.0, 1.0))
    return tally._replace(
        loss_scale=jnp.minimum(scale, _MOST_SCALE), steady_steps=jnp.where(grows, 0, steady)
    )
