"""Built-ins that reach variables by name: ``exec``, ``eval``, ``globals`` and their kin."""

from __future__ import annotations

import ast
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import files
from modkit.shapes.domain.objects import ABSENT, OPEN, Class, Function, Text
from modkit.shapes.domain.sources import UNREADABLE, Source
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, statements
from modkit.shapes.eval.native import implements
from modkit.shapes.state.escape import forget
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import Frame

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@implements("builtins", "eval locals", starred=True)
def _reflect(m: Machine, *args: Value) -> Value:
    """Forget the variables that code which is not followed could assign."""
    scope = m.frame.scope
    forget(m, *args)
    for name, value in list(scope.items()) if not args or type(args[0]) in (str, Text) else ():
        if type(value) not in (Function, Class, External):
            forget(m, value)
            m.heap.set(scope, name, UNKNOWN)
    return UNKNOWN


@implements("builtins", "vars")
def _vars(m: Machine, value: Value = ABSENT, /) -> Value:
    return _reflect(m) if value is ABSENT else attributes.variables_of(m, value)


@lru_cache(maxsize=64)
def _only_read(source: Source) -> frozenset[ast.expr]:
    """The expressions whose entries are read on the spot, so that nothing can write to them."""
    found = set()
    for node in ast.walk(source.tree):
        match node:
            case (
                ast.Subscript(value, _, ast.Load())
                | ast.Attribute(value, "get" | "items" | "keys" | "values")
                | ast.Compare(_, [ast.In() | ast.NotIn()], [value])
            ):
                found.add(value)
    return frozenset(found)


@implements("builtins", "globals")
def _globals(m: Machine) -> Value:
    module = m.frame.scope.module
    if m.frame.node not in _only_read(module.source):
        return _reflect(m)
    known = {name: value for name, value in module.scope.items() if value is not ABSENT}
    return m.heap.new(known | {OPEN: UNKNOWN})


def _settings_script(m: Machine, code: Value) -> list[ast.stmt] | None:
    """The statements of a file that the top level runs, if it is there and defines no code."""
    is_top = m.frame.scope is m.subject.scope and not m.frame.is_library
    if is_top and type(code) is files.File and (path := files.find(m, code.path)):
        with suppress(*UNREADABLE):
            body = m.modules.provider.parse(path).tree.body
            nodes = (node for statement in body for node in ast.walk(statement))
            return None if any(isinstance(node, _DEFINITIONS) for node in nodes) else body
    return None


@implements("builtins", "exec", starred=True)
def _exec(m: Machine, code: Value = UNKNOWN, *scopes: Value) -> None:
    """``exec(open(path).read())`` is followed, since scripts take their settings that way."""
    script = None if scopes else _settings_script(m, code)
    if script is None or not _runs(m, script):
        _reflect(m, Text() if type(code) is files.File else code, *scopes)


def _runs(m: Machine, script: list[ast.stmt]) -> bool:
    """Run another file's statements in this scope, and return whether they reach their end."""
    frame = Frame(m.frame.scope, len(m.heap.trail))
    frame.is_library = True  # Its lines are not this file's, so none may be blamed.
    m.push(frame)
    try:
        statements.run_block(m, script)
    except Failure:
        return False
    finally:
        m.pop()
    return True
