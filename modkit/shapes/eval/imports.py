"""Import statements. An imported module's globals are computed when they are first needed."""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.objects import ABSENT, OPEN, Function, Instance, Namespace
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, statements
from modkit.shapes.eval.native import BUILTINS
from modkit.shapes.rules.table import find_rule
from modkit.shapes.state.escape import forget, written_by
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import Frame
from modkit.shapes.state.modules import absolute

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def module_value(m: Machine, name: str) -> Value:
    """What importing a module gives."""
    return m.modules.read(name) or External(dialect_of(name).canonical(name))


def imported(
    m: Machine, module: Namespace, node: ast.Import | ast.ImportFrom, alias: ast.alias
) -> Value:
    """What one name of an import statement is bound to."""
    if isinstance(node, ast.Import):
        return module_value(m, alias.name if alias.asname else alias.name.partition(".")[0])
    home = absolute(module, node)
    if home == module.name or not home:
        return m.modules.read(f"{home}.{alias.name}".lstrip(".")) or UNKNOWN
    return attributes.get(m, module_value(m, home), alias.name)


def member(m: Machine, module: Namespace, name: str) -> Value:
    """``module.name``: a global, a submodule, or ``ABSENT``."""
    if module.is_library and f"{module.name}.{name}" in BUILTINS:
        return BUILTINS[f"{module.name}.{name}"]  # Its dialect stands in for this function.
    value = _global(m, module, name)
    if value is ABSENT and module.source.is_package:
        return m.modules.read(f"{module.name}.{name}") or ABSENT
    return value


def global_or_builtin(m: Machine, module: Namespace, name: str) -> Value:
    """Look up a name that is in no scope yet: a global that is not loaded, or a built-in."""
    if name == "__name__":
        return "__main__" if module is m.subject else module.name
    if name == "__file__":
        return os.path.abspath(module.source.path)
    value = _global(m, module, name)
    if value is not ABSENT:
        return value
    return External(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN


def _global(m: Machine, module: Namespace, name: str) -> Value:
    if name in module.scope:
        return module.scope[name]
    if name in module.loading:
        return UNKNOWN
    bindings = module.source.bindings
    if name not in bindings and "*" not in bindings:
        return ABSENT
    module.loading.add(name)
    try:
        if name not in bindings:
            return _from_stars(m, module, name)
        only_imported = all(isinstance(s, ast.Import | ast.ImportFrom) for s in bindings[name])
        if module is m.subject and not only_imported:
            return UNKNOWN
        _load(m, module, name)
        return module.scope[name]
    finally:
        module.loading.discard(name)


def _from_stars(m: Machine, module: Namespace, name: str) -> Value:
    found: Value = ABSENT
    for node in reversed(module.source.bindings["*"]):
        dotted = absolute(module, node) if isinstance(node, ast.ImportFrom) else ""
        home = m.modules.read(dotted)
        value = _from_unread(m, dotted, name) if home is None else _global(m, home, name)
        if value is not ABSENT and (value is not UNKNOWN or home is not None):
            return value
        found = UNKNOWN if value is UNKNOWN else found
    return found


def _from_unread(m: Machine, home: str, name: str) -> Value:
    """What ``from home import *`` may bind. Only a name with a rule hides a built-in."""
    value = attributes.get(m, module_value(m, home), name)
    if type(value) is not External or value.name in BUILTINS or find_rule(value.name):
        return value
    return ABSENT if hasattr(builtins, name) else UNKNOWN


def _load(m: Machine, module: Namespace, name: str) -> None:
    """Run the statements that define a global. This is outside any path, so is never undone."""
    candidates, scope = module.source.bindings[name], module.scope
    statement = candidates[-1]
    saved = (m.heap.trail, m.stack, m.frame)
    m.heap.trail, m.stack = [], m.stack[:1]
    m.push(Frame(scope, 0))
    try:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            aliases = [a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name]
            scope[name] = imported(m, module, statement, aliases[-1])
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            statements.run_block(m, [statement, *_registrations(module, name)])
        elif not module.is_library:
            # A statement that binds several globals has already run for the first of them.
            steps = [s for s in module.source.statements_for(name) if s not in module.executed]
            module.executed.update(steps)
            statements.run_block(m, steps)
        elif len(candidates) == 1:
            statements.run_block(m, [statement])
        scope.setdefault(name, UNKNOWN)
        if not module.is_library:
            _fill_registry(m, module, name)
            _allow_for_edits(m, module, name)
    except Failure:
        scope[name] = UNKNOWN
    finally:
        m.heap.trail, m.stack, m.frame = saved
        m.heap.branch()


def _registrations(module: Namespace, name: str) -> Iterator[ast.stmt]:
    """The statements that make a user's class a pytree, after its definition."""
    for statement in () if module.is_library else module.source.tree.body:
        match statement:
            case ast.Expr(ast.Call(function, [ast.Name(first), *_])) if first == name:
                if ast.unparse(function).endswith(("register_dataclass", "register_pytree_node")):
                    yield statement


def _fill_registry(m: Machine, module: Namespace, name: str) -> None:
    """Load the definitions in other files whose decorators enter them in this global."""
    value = module.scope[name]
    if type(value) is dict:
        is_registry = name in module.source.function_writes.changed
    else:
        is_registry = type(value) is Instance and any("register" in key for key in value.cls.scope)
    if not is_registry:
        return
    editors = module.source.editors_of(name)
    others = (other for other in m.modules.imported if other is not module)
    entries = [(other, each) for other in others for each in other.source.decorated_with(editors)]
    # An entry that is still being defined may be the base class of another.
    if not any(definition in other.loading for other, definition in entries):
        for other, definition in entries:
            _global(m, other, definition)


def _allow_for_edits(m: Machine, module: Namespace, name: str) -> None:
    """Forget what the module's functions could change in a global, since any may have run."""
    value, writes = module.scope[name], module.source.function_writes.only(name)
    if type(value) is dict and m.coverage.is_open:
        value.update({OPEN: UNKNOWN} if writes.changed else {})
    elif type(value) not in (Function, External, Namespace):
        forget(m, *written_by(m, writes, module.scope))
