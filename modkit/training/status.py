"""The few numbers that each step hands to the next on the device, and that the host reads."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

UNBOUNDED = 1e30
"""The bound on values of which nothing is known. Any real bound is less."""


class Status(enum.IntEnum):
    """How a step ended, from best to worst. Unless it is OK, its batch changed nothing."""

    OK = 0
    OVERFLOW = 1
    """A float16 gradient overflowed, and the loss scale was lowered. This is never an error."""
    NONFINITE_UPDATE = 2
    NONFINITE_GRADIENT = 3
    NONFINITE_LOSS = 4
    FAILED_CHECK = 5
    BLOCKED = 6
    """An earlier step failed, and the host did not know yet."""


class Tally(NamedTuple):
    """A step's status and counters, packed in one float32 array since each output costs time.

    A field is a float on the host, and a traced scalar in a step. Its name is in checkpoints.
    """

    status: Any = 0.0
    weight: Any = 0.0
    """The weight of the step's batch."""
    gradient_norm: Any = 0.0
    skipped: Any = 0.0
    """How many steps have been skipped in all."""
    loss_scale: Any = 2.0**15
    steady_steps: Any = 0.0
    """How many steps have been taken at this loss scale."""
    gathered_batches: Any = 0.0
    """How many batches have been accumulated since the last update."""
    gathered_weight: Any = 0.0
    gathered_loss: Any = 0.0
    """The weighted sum of their losses."""
    weight_bound: Any = UNBOUNDED
    """The most that the size of a weight can be: see ``optimizer.bounds``."""
    moment_bound: Any = UNBOUNDED

    def unbounded(self) -> Tally:
        """The tally with nothing known of the weights and the moments."""
        return self._replace(weight_bound=UNBOUNDED, moment_bound=UNBOUNDED)

    def packed(self) -> jax.Array:
        return jnp.stack([jnp.asarray(field, np.float32) for field in self])

    @classmethod
    def read(cls, packed: Any) -> Tally:
        """Wait for a packed tally, and bring it to the host."""
        return cls(*np.asarray(packed).tolist())

    def as_json(self) -> dict[str, float]:
        """The fields that outlast a process."""
        fields = self._replace(skipped=int(self.skipped))._asdict()
        del fields["status"], fields["weight_bound"], fields["moment_bound"]
        return fields

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Tally:
        """The inverse of ``as_json``. Earlier files have only ``skipped``."""
        return cls(**{name: saved[name] for name in cls._fields if name in saved})


def worst(*cases: tuple[Any, Status]) -> jax.Array:
    """The status of the last case whose condition holds, or OK, as a traced float."""
    status: jax.Array = jnp.float32(Status.OK)
    for condition, result in cases:
        status = jnp.where(condition, np.float32(result), status)
    return status
