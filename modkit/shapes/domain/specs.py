"""Shape specifications such as ``"*batch 3 height width"``, in jaxtyping's notation."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_AXIS = re.compile(r"(?:\w+=)?([#*?]*)(?:\w+=)?(.+)")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class Axis(NamedTuple):
    """One word of a specification. With neither a name nor a formula, it matches anything."""

    name: str = ""
    formula: ast.expr | None = None
    variadic: bool = False
    may_be_one: bool = False

    def size(self, names: Mapping[str, Any]) -> Any:
        """The size that this axis must have, or None while the names do not settle it."""
        return _compute(self.formula, names) if self.formula else names.get(self.name)


@lru_cache(maxsize=1024)
def parse(text: str) -> tuple[Axis, ...] | None:
    """The axes of a specification, or None if the text is not one."""
    axes = []
    for word in text.split():
        axis = _parse_axis(word)
        if axis is None:
            return None
        axes.append(axis)
    return tuple(axes) if sum(axis.variadic for axis in axes) <= 1 else None


def _parse_axis(word: str) -> Axis | None:
    if word == "...":
        return Axis(variadic=True)
    match = _AXIS.fullmatch(word)
    assert match is not None
    marks, body = match.groups()
    axis = Axis(variadic="*" in marks, may_be_one="#" in marks)
    if body.startswith("_") or "{" in body or "?" in marks or (axis.variadic and axis.may_be_one):
        return axis
    if body.isidentifier():
        return axis._replace(name=f"*{body}" if axis.variadic else body)
    try:
        formula = ast.parse(body, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return axis._replace(formula=formula) if _is_formula(formula) and not axis.variadic else None


def _is_formula(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_formula(node.left) and _is_formula(node.right)
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    return isinstance(node, ast.Name)


def _compute(node: ast.expr, names: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return names.get(node.id)
    assert isinstance(node, ast.BinOp)
    left, right = _compute(node.left, names), _compute(node.right, names)
    apply = _OPERATORS.get(type(node.op))
    if apply is None or left is None or right is None:
        return None
    return None if apply is operator.floordiv and right == 0 else apply(left, right)
