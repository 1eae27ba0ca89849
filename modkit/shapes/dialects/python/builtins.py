"""Python's built-in functions."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, cast

from modkit.shapes import rules
from modkit.shapes.dialects.python.files import Path
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, show
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.objects import (
    ABSENT,
    CONSTANTS,
    RUNS,
    SIZES,
    Class,
    Descriptor,
    Either,
    Error,
    Function,
    Instance,
    Iterator,
    Many,
    Maybe,
    Partial,
    Store,
    Super,
    Text,
    Truth,
    has_run,
)
from modkit.shapes.domain.values import UNKNOWN, External, Native, Scalar, Unknown, Value
from modkit.shapes.eval import (
    attributes,
    comparisons,
    container_methods,
    external,
    loops,
    operators,
    sequences,
    type_tests,
    unknown_values,
)
from modkit.shapes.eval.native import ignore, implements
from modkit.shapes.state import watches
from modkit.shapes.state.display import display, is_literal
from modkit.shapes.state.facts import may_vary
from modkit.shapes.state.joins import element_of, is_vague, join_all

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

builtin = partial(implements, "builtins")

builtin("print object.__init__", starred=True)(ignore)
builtin("len")(lambda m, value, /: sequences.length(m, value))
builtin("bool")(lambda m, value=False, /: comparisons.truth(m, value))
builtin("tuple")(lambda m, source=(), /: tuple(sequences.items_of(m, source)))
builtin("list")(lambda m, source=(), /: m.heap.new(sequences.items_of(m, source)))
builtin("set frozenset")(
    lambda m, items=(), /: container_methods.new_set(m, sequences.items_of(m, items))
)
builtin("slice")(lambda m, *bounds: slice(*bounds[:3]) if bounds else UNKNOWN)
builtin("type")(lambda m, value, /: type_tests.type_of(value))
builtin("isinstance")(lambda m, value, target, /: type_tests.is_instance(m, value, target))
builtin("issubclass")(lambda m, child, target, /: type_tests.is_subclass(child, target))
builtin("setattr")(lambda m, owner, name, value, /: attributes.put(m, owner, name, value))
builtin("delattr")(lambda m, owner, name, /: attributes.put(m, owner, name, ABSENT))
builtin("object.__setattr__")(lambda m, *args: attributes.put_directly(m, *args))
builtin("object.__delattr__")(
    lambda m, owner, name: attributes.put_directly(m, owner, name, ABSENT)
)
builtin("property")(lambda m, getter, setter=None: Descriptor("property", getter, setter))
builtin("staticmethod")(lambda m, function: Descriptor("staticmethod", function))
builtin("classmethod")(lambda m, function: Descriptor("classmethod", function))
builtin("ord")(lambda m, letter, /: dims.unknown_size())
builtin("pow")(lambda m, a, b, /: operators.binary(m, ast.Pow, a, b))


def iterator(m: Machine, items: list[Value], *sources: Value) -> Iterator:
    """An iterator over these items, which come one for one from those of ``sources``."""
    return watches.watched(Iterator(m.heap.new(items)), watches.of_sources(*sources))


def mapped(m: Machine, items: list[Value], function: Callable[[Value], Value]) -> list[Value]:
    """Map a function over items. A run gives a run of the function's results."""
    results: list[Value] = []
    for item in items:
        m.spend()
        if type(item) in RUNS:
            with m.summary():
                made = m.fork([lambda: ABSENT, partial(function, element_of(item))])
            options = (
                [o for o in made.options if o is not ABSENT] if type(made) is Either else [made]
            )
            known = made is not ABSENT
            results.append(sequences.summarised(m, [item], join_all(options) if known else UNKNOWN))
        else:
            results.append(function(item))
    return results


def is_optional(run: Value) -> bool:
    """Whether a run comes from a branch that may not have been taken."""
    return type(run) is Many and run.optional


def folded(
    m: Machine, step: Callable[[Value, Value], Value], items: list[Value], start: Value
) -> Value:
    """``functools.reduce``."""
    if not has_run(items) and len(items) <= 64:
        return reduce(step, items, start)
    state = m.heap.new_store(Store(value=start))

    def body(item: Value) -> None:
        m.heap.set(state, "value", step(m.facts.resolve(state["value"]), item))

    loops.for_each(m, items, body)
    return state["value"]


@builtin("exit quit")
@implements("sys", "exit")
def _exit(m: Machine, *args: Value) -> Value:
    raise m.failure(Error(SystemExit), reportable=False)


@builtin("super")
def _super(m: Machine, cls: Value = None, receiver: Value = None, /) -> Value:
    if cls is None and m.frame.function is not None:
        cls, receiver = m.frame.function.owner, m.frame.receiver
    return Super(cls, receiver) if type(cls) is Class else UNKNOWN


@builtin("getattr")
def _getattr(m: Machine, owner: Value, name: Value, default: Value = ABSENT, /) -> Value:
    if type(name) is not str:
        return UNKNOWN
    if default is ABSENT:
        return attributes.get(m, owner, name)
    found = attributes.find(m, owner, name)
    options = found.options if type(found) is Either else (found,)
    return join_all(default if option is ABSENT else option for option in options)


@builtin("hasattr")
def _hasattr(m: Machine, owner: Value, name: Value, /) -> Value:
    found = attributes.find(m, owner, name) if type(name) is str else UNKNOWN
    if type(found) is Either:
        return comparisons.for_options(found, lambda option: option is not ABSENT)
    return Maybe() if isinstance(found, Unknown | External) else found is not ABSENT


@builtin("callable")
def _callable(m: Machine, value: Value, /) -> Truth:
    if type(value) is Either:
        return comparisons.for_options(value, partial(_callable, m))
    if type(value) is Instance:
        return value.cls.find("__call__") is not ABSENT
    if type(value) in CONSTANTS or isinstance(value, Sym | Scalar | Array | tuple | list | dict):
        return False
    is_rule = type(value) is External and rules.function(value.name) is not None
    return is_rule or isinstance(value, Function | Partial | Class | Native) or Maybe()


def _convert(kind: type, m: Machine, value: Value = 0, /) -> Value:
    if type(value) in CONSTANTS:
        return container_methods.compute(kind, value)
    if type(value) is Array and not value.library.like_numpy and value.rank:
        m.fail(f"{kind.__name__} needs an array of shape (), got {show(value.shape)}", value)
    if kind is float:
        return Scalar(float)
    if isinstance(value, Unknown):
        return unknown_values.to_int(value)
    return value if type(value) is Sym else dims.unknown_int()


builtin("int")(partial(_convert, int))
builtin("float")(partial(_convert, float))


def _show(as_repr: bool, m: Machine, value: Value = "", /) -> Value:
    if type(value) is Path and not as_repr:
        return str(value)
    return display(value, as_repr) if is_literal(value) else Text(display(value, as_repr))


builtin("str")(partial(_show, False))
builtin("repr")(partial(_show, True))


@builtin("abs")
def _abs(m: Machine, value: Value, /) -> Value:
    if type(value) is Array:
        return external.run(m, rules.unary, "abs", value)
    if type(value) is Sym:
        return dims.unknown_size() if is_vague(value) else dims.maximum(value, -value)
    return container_methods.compute(abs, value) if type(value) in CONSTANTS else UNKNOWN


@builtin("round")
def _round(m: Machine, value: Value, digits: Value = None, /) -> Value:
    if is_literal([value, digits]):
        return container_methods.compute(round, value, digits)
    if type(value) is Sym:
        return value
    return dims.unknown_int() if digits is None and isinstance(value, Scalar) else UNKNOWN


@builtin("divmod")
def _divmod(m: Machine, a: Value, b: Value, /) -> Value:
    return operators.binary(m, ast.FloorDiv, a, b), operators.binary(m, ast.Mod, a, b)


def _extreme(
    name: str, m: Machine, *args: Value, key: Value = None, default: Value = ABSENT
) -> Value:
    items = sequences.items_of(m, args[0]) if len(args) == 1 else list(args)
    if not items:
        return UNKNOWN if default is ABSENT else default
    if key is None and is_literal(items):
        return container_methods.compute(getattr(builtins, name), items)
    lengths = [element_of(item) for item in items]
    if name == "max" and key is None and len(args) == 1 and all(map(_is_length, lengths)):
        return m.facts.longest([n for n in lengths if isinstance(n, Dim)])
    if key is None and all(type(item) in SIZES and not is_vague(item) for item in items):
        return reduce(dims.minimum if name == "min" else dims.maximum, cast(list[Dim], items))
    return sequences.any_item(items if default is ABSENT else [*items, default])


def _is_length(value: Value) -> bool:
    return type(value) is Sym and may_vary(value)


builtin("min", starred=True)(partial(_extreme, "min"))
builtin("max", starred=True)(partial(_extreme, "max"))


@builtin("sum")
def _sum(m: Machine, items: Value, /, start: Value = 0) -> Value:
    return folded(m, partial(operators.binary, m, ast.Add), sequences.items_of(m, items), start)


def _quantify(neutral: bool, m: Machine, source: Value, /) -> Value:
    def test(item: Value) -> Truth:
        truth = comparisons.truth(m, element_of(item))
        return truth if type(item) not in RUNS or truth is neutral else Maybe()

    if type(source) is Iterator and source.failure is not None:
        return Maybe()
    tests = map(test, sequences.items_of(m, source))
    return comparisons.all_of(tests) if neutral else comparisons.any_of(tests)


builtin("all")(partial(_quantify, True))
builtin("any")(partial(_quantify, False))


@builtin("range")
def _range(m: Machine, *bounds: Value) -> Value:
    if all(isinstance(bound, int) for bound in bounds):
        return container_methods.compute(range, *bounds)
    sizes = [bound.as_size() if isinstance(bound, Unknown) else bound for bound in bounds]
    known = [size for size in sizes if isinstance(size, Dim) and not is_vague(size)]
    start, stop, step = (*known, 1)[:3] if len(known) > 1 else (0, *known, 1, 1)[:3]
    count = None
    if len(known) == len(sizes) and dims.less(0, step):
        # A loop that the program relies on has rounds, so its count is not cut off at 0.
        count = dims.ceil_divide(stop - start, step)
        count = None if dims.less(count, 0) else count
    return (Many(dims.unknown_int(), count=count),)


@builtin("iter")
def _iter(m: Machine, source: Value, /) -> Value:
    if type(source) is Iterator:
        return source
    return iterator(m, sequences.items_of(m, source), source)


@builtin("next")
def _next(m: Machine, source: Value, default: Value = ABSENT, /) -> Value:
    if type(source) is not Iterator:
        step = attributes.special(m, source, "__next__")
        return UNKNOWN if step is ABSENT or default is not ABSENT else m.call(step)
    if watches.has_changed(source.watches):
        return UNKNOWN
    if source.failure is not None and source.before_first:
        raise source.failure
    items = source.items
    if not items:
        return UNKNOWN if default is ABSENT else default
    m.heap.edit(items)
    if type(items[0]) not in RUNS:
        return items.pop(0)
    items[:] = [Many(sequences.any_item(items), optional=True)]
    return sequences.any_item(items if default is ABSENT else [*items, default])


@builtin("reversed")
def _reversed(m: Machine, source: Value, /) -> Value:
    if (own := attributes.special(m, source, "__reversed__")) is not ABSENT:
        return m.call(own)
    items = sequences.sliced(m, sequences.items_of(m, source), slice(None, None, -1))
    return watches.watched(Iterator(items), watches.of_contents([source]))


@builtin("sorted")
def _sorted(m: Machine, source: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    items = list(source) if isinstance(source, list) else sequences.items_of(m, source)
    if key is None and is_literal([items, reverse]):
        return m.heap.new(container_methods.compute(sorted, items, reverse=reverse))
    container_methods.reorder(m, m.heap.new(items))
    return items


@builtin("enumerate")
def _enumerate(m: Machine, source: Value, start: Value = 0) -> Value:
    pairs: list[Value] = []
    position = start
    for item in sequences.items_of(m, source):
        if type(item) in RUNS:
            position = dims.unknown_int()
            pairs.append(sequences.summarised(m, [item], (position, element_of(item))))
        else:
            pairs.append((position, item))
        position = operators.binary(m, ast.Add, position, 1)
    return iterator(m, pairs, source)


@builtin("zip", starred=True)
def zipped(m: Machine, *sources: Value, strict: Value = False) -> Iterator:
    """``zip``."""
    if has_run(sources) and isinstance(row := sequences.any_item(sources), tuple | list):
        fields: list[Value] = [(sequences.summarised(m, sources, item),) for item in row]
        return iterator(m, [Many(UNKNOWN)] if has_run(row) else fields)
    if has_run(sources) or len(set(map(id, filter(_is_iterator, sources)))) < sum(
        map(_is_iterator, sources)
    ):
        return iterator(m, [Many(UNKNOWN)])
    columns = [sequences.items_of(m, source) for source in sources]
    exact = [len(column) for column in columns if not has_run(column)]
    if strict is True and len(set(exact)) > 1:
        message = f"zip needs sequences of one length, got {', '.join(map(str, exact))}"
        m.fail(message, reportable=m.frame.layer is not None)
    rows: list[Value] = []
    for position in range(min(exact, default=sequences.LONGEST) if columns else 0):
        if any(has_run(column[position : position + 1]) for column in columns):
            rests = [column[position:] for column in columns]
            if exact and strict is True:
                rows += [tuple(_nth(r, i) for r in rests) for i in range(exact[0] - position)]
            else:
                optional = any(is_optional(item) for rest in rests for item in rest)
                uneven = any(len(rest) > 1 for rest in rests)
                counts = {sequences.length(m, rest) for rest in rests}
                count = counts.pop() if len(counts) == 1 else None
                rows.append(Many(tuple(map(sequences.any_item, rests)), optional or uneven, count))
            break
        rows.append(tuple(column[position] for column in columns))
    return iterator(m, rows, *sources)


def _is_iterator(value: Value) -> bool:
    return type(value) is Iterator


def _nth(items: list[Value], position: int) -> Value:
    return sequences.any_item(items) if has_run(items) else items[position]


@builtin("map")
def _map(m: Machine, function: Value, *sources: Value) -> Value:
    def apply(args: Value) -> Value:
        return m.call(function, *args) if type(args) is tuple else UNKNOWN

    return iterator(m, mapped(m, zipped(m, *sources).items, apply), *sources)


@builtin("filter")
def _filter(m: Machine, function: Value, source: Value, /) -> Value:
    kept = []
    for item in sequences.items_of(m, source):
        value = element_of(item)
        test = comparisons.truth(m, value if function is None else m.call(function, value))
        if test is not False:
            kept.append(item if test is True else Many(value, optional=True))
    return iterator(m, kept)
