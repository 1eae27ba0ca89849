"""What a caller asked of a kernel, kept for as long as its operation is being compiled."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from modkit.errors import ShapeError
from modkit.kernels.dispatching import registry
from modkit.kernels.dispatching.attributes import Attributes, implementing
from modkit.kernels.dispatching.operation import Operation
from modkit.kernels.dispatching.registry import Forced, Implementation
from modkit.types import type_of


@dataclass(frozen=True)
class Request:
    """The caller's settings. A backward pass is built after their ``with`` blocks have ended."""

    attrs: Attributes
    forced: Forced
    forward: Operation | None = None

    def choose(self, op: Operation, engine: str) -> Implementation[Any]:
        """The implementation that runs ``op`` on this engine."""
        return registry.choose(op, self.attrs, engine, self.hint(engine), self.forced)

    def hint(self, engine: str) -> registry.ForwardChoice:
        """In a backward pass, the implementation that ran the forward operation."""
        return replace(self, forward=None).choose(self.forward, engine) if self.forward else None

    def run(self, chosen: Implementation[Any], op: Operation, *operands: Any) -> Any:
        with implementing(self.attrs):
            result = chosen.run(op, *operands)
        wanted, arrays = op.out_type, jax.tree.leaves(result)
        got = tuple(map(type_of, arrays)) if isinstance(wanted, tuple) else type_of(result)
        if got != wanted:
            raise ShapeError(
                f"the implementation {chosen.name!r} must give {wanted}, got {got}, for {op}"
            )
        return result

    def derived_from(self, op: Operation) -> "Request":
        return replace(self, forward=self.forward or op)
