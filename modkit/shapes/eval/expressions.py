"""Evaluates expressions."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from modkit.shapes.domain import dims
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import (
    OPEN,
    Fact,
    Instance,
    Iterator,
    Many,
    Maybe,
    Members,
    Scope,
    Site,
    Text,
    Truth,
    is_module,
    unboxed,
)
from modkit.shapes.domain.values import UNKNOWN, Unknown, Value
from modkit.shapes.eval import (
    attributes,
    calls,
    comparisons,
    container_methods,
    imports,
    loops,
    operators,
    sequences,
    statements,
)
from modkit.shapes.state import watches
from modkit.shapes.state.display import display, is_literal
from modkit.shapes.state.facts import RESOLVABLE
from modkit.shapes.state.failures import Failure

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

YIELDED = "<yielded>"
"""The variable in which a generator, which is run at once, collects its items."""

_Evaluator = TypeVar("_Evaluator", bound=Callable[..., Value])
_EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {}


def evaluate(m: Machine, node: ast.expr) -> Value:
    """The value of an expression, with the current path's facts substituted."""
    m.fuel -= 1
    if type(node) is ast.Name:  # Half of all expressions.
        scope = m.frame.scope
        value = scope[node.id] if node.id in scope else lookup(m, node.id, scope)
    elif type(node) is ast.Constant:
        return node.value
    else:
        value = _EVALUATORS.get(type(node), _unknown)(m, node)
    if type(value) in RESOLVABLE and m.facts.store:
        value = m.facts.resolve(value)
    if m.findings.wants_shapes and not m.frame.is_library:
        note_shape(m, node, value)
    return value


def note_shape(m: Machine, node: ast.expr, value: Value) -> None:
    """Record an expression's value for an editor, if it is in the checked file."""
    if m.frame.scope.module is m.subject:
        m.findings.saw(node, unboxed(value))


def condition(m: Machine, node: ast.expr) -> Truth:
    """Whether an expression is true."""
    if type(node) is ast.BoolOp:
        return comparisons.truth(m, _connect(m, node.op, node.values, condition))

    return comparisons.truth(m, evaluate(m, node))


def lookup(m: Machine, name: str, scope: Scope) -> Value:
    """The value of a variable."""
    while name not in scope:
        if scope.parent is None:
            return imports.global_or_builtin(m, scope.module, name)
        scope = scope.parent
    if not m.frame.is_library:
        m.outer_reads.append((scope, name))
    return scope[name]


def _evaluates(*kinds: type) -> Callable[[_Evaluator], _Evaluator]:
    def enter(function: _Evaluator) -> _Evaluator:
        _EVALUATORS.update(dict.fromkeys(kinds, function))
        return function

    return enter


def _unknown(m: Machine, node: ast.expr) -> Value:
    return UNKNOWN


@_evaluates(ast.Attribute)
def _attribute(m: Machine, node: ast.Attribute) -> Value:
    value = evaluate(m, node.value)
    m.frame.node = node
    return attributes.get(m, value, node.attr)


@_evaluates(ast.Subscript)
def _subscript(m: Machine, node: ast.Subscript) -> Value:
    value, key = evaluate(m, node.value), evaluate(m, node.slice)
    m.frame.node = node
    return _watched(m, node, operators.subscript(m, value, key), value, key)


@_evaluates(ast.Slice)
def _slice(m: Machine, node: ast.Slice) -> Value:
    start, stop, step = (p and evaluate(m, p) for p in (node.lower, node.upper, node.step))
    if (
        node.lower
        and type(node.upper) is ast.BinOp
        and type(start) is not int
        and not m.frame.is_library
    ):
        # In x[i : i + n] the length is known, whatever i is.
        terms: dict[str, Dim] = {}
        low, high = (_symbolic(m, end, terms) for end in (node.lower, node.upper))
        if low is not None and high is not None:
            lost = {s for s in dims.symbols(low) if dims.lower_bound(s) in (None, 0)}
            if lost and lost.isdisjoint(dims.symbols(high - low)):
                start = dims.unknown_int()
                stop = start + (high - low)
    return slice(start, stop, step)


def _symbolic(m: Machine, node: ast.expr, terms: dict[str, Dim]) -> Dim | None:
    """A sum or a product as a size, with one symbol for each distinct operand that is not one."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        a, b = _symbolic(m, node.left, terms), _symbolic(m, node.right, terms)
        return None if a is None or b is None else operators.APPLY[type(node.op)](a, b)
    if any(isinstance(part, ast.Call) for part in ast.walk(node)):
        return None
    value = evaluate(m, node)
    value = value.as_size() if isinstance(value, Unknown) and value is not UNKNOWN else value
    return (
        value
        if type(value) is int or type(value) is Sym
        else terms.setdefault(ast.unparse(node), dims.unknown_int())
    )


@_evaluates(ast.BinOp)
def _binary(m: Machine, node: ast.BinOp) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.right)
    m.frame.node = node
    return _watched(m, node, operators.binary(m, type(node.op), left, right), left, right)


@_evaluates(ast.UnaryOp)
def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        return comparisons.negated(condition(m, node.operand))
    operand = evaluate(m, node.operand)
    m.frame.node = node
    return operators.unary(m, type(node.op), operand)


@_evaluates(ast.Compare)
def _compare(m: Machine, node: ast.Compare) -> Value:
    left, results = _compared(m, node.left), []
    for operator, comparator in zip(node.ops, node.comparators, strict=True):
        right = _compared(m, comparator)
        m.frame.node = node
        result = comparisons.compare(m, type(operator), left, right)
        if len(node.ops) == 1 or result is False:
            return result
        results.append(comparisons.truth(m, result))
        left = right
    return comparisons.all_of(results)


def _compared(m: Machine, node: ast.expr) -> Value:
    """An operand of a comparison. A dict's keys and items are tuples here, but compare as sets."""
    value = evaluate(m, node)
    is_view = type(node) is ast.Call and getattr(node.func, "attr", "") in ("keys", "items")
    return Members(value) if is_view and type(value) is tuple else value


@_evaluates(ast.BoolOp)
def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    return _connect(m, node.op, node.values, evaluate)


def _connect(
    m: Machine,
    operator: ast.boolop,
    operands: Sequence[ast.expr],
    value_of: Callable[[Machine, ast.expr], Value],
) -> Value:
    """``and`` or ``or``. Each operand is evaluated on the path that gets past those before it."""
    first = value_of(m, operands[0])
    if len(operands) == 1:
        return first
    stops_on, truth = type(operator) is ast.Or, comparisons.truth(m, first)
    if not isinstance(truth, Maybe):
        return first if truth is stops_on else _connect(m, operator, operands[1:], value_of)
    seen: list[tuple[Value, tuple[Fact, ...]]] = []

    def go_on() -> Value:
        mark = len(m.heap.trail)
        rest = _connect(m, operator, operands[1:], value_of)
        seen.append((rest, m.facts.since(mark)))
        return rest

    def stop() -> Value:
        return m.facts.resolve(first)

    joined = m.branch(truth, *((stop, go_on) if stops_on else (go_on, stop)))
    rest, learnt = seen[0] if seen else (None, ())
    if first is not truth or not isinstance(rest, bool | Maybe):
        return joined
    parts = [truth, Maybe(learnt, learnt), rest] if learnt else [truth, rest]
    return comparisons.any_of(parts) if stops_on else comparisons.all_of(parts)


@_evaluates(ast.IfExp)
def _choice(m: Machine, node: ast.IfExp) -> Value:
    test = condition(m, node.test)
    m.coverage.decided(node, test)
    if isinstance(test, bool):
        return evaluate(m, node.body if test else node.orelse)

    def side(expression: ast.expr) -> Value:
        try:
            return evaluate(m, expression)
        except Failure as failure:
            m.defer(failure)
            raise

    with m.routinely(loops.goes_both_ways(m, node.test)):
        return m.branch(test, lambda: side(node.body), lambda: side(node.orelse))


@_evaluates(ast.NamedExpr)
def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value, scope = evaluate(m, node.value), m.frame.scope
    while loops.COMPREHENSION in scope and scope.parent is not None:
        # A comprehension of unknown length is evaluated once, which does not give the last value.
        value = value if scope[loops.COMPREHENSION] else UNKNOWN
        scope = scope.parent
    statements.bind(m, scope, node.target.id, value)
    return value


@_evaluates(ast.Call)
def _call(m: Machine, node: ast.Call) -> Value:
    receiver = None
    if type(node.func) is ast.Attribute:
        receiver = evaluate(m, node.func.value)
        m.frame.node = node
        function = attributes.get(m, receiver, node.func.attr)
    else:
        function = evaluate(m, node.func)
    args = _unpacked(m, node.args)
    kwargs: dict[Any, Value] = {}
    for keyword in node.keywords:
        value = evaluate(m, keyword.value)
        more = {keyword.arg: value} if keyword.arg else container_methods.entries_of(m, value)
        kwargs |= more | {OPEN: UNKNOWN} if OPEN in kwargs and OPEN in more else more
    m.frame.node = node
    if args and not m.frame.is_library:
        _note_layer_call(m, node, function, receiver, args[0])
    result = calls.call(m, function, args, kwargs)
    if m.findings.wants_unknown and not calls.is_written_in(function, m.subject):
        _watched(m, node, result, receiver, *args, *kwargs.values())
    return result


def _note_layer_call(m: Machine, node: ast.Call, callee: Value, owner: Value, first: Value) -> None:
    """Count a call if it is of a layer, or of a layer's attribute that is not known."""
    is_layer = type(callee) is Instance and callee.cls.protocol is not None
    if is_layer or (isinstance(callee, Unknown) and is_module(owner)):
        nearest = cast(Instance, callee if is_layer else owner)
        model = next((f.layer for f in m.stack if f.layer), nearest)
        model = (
            next(filter(is_module, model.attrs.values()), model) if model.cls.is_holder else model
        )
        site = Site(m.frame.scope.module.source.path, node)
        m.findings.calls.reached(site, model.cls.name, first, is_layer, _model_entry(m))


def _model_entry(m: Machine) -> Site | None:
    """The user's line that called into the outermost running layer, if there is one."""
    entry = None
    is_inside = False
    for frame in reversed(m.stack):
        if is_module(frame.receiver):
            entry, is_inside = None, True
        elif is_inside and not entry and not frame.is_library and frame.node:
            entry = Site(frame.scope.module.source.path, frame.node)
        if frame.root:
            break
    return entry


def _watched(m: Machine, node: ast.expr, result: Value, *operands: Value) -> Value:
    if m.findings.wants_unknown and m.frame.scope.module is m.subject:
        m.findings.watch(node, m.facts.resolve(result), operands)
    return result


def _unpacked(m: Machine, nodes: Sequence[ast.expr]) -> list[Value]:
    items = []
    for node in nodes:
        if type(node) is ast.Starred:
            items += sequences.items_of(m, evaluate(m, node.value))
        else:
            items.append(evaluate(m, node))
    return items


@_evaluates(ast.Tuple)
def _tuple(m: Machine, node: ast.Tuple) -> Value:
    items = _unpacked(m, node.elts)
    nested = [item for item in items if type(item) is tuple]
    for inner in nested:
        nested += [item for item in inner if type(item) is tuple]
        if len(nested) > sequences.LONGEST:
            return UNKNOWN  # Tuples that share their parts can double at every step.
    return tuple(items)


@_evaluates(ast.List)
def _list(m: Machine, node: ast.List) -> Value:
    return m.heap.new(_unpacked(m, node.elts))


@_evaluates(ast.Set)
def _set(m: Machine, node: ast.Set) -> Value:
    return container_methods.new_set(m, _unpacked(m, node.elts))


@_evaluates(ast.Dict)
def _dict(m: Machine, node: ast.Dict) -> Value:
    pairs: list[Value] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            pairs += container_methods.pairs_of(
                m, container_methods.entries_of(m, evaluate(m, value))
            )
        else:
            pairs.append((evaluate(m, key), evaluate(m, value)))
    return container_methods.new_dict(m, pairs)


@_evaluates(ast.ListComp, ast.SetComp)
def _comprehension(m: Machine, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> list[Value]:
    items = m.heap.new(loops.comprehend(m, node.generators, lambda: evaluate(m, node.elt)))
    return container_methods.new_set(m, items) if isinstance(node, ast.SetComp) else items


@_evaluates(ast.GeneratorExp)
def _generator(m: Machine, node: ast.GeneratorExp) -> Value:
    # Python evaluates the first iterable at once, so its variables may be rebound.
    at_once = {part.id for part in ast.walk(node.generators[0].iter) if type(part) is ast.Name}
    with watches.recording(m, at_once) as reads:
        try:
            iterator = Iterator(_comprehension(m, node))
        except Failure as failure:
            m.undefer(failure)
            iterator = Iterator(m.heap.new([Many(UNKNOWN, optional=True)]), failure)
    return watches.watched(iterator, reads)


@_evaluates(ast.DictComp)
def _dict_comprehension(m: Machine, node: ast.DictComp) -> Value:
    def pair() -> Value:
        return evaluate(m, node.key), evaluate(m, node.value)

    # modkit's containers number their layers this way, which must keep their order.
    pairs = loops.comprehend(m, node.generators, pair)
    return container_methods.new_dict(m, pairs, distinct=m.frame.is_library)


@_evaluates(ast.Lambda)
def _lambda(m: Machine, node: ast.Lambda) -> Value:
    return calls.define(m, node)


@_evaluates(ast.JoinedStr)
def _text(m: Machine, node: ast.JoinedStr) -> Value:
    parts = [evaluate(m, part) for part in node.values]
    text = "".join(map(display, parts))[: sequences.LONGEST]
    known = all(type(part) is str for part in parts) and len(text) < sequences.LONGEST
    return text if known else Text(text)


@_evaluates(ast.FormattedValue)
def _formatted(m: Machine, node: ast.FormattedValue) -> Value:
    value = evaluate(m, node.value)
    spec = evaluate(m, node.format_spec) if node.format_spec else ""
    text = display(value, as_repr=node.conversion == ord("r"))
    if isinstance(value, os.PathLike) and node.conversion < 0 and spec == "":
        return text
    if not is_literal(value) or type(spec) is not str or node.conversion == ord("a"):
        return Text(text)
    return container_methods.compute(format, value if node.conversion < 0 else text, spec)


@_evaluates(ast.Yield, ast.YieldFrom)
def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(m, node.value) if node.value else None
    items = sequences.items_of(m, value) if isinstance(node, ast.YieldFrom) else [value]
    yielded = lookup(m, YIELDED, m.frame.scope)
    if isinstance(yielded, list):
        m.heap.edit(yielded)
        yielded += items
    return UNKNOWN


@_evaluates(ast.Await)
def _await(m: Machine, node: ast.Await) -> Value:
    value = evaluate(m, node.value)
    m.frame.node = node
    return calls.awaited(m, value)
