"""The running functions and loops, and the places where paths that jumped meet again."""

from __future__ import annotations

import ast
from typing import Final

from modkit.shapes.domain.objects import Function, Instance, Marker, Scope
from modkit.shapes.domain.values import Value
from modkit.shapes.state.heap import State

RETURN: Final = Marker("return")
BREAK: Final = Marker("break")
CONTINUE: Final = Marker("continue")
GONE: Final = Marker("gone")
"""The ending of a block whose paths have all jumped, and now wait at a `Landing`."""


def as_jump(ending: Value) -> Marker | None:
    """The jump among the results of `Machine.fork` over statements, or None if there is none."""
    return ending if type(ending) is Marker else None


class Landing:
    """The end of a call, a loop or an iteration, where the paths that jumped to it meet."""

    __slots__ = ("mark", "states", "values")

    def __init__(self, mark: int) -> None:
        self.mark = mark
        self.states: list[State] = []
        self.values: list[Value] = []


class Loop:
    """A running loop. ``doubt`` and ``routine`` are its frame's counts when the loop began."""

    def __init__(self, mark: int, doubt: int, routine: int) -> None:
        self.serious_doubt = doubt - routine
        self.breaks, self.continues, self.doubt = Landing(mark), Landing(mark), doubt
        self.unsure = False
        """Whether an item may have been skipped for a reason that the checker cannot see."""


class Frame:
    """A running function, or the top level of a module.

    A ``root`` frame has no caller to blame, so failures that reach it are reported there.
    """

    def __init__(self, scope: Scope, mark: int, function: Function | None = None) -> None:
        self.scope, self.function, self.is_library = scope, function, scope.module.is_library
        self.returns = Landing(mark)
        self.loops: list[Loop] = []
        self.node: ast.expr | ast.stmt | None = None
        self.receiver: Value = None
        self.layer: Instance | None = None
        self.result: Value = None
        self.inputs: list[tuple[Value, Value]] = []
        """Each array argument as it was given, and as its annotation refined it."""
        self.names: dict[str, Value] = {}
        """The sizes that the names in its annotations stand for."""
        self.root = False
        self.doubt = 0
        """How many undecided branches are open in this frame."""
        self.routine = 0
        """How many open branches a loop takes in some round, such as ``if step % 100 == 0``."""
        self.has_forked = False
        """Whether the frame has had a branch that counts as ``routine``."""
        self.unsure = False
        """Whether a path has returned from a branch that is not routine."""
        self.summarising = 0
        """How many loops of unknown length are open in this frame."""
        self.catching = 0
        self.measured = False
        """Whether the last condition compared sizes or dtypes."""
        self.guarded = False
        """Whether any ``if`` or ``assert`` has run in this frame."""
        self.splits = False
        """Whether this frame may raise ``RankNeeded``, for a caller that then tries each rank."""

    def can_report(self) -> bool:
        """Whether a failure that has reached this frame happens whenever its line runs."""
        return (
            self.root
            and not self.catching
            and not any(
                self.doubt > loop.doubt or loop.continues.states or loop.breaks.states
                for loop in self.loops
            )
        )
