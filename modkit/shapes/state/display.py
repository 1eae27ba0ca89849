"""Values and source code as text, for messages and for the program's own strings."""

from __future__ import annotations

import ast
import os

from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import CONSTANTS, Class, Instance, Many, Row, Text, is_sequence
from modkit.shapes.domain.values import Value


def quote(node: ast.AST) -> str:
    """The source of a node, cut to a length that suits a message."""
    text = ast.unparse(node).partition("\n")[0]
    return text if len(text) <= 70 else f"{text[:67]}..."


def display(value: Value, as_repr: bool = False, depth: int = 0) -> str:
    """A value as ``str`` or ``repr`` would show it, with ``?`` for what is not known."""
    if type(value) in CONSTANTS:
        return repr(value) if as_repr else str(value)
    if isinstance(value, tuple | list) and type(value) is not Row and depth < 4:
        items = [display(item, True, depth + 1) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    match value:
        case Text():
            return value.text
        case Many():
            return "..."
        case Class():
            return value.name
        case Instance():
            return value.cls.name
    if isinstance(value, os.PathLike) and not as_repr:
        return str(value)
    return repr(value) if isinstance(value, Sym | Array | DType | Variadic) else "?"


def is_literal(value: Value, depth: int = 0) -> bool:
    """Whether a value is wholly known and made of constants, so that Python can compute with it."""
    if is_sequence(value):
        return depth < 4 and all(is_literal(item, depth + 1) for item in value)
    return type(value) in CONSTANTS
