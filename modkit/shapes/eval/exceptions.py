"""Raising and catching: which guards are rules about shapes, and which failures are handled."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from modkit.errors import ShapeError
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.objects import (
    ABSENT,
    Error,
    Function,
    Instance,
    Iterator,
    Marker,
    Maybe,
    Partial,
)
from modkit.shapes.domain.sources import own_nodes
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Value
from modkit.shapes.eval import attributes, expressions, statements, type_tests
from modkit.shapes.eval.native import Builtin, identity
from modkit.shapes.state.display import display, quote
from modkit.shapes.state.escape import escape
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import GONE, as_jump
from modkit.shapes.state.machine import Machine


class _DeviceError(Exception):
    """Stands for each of a dialect's ``device_errors``."""


_ORDINARY = (TypeError, ValueError, IndexError, RuntimeError)
"""What array libraries raise for a bad shape."""
_REPORTED = (*_ORDINARY, AssertionError)
_SWALLOWING = re.compile(
    "raise|suppress|ignor|catch(?!_warn)|expect|swallow|fail|error|exception|subtest|attempt", re.I
)
_MISHAPS = (OSError, KeyboardInterrupt, FloatingPointError, MemoryError, _DeviceError)
"""What a correct program may meet in a run, whatever its shapes."""
_JUMPS = (ast.Break, ast.Continue, ast.Return)
_ABOUT_ARRAYS = re.compile(r"\.(shape|ndim|dtype|size|dim)\b")


def execute_raise(m: Machine, node: ast.Raise) -> NoReturn:
    """``raise``."""
    error = UNKNOWN if node.exc is None else expressions.evaluate(m, node.exc)
    if type(error) is not Error:
        error = Error(type_tests.exception_class(error) or Exception)
    m.frame.node = node
    raise m.failure(error, _is_rule(m, error, node))


def execute_assert(m: Machine, node: ast.Assert) -> None:
    """``assert``: the path goes on with what the condition shows."""
    m.frame.measured, m.frame.guarded = False, True
    test = expressions.condition(m, node.test)
    if isinstance(test, Maybe):
        m.facts.assume(test, True)
    elif not test:
        measured = m.frame.measured
        detail = f": {display(expressions.evaluate(m, node.msg))}" if node.msg else _values(m, node)
        m.frame.node, m.frame.measured = node, measured
        error = Error(AssertionError, f"`{quote(node.test)}` is false{detail}")
        raise m.failure(error, _is_rule(m, error, node))


def _values(m: Machine, node: ast.Assert) -> str:
    """The sizes behind the names in a failed assertion."""
    shown: dict[str, str] = {}
    pending: list[ast.AST] = [node.test]
    while pending:
        part = pending.pop()
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript):
            shown[quote(part)] = display(expressions.evaluate(m, part))
        else:
            pending += reversed([*(getattr(part, "args", None) or ast.iter_child_nodes(part))])
    listed = ", ".join(f"{name} = {value}" for name, value in shown.items() if value != "?")
    return f", with {listed}" if listed else ""


def _is_rule(m: Machine, error: Error, node: ast.stmt) -> bool:
    """Whether a ``raise`` or a failed ``assert`` is a shape error, and not intended behaviour."""
    frame, kind = m.frame, error.kind or Exception
    about_sizes = frame.measured and issubclass(kind, _REPORTED)
    about_sizes &= not issubclass(kind, NotImplementedError)
    if frame.is_library:
        is_guard = dialect_of(frame.scope.module.name).is_guard
        return is_guard(kind) if is_guard else about_sizes
    if frame.root and (frame.doubt or frame.returns.states):
        return False
    if kind is ShapeError and not frame.root:
        return frame.guarded
    return about_sizes and (
        (type(frame.receiver) is Instance and frame.receiver.cls.is_module)
        or (frame.function is not None and frame.function.name == "__post_init__")
        or (isinstance(node, ast.Assert) and bool(_ABOUT_ARRAYS.search(ast.unparse(node.test))))
        or (not frame.root and any(type(value) is Array for value in frame.scope.values()))
    )


def execute_try(m: Machine, node: ast.Try) -> Marker | None:
    """``try``. Code that is not followed may raise anywhere, so each handler is a path too."""
    if node.finalbody and any(isinstance(part, _JUMPS) for part in own_nodes(node)):
        for statement in node.finalbody:  # A path that jumps out of a fork does not get to run it.
            statements.give_up(m, statement)
    try:
        ending = _handled(m, node.body, node.handlers, node.orelse)
    except Failure:
        statements.run_block(m, node.finalbody)
        raise
    result = m.frame.result
    final = None if ending is GONE else statements.run_block(m, node.finalbody)
    if final is None:
        m.frame.result = result
    return final or ending


def _handled(
    m: Machine,
    body: Sequence[ast.stmt],
    handlers: Sequence[ast.ExceptHandler],
    orelse: Sequence[ast.stmt],
) -> Marker | None:
    caught = [_caught_by(m, handler) for handler in handlers]
    hides = any(map(_may_hide_mistakes, caught))
    frame, uncaught = m.frame, []

    def attempt(is_fork: bool = True) -> Marker | None:
        try:
            with m.catching(hides), m.meant(is_fork):
                ending = statements.run_block(m, body)
        except Failure as failure:
            raised = _ORDINARY if failure.error.kind is None else (failure.error.kind,)
            for handler, classes in zip(handlers, caught, strict=True):
                if any(issubclass(kind, classes) for kind in raised):
                    return handle(handler)
            uncaught.append(failure)
            raise
        return ending or statements.run_block(m, orelse)

    def handle(handler: ast.ExceptHandler) -> Marker | None:
        if handler.name:
            statements.bind(m, frame.scope, handler.name, UNKNOWN)
        with m.catching(True):
            return statements.run_block(m, handler.body)

    def interrupted(handler: ast.ExceptHandler) -> Marker | None:
        for statement in body:
            statements.give_up(m, statement)
        return handle(handler)

    if all(issubclass(kind, _MISHAPS) for classes in caught for kind in classes):
        # The program is meant to get through, and must work when it does.
        return attempt(is_fork=False)
    ending = as_jump(m.fork([attempt, *(partial(interrupted, h) for h in handlers)]))
    if uncaught and uncaught[0].reportable:
        raise uncaught[0]
    return ending


def _may_hide_mistakes(classes: tuple[type[BaseException], ...]) -> bool:
    """Whether a handler for these classes would catch some mistake in shapes."""
    guards = ((dialect_of(kind.__module__).is_guard, kind) for kind in classes)
    return any(issubclass(kind, classes) for kind in (*_REPORTED, ShapeError)) or any(
        is_guard and is_guard(kind) for is_guard, kind in guards
    )


def _caught_by(m: Machine, handler: ast.ExceptHandler) -> tuple[type[BaseException], ...]:
    named = UNKNOWN if handler.type is None else expressions.evaluate(m, handler.type)
    classes = named if type(named) is tuple else (named,)
    return tuple(map(_as_class, classes))


def _as_class(value: Value) -> type[BaseException]:
    if type(value) is External and value.name in dialect_of(value.name).device_errors:
        return _DeviceError
    return type_tests.exception_class(value) or BaseException


def execute_with(m: Machine, node: ast.With | ast.AsyncWith) -> Marker | None:
    """``with``. A failure inside is no mistake if the context manager may swallow it."""
    swallows, managers = False, []
    for item in node.items:
        manager = expressions.evaluate(m, item.context_expr)
        swallows = swallows or _may_swallow(m, item.context_expr, manager)
        if isinstance(node, ast.AsyncWith):  # Its manager's methods are not followed.
            swallows, manager = swallows or type(manager) is Instance, escape(m, manager)
        enter = attributes.special(m, manager, "__enter__")
        if enter is ABSENT and isinstance(manager, Custom):
            enter = manager.attribute(m, "__enter__")
        managers.append(manager)
        # To the checker a progress bar is the iterable that it wraps.
        is_bar = isinstance(manager, Instance | Iterator | range | tuple | list)
        value = m.call(enter) if enter is not ABSENT else manager if is_bar else UNKNOWN
        if item.optional_vars is not None:
            statements.assign(m, item.optional_vars, value)
    try:
        with m.catching(swallows):
            return statements.run_block(m, node.body)
    except Failure:
        if not swallows:
            raise
        return statements.give_up(m, node)
    finally:
        for manager in managers:
            if isinstance(manager, Custom):
                manager.leave(m)


def _may_swallow(m: Machine, node: ast.expr, manager: Value) -> bool:
    """Whether a context manager may swallow an exception, judged by its code or else its name."""
    if type(manager) is GeneratorContext:
        return any(isinstance(part, ast.ExceptHandler) for part in own_nodes(manager.node))
    if type(manager) is Instance and type(leave := manager.cls.find("__exit__")) is Function:
        results = (part.value for part in own_nodes(leave.node) if isinstance(part, ast.Return))
        return any(result and getattr(result, "value", True) for result in results)
    callee = node.func if isinstance(node, ast.Call) else node
    if isinstance(callee, ast.Name) and type(found := expressions.evaluate(m, callee)) is External:
        return bool(_SWALLOWING.search(found.name))
    return bool(_SWALLOWING.search(ast.unparse(callee)))


class GeneratorContext(Custom):
    """A context manager that ``contextlib.contextmanager`` made of a function."""

    def __init__(self, node: ast.AST, entered: Value) -> None:
        self.node, self.entered = node, entered

    def attribute(self, m: Machine, name: str) -> Value:
        return Partial(Builtin(identity), self.entered) if name == "__enter__" else UNKNOWN
