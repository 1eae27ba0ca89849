"""Tracks what the concrete pass has run, so that the symbolic pass can skip it."""

from __future__ import annotations

import ast

from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.objects import Either, Function, Instance, Truth
from modkit.shapes.domain.sources import own_nodes
from modkit.shapes.domain.values import Unknown, Value


class Coverage:
    """The calls that returned and the branches that were taken, while ``is_open`` was true."""

    def __init__(self) -> None:
        self.is_open = True
        self._outcomes: set[tuple[ast.AST, Truth]] = set()
        self._receivers: dict[Function, set[Instance | None]] = {}

    def decided(self, node: ast.If | ast.IfExp, test: Truth) -> None:
        """Record which side of a condition was taken, if it was decided."""
        if self.is_open and isinstance(test, bool):
            self._outcomes.add((node, test))

    def ran(self, function: Function, receiver: Value, args: list[Value]) -> None:
        """Record a call that returned, if its arguments were known."""
        if self.is_open and all(map(_is_definite, args)):
            instance = receiver if type(receiver) is Instance else None
            self._receivers.setdefault(function, set()).add(instance)

    def has_run(self, function: Function) -> bool:
        """Whether any call of a function has returned."""
        return function in self._receivers

    def is_complete(self, function: Function, instances: int = 1) -> bool:
        """Whether every branch of a function has run, and on at least ``instances`` receivers."""
        return len(self._receivers.get(function, ())) >= max(instances, 1) and all(
            (node, outcome) in self._outcomes
            for node in own_nodes(function.node)
            if isinstance(node, ast.If | ast.IfExp)
            for outcome, side in ((True, node.body), (False, node.orelse))
            if side and not (isinstance(side, list) and isinstance(side[-1], ast.Raise))
        )


def _is_definite(value: Value) -> bool:
    """Whether an argument is fully known, except perhaps for its batch size."""
    if type(value) is Array:
        return value.rank is not None and all(type(size) is int for size in value.shape[1:])
    if type(value) is tuple:
        return all(map(_is_definite, value))
    return not isinstance(value, Unknown | Sym | Either)
