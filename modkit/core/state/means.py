"""``mk.Mean``, and the mark by which a Trainer finds a loss's denominator."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike

DIVISOR = "modkit.divisor"
"""The name, in a jaxpr, of what `divisor` returns."""

_in_trainer = jax.make_user_context(False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mean:
    """``total / count``, as a Trainer's loss or metric. Batches are weighed by ``count``.

    Args:
        total: one number, such as the summed loss of a batch's tokens.
        count: one number that is not negative, such as how many tokens there were. A batch with a
            count of 0 adds nothing.
    """

    total: ArrayLike
    count: ArrayLike


def marking_divisors() -> AbstractContextManager[None]:
    """The context in which a Trainer traces its loss."""
    context: AbstractContextManager[None] = _in_trainer(True)
    return context


def divisor(count: ArrayLike) -> ArrayLike:
    """What to divide by for a mean over ``count`` things.

    Outside a Trainer that is ``count``. In one, the mean of nothing is 0 and not NaN, and the
    divisor is marked, so that the Trainer can weigh the batch by it.
    """
    if not _in_trainer.value:
        return count
    count = jnp.asarray(count)
    count = count.astype(jnp.promote_types(count.dtype, jnp.float32))
    marked: jax.Array = checkpoint_name(count + (count == 0).astype(count.dtype), DIVISOR)
    return marked
