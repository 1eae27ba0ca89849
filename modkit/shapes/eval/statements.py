"""Executes statements. Each gives the jump that it makes, or None."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.objects import ABSENT, Class, Function, Marker, Scope
from modkit.shapes.domain.sources import bound_names, writes_of
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import (
    attributes,
    calls,
    classes,
    contracts,
    exceptions,
    expressions,
    imports,
    loops,
    matching,
    operators,
    sequences,
)
from modkit.shapes.state import watches
from modkit.shapes.state.escape import forget, written_by
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import BREAK, CONTINUE, RETURN, as_jump
from modkit.shapes.state.machine import Machine
from modkit.shapes.state.unknowns import kept, named

_Executor = TypeVar("_Executor", bound=Callable[..., Marker | None])
_EXECUTORS: dict[type, Callable[[Machine, Any], Marker | None]] = {
    ast.Break: lambda m, node: BREAK,
    ast.Continue: lambda m, node: CONTINUE,
    ast.Pass: lambda m, node: None,
    ast.Assert: lambda m, node: exceptions.execute_assert(m, node),
    ast.Raise: lambda m, node: exceptions.execute_raise(m, node),
    ast.Try: lambda m, node: exceptions.execute_try(m, node),
    ast.With: lambda m, node: exceptions.execute_with(m, node),
    ast.AsyncWith: lambda m, node: exceptions.execute_with(m, node),
    ast.Match: lambda m, node: matching.execute_match(m, node),
}


def run_block(m: Machine, body: Sequence[ast.stmt]) -> Marker | None:
    """Execute statements in turn. In a root frame, report a failure and go on after it."""
    for statement in body:
        m.spend()
        try:
            ending = _EXECUTORS.get(type(statement), give_up)(m, statement)
        except Failure as failure:
            if not (failure.reportable and m.frame.can_report()):
                m.defer(failure)
                raise
            m.findings.failed(failure)
            failure.reportable = False
            if isinstance(statement, ast.Raise | ast.Return):
                raise
            ending = give_up(m, statement, edits=False)
        if ending is not None:
            return ending
    return None


def give_up(m: Machine, statement: ast.stmt, edits: bool = True) -> Marker | None:
    """Forget what a statement would have assigned, and with ``edits`` what it would change."""
    scope = m.frame.scope
    if isinstance(statement, ast.Assign | ast.AnnAssign) and not edits:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for target in targets:
            assign(m, target, UNKNOWN)
    else:
        forget(m, *written_by(m, writes_of(statement), scope))
    for name in bound_names(statement):
        bind(m, scope, name, UNKNOWN)
    return None


def bind(m: Machine, scope: Scope, name: str, value: Value) -> None:
    """Set a variable."""
    if scope.outer is not None:
        scope = scope.outer.get(name, scope)
    m.heap.set(scope, name, value)


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    """Assign to a name, an attribute, an item, or a tuple of them."""
    if m.findings.wants_shapes and isinstance(target, ast.Name | ast.Attribute):
        expressions.note_shape(m, target, value)
    match target:
        case ast.Name():
            value = value if m.frame.is_library else named(m, target.id, value)
            bind(m, m.frame.scope, target.id, value)
        case ast.Attribute():
            if not (m.frame.is_library or m.summarising):
                value = kept(m, target.attr, value)
            owner = expressions.evaluate(m, target.value)
            m.frame.node = target
            attributes.put(m, owner, target.attr, value)
            if target.attr == "shape":
                _reshape_in_place(m, target.value, "resize", UNKNOWN)
            elif target.attr == "data":
                _reshape_in_place(m, target.value, "set_", value)
        case ast.Subscript():
            owner = expressions.evaluate(m, target.value)
            key = expressions.evaluate(m, target.slice)
            m.frame.node = target
            sequences.store(m, owner, key, value)
        case ast.Tuple() | ast.List():
            parts = [part.value if isinstance(part, ast.Starred) else part for part in target.elts]
            star = next((i for i, part in enumerate(parts) if part is not target.elts[i]), None)
            names = [getattr(part, "id", "?") for part in parts]
            value = value if m.frame.is_library else named(m, "?", value)
            m.frame.node = target
            for part, item in zip(parts, sequences.unpack(m, value, names, star), strict=True):
                assign(m, part, item)


def _reshape_in_place(m: Machine, place: ast.expr, method: str, result: Value) -> None:
    """The checker's arrays never change, so an array that is reshaped in place is rebound."""
    root = place
    while isinstance(root, ast.Attribute):
        root = root.value
    if isinstance(root, ast.Name):
        value = expressions.evaluate(m, place)
        if type(value) is Array and method in value.library.reshaping:
            assign(m, place, result)


def _executes(*kinds: type) -> Callable[[_Executor], _Executor]:
    def enter(function: _Executor) -> _Executor:
        _EXECUTORS.update(dict.fromkeys(kinds, function))
        return function

    return enter


@_executes(ast.Expr)
def _expression(m: Machine, node: ast.Expr) -> None:
    m.findings.unused.add(node.value)
    result = expressions.evaluate(m, node.value)
    match node.value:
        case ast.Call(func=ast.Attribute(value=place, attr=method)):
            _reshape_in_place(m, place, method, result)


@_executes(ast.Assign)
def _assign(m: Machine, node: ast.Assign) -> None:
    value = expressions.evaluate(m, node.value)
    for target in node.targets:
        assign(m, target, value)


@_executes(ast.AnnAssign)
def _annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value is not None:
        value = expressions.evaluate(m, node.value)
        m.frame.node = node
        assign(m, node.target, contracts.check_variable(m, node, value))


@_executes(ast.AugAssign)
def _augmented(m: Machine, node: ast.AugAssign) -> None:
    old, operand = expressions.evaluate(m, node.target), expressions.evaluate(m, node.value)
    m.frame.node = node
    assign(m, node.target, operators.in_place(m, type(node.op), old, operand))


@_executes(ast.Delete)
def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            bind(m, m.frame.scope, target.id, UNKNOWN)
        elif isinstance(target, ast.Attribute):
            attributes.put(m, expressions.evaluate(m, target.value), target.attr, ABSENT)
        elif isinstance(target, ast.Subscript):
            method = attributes.get(m, expressions.evaluate(m, target.value), "__delitem__")
            m.call(method, expressions.evaluate(m, target.slice))


@_executes(ast.Return)
def _return(m: Machine, node: ast.Return) -> Marker:
    value = None if node.value is None else expressions.evaluate(m, node.value)
    m.frame.node = node
    m.frame.result = contracts.check_result(m, value)
    return RETURN


@_executes(ast.If)
def _if(m: Machine, node: ast.If) -> Marker | None:
    m.frame.measured, m.frame.guarded = False, True
    test = expressions.condition(m, node.test)
    m.coverage.decided(node, test)
    if isinstance(test, bool):
        return run_block(m, node.body if test else node.orelse)
    is_guard = any(type(side[-1]) is ast.Raise for side in (node.body, node.orelse) if side)
    with m.routinely(not is_guard and loops.goes_both_ways(m, node.test)):
        ending = m.branch(test, lambda: run_block(m, node.body), lambda: run_block(m, node.orelse))
    return as_jump(ending)


@_executes(ast.For, ast.AsyncFor)
def _for(m: Machine, node: ast.For | ast.AsyncFor) -> Marker | None:
    def body(item: Value) -> Marker | None:
        assign(m, node.target, UNKNOWN if watches.has_changed(sources, next(rounds)) else item)
        return run_block(m, node.body)

    iterable = expressions.evaluate(m, node.iter)
    m.frame.node = node.iter
    items = sequences.items_of(m, iterable)
    sources, rounds = watches.of_sources(iterable), itertools.count()
    ending = loops.for_each(m, items, body, lambda: run_block(m, node.orelse))
    if ending is None and type(iterable) is list and len(iterable) != len(items):
        return give_up(m, node)  # It changed as it was read, so other items were visited.
    return ending


@_executes(ast.While)
def _while(m: Machine, node: ast.While) -> Marker | None:
    def leave() -> Marker | None:
        return run_block(m, node.orelse) or BREAK

    def body() -> Marker | None:
        test = expressions.condition(m, node.test)
        with m.routinely(True):
            ending = m.branch(test, lambda: run_block(m, node.body), leave)
        return as_jump(ending)

    return loops.until_break(m, body)


@_executes(ast.FunctionDef, ast.AsyncFunctionDef)
def _function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    _define(m, node, calls.define(m, node))


@_executes(ast.ClassDef)
def _class(m: Machine, node: ast.ClassDef) -> None:
    _define(m, node, classes.define(m, node))


def _define(
    m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, value: Value
) -> None:
    scope = m.frame.scope
    if scope.module is m.subject and m.frame.function is None:
        m.definitions.append(cast(Function | Class, value))
    for decorator in reversed(node.decorator_list):
        function = expressions.evaluate(m, decorator)
        m.frame.node = decorator
        value = m.call(function, value)
    bind(m, scope, node.name, value)


@_executes(ast.Import, ast.ImportFrom)
def _import(m: Machine, node: ast.Import | ast.ImportFrom) -> None:
    scope = m.frame.scope
    for alias in node.names:
        if alias.name != "*":
            name = alias.asname or alias.name.partition(".")[0]
            bind(m, scope, name, imports.imported(m, scope.module, node, alias))


@_executes(ast.Global, ast.Nonlocal)
def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    scope = m.frame.scope
    for name in node.names:
        home = scope.module.scope if isinstance(node, ast.Global) else scope.parent or scope
        while home.parent is not None and name not in home:
            home = home.parent
        scope.outer = {**(scope.outer or {}), name: home}
