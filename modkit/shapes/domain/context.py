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
    """The interpreter, at the call of a rule."""

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Call any function value. Let its exceptions pass: they are the program's."""

    def require_equal(self, a: Dim, b: Dim, message: str) -> Dim:
        """The operation needs ``a == b``. Fails, or learns that they are; gives the size."""

    def broadcast(self, a: Dim, b: Dim, message: str) -> Dim:
        """The operation needs ``a == b`` or either to be 1. Gives the broadcast size."""

    def is_never_one(self, size: Dim) -> bool:
        """Whether a working program cannot count on broadcasting along an axis of this size."""

    def name_axes(self, axes: Value, count: int) -> tuple[Dim, ...]:
        """Learn that a run of unknown axes has this many, and give their sizes."""

    def expose_axes(self, axes: Variadic, before: int, after: int) -> Shape:
        """Unknown axes that are at least so many, with sizes for the first and the last."""

    def suspect(self, message: str) -> None:
        """Report an operation that runs, and is almost surely wrong."""

    def join(self, a: Value, b: Value) -> Value:
        """What is known of a value that is either ``a`` or ``b``."""

    def flatten_object(self, value: Value) -> Node | None:
        """One level of a named tuple or of a registered pytree. Anything else gives None."""

    def map_leaves(self, function: Callable[..., Value], tree: Value, *rest: Value) -> Value:
        """``jax.tree.map``. An unknown part, or one whose structures differ, is a leaf."""
