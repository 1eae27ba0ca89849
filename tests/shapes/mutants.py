"""Small mistakes, made by machine in a model's source."""

import ast
import builtins
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from modkit.shapes.rules.table import find_rule

_AXIS_KEYWORDS = ("axis", "dim", "in_axes", "out_axes", "start_dim", "end_dim")
_AXIS_CALLS = ("transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "sum", "mean", "std")


class Mutant(NamedTuple):
    kind: str
    line: int
    old: str
    new: str
    source: str

    def __str__(self):
        return f"line {self.line}, {self.kind}: {self.old} -> {self.new}"


def mutants(source: str) -> list[Mutant]:
    """Every mutant of a module, each with one edit, in the order of the source."""
    tree = ast.parse(source)
    lines = source.encode().splitlines(keepends=True)
    imported = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    found = {}
    for node, sizes, is_axis in _nodes(tree, [], False):
        for kind, text in _edits(node, sizes, is_axis, imported):
            before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
            after = lines[node.end_lineno - 1][node.end_col_offset :]
            after += b"".join(lines[node.end_lineno :])
            wrapped = text if isinstance(node, ast.stmt) else f"({text})"
            edited = before.decode() + wrapped + after.decode()
            if text != (old := ast.unparse(node)):
                found.setdefault(edited, Mutant(kind, node.lineno, old, text, edited))
    return list(found.values())


def _nodes(node, sizes, is_axis) -> Iterator[tuple[ast.AST, list[str], bool]]:
    """The nodes that may change, each with its function's integer parameters."""
    if isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.If) and "__name__" in ast.dump(node.test)
    ):
        return
    if isinstance(node, ast.FunctionDef):
        parameters = node.args.args + node.args.kwonlyargs
        sizes = [p.arg for p in parameters if p.annotation and ast.unparse(p.annotation) == "int"]
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) in ("tuple", "list", "dict"):
        return
    if isinstance(getattr(node, "ctx", None), ast.Load | None):
        yield node, sizes, is_axis
    if isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant):
        return
    for field, value in ast.iter_fields(node):
        if field in ("annotation", "returns", "decorator_list", "bases"):
            continue
        axis = (
            (isinstance(node, ast.keyword) and node.arg in _AXIS_KEYWORDS)
            or (field == "args" and isinstance(node, ast.Call) and _callee(node) in _AXIS_CALLS)
            or (is_axis and isinstance(node, ast.Tuple))
        )
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _nodes(child, sizes, axis)


def _edits(node, sizes, is_axis, imported) -> Iterator[tuple[str, str]]:
    match node:
        case ast.Constant(int()) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
            n = ast.literal_eval(node)
            if isinstance(n, bool):
                yield "flag", str(not n)
            elif is_axis or n < 0:
                yield from (("axis", str(n + step)) for step in (-1, 1))
            else:
                yield from (("size", str(m)) for m in (n + 1, 2 * n))
        case ast.Name(name) if name in sizes:
            yield "size", sizes[sizes.index(name) - 1] if len(sizes) > 1 else f"{name} + 1"
        case ast.BinOp(left, ast.MatMult(), right):
            yield "swap", ast.unparse(ast.BinOp(right, ast.MatMult(), left))
        case ast.BinOp(left, ast.Mult() | ast.FloorDiv() | ast.Add() | ast.Sub(), right):
            for kept, other in ((left, right), (right, left)):
                if ast.unparse(other).isdigit() or ast.unparse(other) in sizes:
                    yield "size", ast.unparse(kept)
        case ast.Tuple(items) if not any(isinstance(i, ast.Slice) for i in items):
            yield from (("swap", ast.unparse(ast.Tuple(order))) for order in _swaps(items))
        case ast.Attribute(value, "T" | "mT"):
            yield "drop", ast.unparse(value)
        case ast.Subscript(value, ast.Tuple() | ast.Slice() | ast.Constant(None)):
            yield "drop", ast.unparse(value)
        case ast.Expr(ast.Call() as call) if _callee(call) in ("append", "extend"):
            yield "drop", "pass"
        case ast.Call() if _callee(node) != "print":
            yield from _call_edits(node, imported)


def _call_edits(call, imported) -> Iterator[tuple[str, str]]:
    for order in _swaps(call.args):
        yield "swap", ast.unparse(ast.Call(call.func, order, call.keywords))
    name = _callee(call)
    root = ast.unparse(call.func).partition(".")[0]
    for keyword in call.keywords:
        # A user's own function may require its keyword, and mypy reports that by itself.
        if root in imported or find_rule(f"jax.Array.{name}"):
            rest = [other for other in call.keywords if other is not keyword]
            yield "drop", ast.unparse(ast.Call(call.func, call.args, rest))
    receiver = getattr(call.func, "value", None)
    is_method = (
        receiver
        and ast.unparse(receiver) != "self"
        and (root not in imported or "(" in ast.unparse(receiver))
    )
    if is_method and find_rule(f"jax.Array.{name}"):
        yield "drop", ast.unparse(receiver)
    elif call.args and name[:1].islower() and not hasattr(builtins, name):
        literal = isinstance(call.args[0], ast.Constant | ast.Tuple | ast.List | ast.Starred)
        if not literal and name not in ("append", "extend"):
            yield "drop", ast.unparse(call.args[0])


def _swaps(items):
    for i, j in pairwise(range(len(items))):
        yield [*items[:i], items[j], items[i], *items[j + 1 :]]


def _callee(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")
