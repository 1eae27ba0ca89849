"""Calls: finding what a value calls, binding the arguments, and running a function's body."""

from __future__ import annotations

import ast
from functools import lru_cache, partial
from typing import Any, NamedTuple

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, show
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.objects import (
    ABSENT,
    OPEN,
    PLAIN_NUMBERS,
    RUNS,
    Class,
    Coroutine,
    Descriptor,
    Either,
    Error,
    Function,
    Generic,
    Instance,
    Iterator,
    Many,
    Namespace,
    Partial,
    Scope,
    is_entry,
    is_module,
    may_hide,
)
from modkit.shapes.domain.sources import Definition, own_nodes
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Native, Unknown, Value
from modkit.shapes.eval import (
    attributes,
    classes,
    contracts,
    expressions,
    external,
    layer_memo,
    library_calls,
    statements,
    unknown_values,
)
from modkit.shapes.eval.comparisons import RankNeeded
from modkit.shapes.rules.dispatch import cast
from modkit.shapes.state import watches
from modkit.shapes.state.escape import escape
from modkit.shapes.state.facts import role_of
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.frames import GONE, RETURN, Frame
from modkit.shapes.state.machine import Machine, OutOfFuel
from modkit.shapes.state.unknowns import NamedUnknown, kept, named

Keywords = dict[Any, Value]
"""Keyword arguments. Those whose names are not known are under ``OPEN``."""

_WIDTHS = ("_features", "_channels", "_embeddings")
"""The parameters of a library's layer that are surely sizes of its weights."""
_DEEPEST, _MOST_RECURSIONS = 120, 300


class Signature(NamedTuple):
    """What a definition's syntax says about calling it."""

    positional: tuple[str, ...]
    by_name: frozenset[str]
    names: tuple[str, ...]
    """All the parameters but ``*args`` and ``**kwargs``."""
    is_generator: bool
    is_stub: bool


class _Unfit(Exception):
    """The arguments do not fit the parameters."""


def define(m: Machine, node: Definition) -> Function:
    """The function that a ``def`` or a ``lambda`` makes."""
    arguments, scope = node.args, m.frame.scope
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [
        *zip(positional[::-1], arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    defaults = {arg.arg: expressions.evaluate(m, value) for arg, value in pairs if value}
    if scope.owner is None or scope.parent is None:
        return Function(node, scope, defaults)
    return Function(node, scope.parent, defaults, scope.owner)


@lru_cache(maxsize=8192)
def signature_of(node: Definition, may_yield: bool) -> Signature:
    """The signature of a definition, in a file that has or lacks the word ``yield``."""
    arguments = node.args
    positional = tuple(arg.arg for arg in (*arguments.posonlyargs, *arguments.args))
    names = (*positional, *(arg.arg for arg in arguments.kwonlyargs))
    yields = may_yield and any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own_nodes(node))
    stub = isinstance(node.body, list) and all(
        isinstance(statement, ast.Pass)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
        for statement in node.body
    )
    return Signature(
        positional, frozenset(names[len(arguments.posonlyargs) :]), names, yields, stub
    )


def call(m: Machine, function: Value, args: list[Value], kwargs: Keywords) -> Value:
    """Call any value. ``args`` may contain runs, from ``*args`` of unknown length."""
    match function:
        case Function(node=ast.AsyncFunctionDef()) if not _yields(function):
            return Coroutine(function, *args, **kwargs)
        case Function():
            return _call_function(m, function, args, kwargs)
        case Partial():
            return call(m, function.function, [*function.args, *args], function.kwargs | kwargs)
        case External():
            return external.call_external(m, function.name, args, kwargs)
        case Native():
            return external.call_native(m, function, args, kwargs)
        case Class():
            return classes.instantiate(m, function, args, kwargs)
        case Instance() if (method := attributes.special(m, function, "__call__")) is not ABSENT:
            return call(m, method, args, kwargs)
        case Either():
            return m.each_option(function, lambda option: call(m, option, args, kwargs))
        case Generic() | Descriptor():
            inner = function.origin if isinstance(function, Generic) else function.function
            return call(m, inner, args, kwargs)
        case NamedUnknown():
            return unknown_values.call(m, function, [*args, *kwargs.values()])
        case Custom() if not isinstance(function, Unknown):
            return call(m, function.as_function(m), args, kwargs)
        case DType():
            return external.run(m, cast, function, args[0]) if len(args) == 1 else UNKNOWN
        case Array():
            m.fail(f"cannot call an array of shape {show(function.shape)}", function)
        case _ if type(function) in PLAIN_NUMBERS:
            m.fail(f"cannot call the number {function}")
    return escape(m, function, *args, *kwargs.values())


def _yields(function: Function) -> bool:
    return signature_of(function.node, function.module.source.may_yield).is_generator


def awaited(m: Machine, value: Value) -> Value:
    """``await value``."""
    if type(value) is Coroutine and type(value.function) is Function:
        return _call_function(m, value.function, list(value.args), value.kwargs)
    return escape(m, value)


def is_written_in(function: Value, module: Namespace) -> bool:
    """Whether calling this value runs code of that module."""
    match function:
        case Function():
            return function.module is module
        case Partial():
            return is_written_in(function.function, module)
        case Instance() if function.cls.is_holder:
            return any(is_written_in(held, module) for held in function.attrs.values())
        case Instance():
            protocol = function.cls.protocol
            entry = protocol.entry if protocol else "__call__"
            return is_written_in(function.cls.find(entry), module)
    return type(function) is Class


def _call_function(m: Machine, function: Function, args: list[Value], kwargs: Keywords) -> Value:
    m.spend()
    if not function.module.is_library:
        if args and is_module(args[0]) and is_entry(function, args[0]):
            run = partial(invoke, m, function, args, kwargs)
            return layer_memo.call(m, args[0], (function, args[1:], kwargs), run)
        return invoke(m, function, args, kwargs)
    # A library's layers need no memo of their own, since the functions that they call have one.
    result = library_calls.call(m, function, args, kwargs)
    if function.owner is None or not args or type(args[0]) is not Instance:
        return result
    result = attributes.exposed(m, args[0], result)
    is_layer = is_entry(function, args[0]) and len(args) > 1
    if is_layer and type(result) is Array and getattr(args[1], "shape", None) != result.shape:
        m.findings.makers.setdefault(result.shape, args[0])
    return result


def invoke(
    m: Machine, function: Function, args: list[Value], kwargs: Keywords, splits: bool = False
) -> Value:
    """Run a function's body. With ``splits``, it may raise `RankNeeded` to the caller."""
    signature = signature_of(function.node, function.module.source.may_yield)
    if signature.is_stub:
        return UNKNOWN
    if (not function.module.is_library or len(m.stack) > 12) and _too_deep(m, function):
        return escape(m, function, *args, *kwargs.values())
    mark, caller = len(m.heap.trail), m.frame
    scope = m.heap.new_store(Scope(function.module, function.scope))
    frame = Frame(scope, mark, function)
    frame.splits = splits
    if function.owner is not None and args:
        frame.receiver = args[0]
        frame.layer = args[0] if is_module(args[0]) and function.name != "__init__" else None
    m.push(frame)
    try:
        _bind(m, function, signature, args, kwargs)
        given = {name: value for name, value in scope.items() if type(value) in (Array, tuple)}
        contracts.check_arguments(m, function)
        frame.inputs = [(value, scope[name]) for name, value in given.items()]
        frame.root = function.module is m.subject and (
            caller is m.stack[0] or (not args and not kwargs and caller.can_report())
        )
        result = _start_generator(m, function) if signature.is_generator else _run(m, function)
        if not frame.is_library and not frame.root:
            m.findings.worked.add((function, frame.layer))
        if function.module is m.subject:
            m.coverage.ran(function, frame.receiver, [*args, *kwargs.values()])
        return result
    except _Unfit as unfit:
        if is_entry(function, frame.layer):
            raise m.failure(Error(TypeError, f"{function.name} {unfit}")) from None
        return escape(m, *args, *kwargs.values())
    except (Failure, OutOfFuel, RankNeeded):
        raise
    except Exception as fault:  # A fault of the checker must cost the user only this function.
        m.findings.fault(fault, m.chain())
        return escape(m, function, *args, *kwargs.values())
    finally:
        m.pop()


def _too_deep(m: Machine, function: Function) -> bool:
    """Whether to stop following a recursion. Under an undecided condition it would never end."""
    starts = [i for i, frame in enumerate(m.stack) if frame.function is function]
    m.recursions += len(starts) > 3 and not function.module.is_library
    if len(m.stack) > _DEEPEST or (len(starts) > 3 and m.recursions > _MOST_RECURSIONS):
        return True
    if len(starts) < (3 if function.module.is_library else 1):
        return False
    return any(f.doubt or f.summarising or f.returns.states for f in m.stack[starts[-1] :])


def _bind(
    m: Machine, function: Function, signature: Signature, args: list[Value], kwargs: Keywords
) -> None:
    scope, arguments, count = m.frame.scope, function.node.args, len(signature.positional)
    certain = next((i for i, arg in enumerate(args) if type(arg) in RUNS), len(args))
    scope.update(zip(signature.positional, args[:certain], strict=False))
    if arguments.vararg is not None:
        exact = certain >= count or certain == len(args)
        scope[arguments.vararg.arg] = tuple(args[count:]) if exact else (Many(UNKNOWN),)
    elif certain > count:
        raise _Unfit(f"takes {count - 1} positional arguments, got {certain - 1}")
    extra = {}
    for name, value in kwargs.items():
        if name in signature.by_name and name not in scope:
            scope[name] = value
        elif name is OPEN or (arguments.kwarg is not None and name not in signature.by_name):
            extra[name] = value
        else:
            raise _Unfit(f"cannot take the argument {name!r}")
    if arguments.kwarg is not None:
        scope[arguments.kwarg.arg] = m.heap.new(extra)
    for name in signature.names[min(certain, count) :]:
        if name in scope:
            continue
        if may_hide(kwargs, name) or (certain < len(args) and name in signature.positional):
            scope[name] = unknown_values.under(kwargs.get(OPEN), name)
        elif name in function.defaults:
            scope[name] = function.defaults[name]
        else:
            raise _Unfit(f"needs the argument {name!r}")
    if m.summarising and function.name == "__init__":
        scope.update({name: _for_many(scope[name]) for name in signature.names})
    elif function.name == "__init__" and not m.frame.is_library:
        scope.update({name: kept(m, name, scope[name]) for name in signature.names})
    elif function.name == "__init__" and not m.stack[-2].is_library:
        widths = (name for name in signature.names if name.endswith(_WIDTHS))
        scope.update(
            {name: kept(m, name, scope[name]) for name in widths if type(scope[name]) is Sym}
        )
    elif not m.frame.is_library:
        scope.update({name: named(m, name, UNKNOWN) for name, v in scope.items() if v is UNKNOWN})


def _for_many(value: Value) -> Value:
    """Drop the identity of a constructor's argument that differs between a loop's rounds."""
    if type(value) is Sym and "varying" in map(role_of, dims.symbols(value)):
        return dims.unknown_int()
    varies = type(value) is NamedUnknown and value.varies
    return UNKNOWN if varies else value


def _run(m: Machine, function: Function) -> Value:
    frame, body = m.frame, function.node.body
    if not isinstance(body, list):
        return expressions.evaluate(m, body)
    try:
        ending = statements.run_block(m, body)
    except Failure:
        if not frame.returns.states:
            raise
        ending = GONE
    result = frame.result if ending is RETURN else None
    if frame.returns.states:
        if ending is not GONE:
            m.wait(frame.returns, result)
        return m.land(frame.returns)
    if ending is GONE:
        raise m.failure(Error(RecursionError), reportable=False)  # It never returns.
    return result


def _start_generator(m: Machine, function: Function) -> Value:
    arguments = list(m.frame.scope.values())
    with watches.recording(m, {expressions.YIELDED}) as reads:
        iterator = _run_generator(m, function)
    return watches.watched(iterator, (*reads, *watches.of_contents(arguments)))


def _run_generator(m: Machine, function: Function) -> Iterator:
    """Run a generator to its end at once, and return an iterator over what it yields.

    Its reader may stop early, so a failure counts only if it comes before the first item.
    """
    yielded: list[Value] = m.heap.new([])
    m.frame.scope[expressions.YIELDED] = yielded
    try:
        _run(m, function)
    except Failure as failure:
        before_first_item = failure.reportable and not yielded and not m.frame.is_library
        m.undefer(failure)
        if failure.error.kind is not RecursionError:
            m.heap.edit(yielded)
            yielded.append(Many(UNKNOWN, optional=True))
        return Iterator(yielded, failure if before_first_item else None, before_first_item)
    return Iterator(yielded)
