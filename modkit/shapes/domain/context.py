"""What a rule can ask of the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from .arrays import Shape, Variadic
    from .dims import Dim
    from .values import Value


class Mismatch(Exception):
    """Raised by a rule whose operation fails whenever it runs."""


class Node(NamedTuple):
    """An object that JAX looks into. Two have one structure if their ``kind`` is equal."""

    kind: object
    children: Sequence[Value]
    rebuild: Callable[[list[Value]], Value]


class Context(Protocol):
    """The part of the interpreter that a shape rule may use."""

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Call any function value. Do not catch its exceptions, which are the checked program's."""

    def require_equal(self, a: Dim, b: Dim, message: str) -> Dim:
        """Require ``a == b``: raise `Mismatch` or record the equality, and return the size."""

    def broadcast(self, a: Dim, b: Dim, message: str) -> Dim:
        """Require ``a == b`` or that either is 1, and return the broadcast size."""

    def is_never_one(self, size: Dim) -> bool:
        """Whether a working program cannot count on broadcasting along an axis of this size."""

    def name_axes(self, axes: Value, count: int) -> tuple[Dim, ...]:
        """Record that some unknown axes are exactly ``count``, and return symbols for them."""

    def expose_axes(self, axes: Variadic, before: int, after: int) -> Shape:
        """Split unknown axes into ``before`` sizes, an unknown middle, and ``after`` sizes."""

    def suspect(self, message: str) -> None:
        """Report an operation that runs, and is almost surely wrong."""

    def join(self, a: Value, b: Value) -> Value:
        """What is known of a value that is either ``a`` or ``b``."""

    def flatten_object(self, value: Value) -> Node | None:
        """One level of a named tuple or of a registered pytree. Anything else gives None."""

    def map_leaves(self, function: Callable[..., Value], tree: Value, *rest: Value) -> Value:
        """``jax.tree.map``. An unknown part, or one whose structures differ, is a leaf."""
