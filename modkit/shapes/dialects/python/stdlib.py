"""The parts of the standard library that models use, and decorators that change no shape."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.domain import dims
from modkit.shapes.domain.dims import Sym
from modkit.shapes.domain.objects import (
    ABSENT,
    OPEN,
    Class,
    Descriptor,
    Field,
    Function,
    Instance,
    Many,
    Maybe,
    Partial,
    Scope,
    Store,
    has_run,
)
from modkit.shapes.domain.sources import writes_of
from modkit.shapes.domain.values import UNKNOWN, External, Scalar, Value
from modkit.shapes.eval import (
    attributes,
    calls,
    classes,
    container_methods,
    operators,
    sequences,
)
from modkit.shapes.eval.exceptions import GeneratorContext
from modkit.shapes.eval.native import Builtin, identity, implements, opaque
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.state import trees
from modkit.shapes.state.display import is_literal
from modkit.shapes.state.escape import escape, forget
from modkit.shapes.state.joins import join_all, options_of

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def transparent(m: Machine, function: Value = None, /, *args: Value, **options: Value) -> Value:
    """A decorator that leaves what it decorates as it is, with options or without."""
    is_option = type(function) in (type(None), str)
    return Builtin(identity) if is_option else function


implements("typing", "final no_type_check overload override runtime_checkable")(identity)
implements("abc", "abstractmethod")(identity)
implements("functools", "total_ordering")(identity)
implements("beartype", "beartype")(transparent)
implements("typeguard", "typechecked")(transparent)
implements("tqdm", "tqdm auto.tqdm notebook.tqdm")(
    lambda m, iterable=UNKNOWN, *args, **options: iterable
)
implements("rich.progress", "track")(identity)
implements("functools", "wraps")(lambda m, wrapped: Builtin(identity))
implements("functools", "partial")(lambda m, f, /, *args, **kwargs: Partial(f, *args, **kwargs))
implements("asyncio", "run")(lambda m, main, **options: calls.awaited(m, main))
implements("typing", "cast")(lambda m, kind, value: value)
implements("types", "MappingProxyType")(identity)
implements("copy", "deepcopy")(lambda m, value: trees.copy(m, value))


def _remembered(
    cache: Store, m: Machine, function: Value, /, *args: Value, **kwargs: Value
) -> Value:
    """A cached call, which gives a new result or, unless that was evicted, an earlier one."""
    result = m.call(function, *args, **kwargs)
    forget(m, result)  # It is shared by all who ask, so one that can change is not known.
    given = (*args, *kwargs.values())
    if all(sequences.is_key(each) or type(each) is Instance for each in given):
        key = (given, tuple(kwargs))
        result = _or_earlier(cache.get(key, ABSENT), result)
        if cache.get(key, ABSENT) != result:
            m.heap.set(cache, key, result)
    return result


def _or_earlier(earlier: Value, result: Value) -> Value:
    return join_all([*(each for each in options_of(earlier) if each is not ABSENT), result])


def _kept_as_attribute(m: Machine, function: Function, owner: Value) -> Value:
    """The first read of a ``cached_property``. Later ones find the attribute that this sets."""
    result = m.call(function, owner)
    if type(owner) is not Instance or OPEN in owner.attrs:
        return escape(m, result)  # Code that was not followed may have read it before.
    result = _or_earlier(owner.attrs.get(function.name, ABSENT), result)
    m.heap.set(owner.attrs, function.name, result)
    return result


@implements("functools", "cache lru_cache")
def _cached(m: Machine, function: Value = None, /, **options: Value) -> Value:
    if type(function) is not Function:
        return Builtin(_cached)
    call = Builtin(partial(_remembered, m.heap.new_store(Store())), starred=True)
    return Descriptor("method", Partial(call, function))


@implements("functools", "cached_property")
def _cached_property(m: Machine, function: Value) -> Value:
    getter = Builtin(_kept_as_attribute if type(function) is Function else opaque)
    return Descriptor("property", Partial(getter, function))


@implements("copy", "copy")
def _copy(m: Machine, value: Value) -> Value:
    if isinstance(value, list | dict):
        return m.heap.new(type(value)(value))
    return trees.shallow_copy(m, value) if type(value) is Instance else value


def _math(name: str, vaguely: Callable[[], Value], m: Machine, /, *args: Value) -> Value:
    if is_literal(args):
        return container_methods.compute(getattr(math, name), *args)
    return args[0] if name in ("ceil", "floor") and type(args[0]) is Sym else vaguely()


for _names, _result in (
    ("cos exp fabs log log10 log1p log2 pow sin sqrt tan tanh", partial(Scalar, float)),
    ("ceil floor gcd isqrt lcm trunc", dims.unknown_int),
    ("isclose isfinite isinf isnan", Maybe),
):
    for _name in _names.split():
        implements("math", _name)(partial(_math, _name, _result))


@implements("math", "prod")
def _product(m: Machine, items: Value, /, *, start: Value = 1) -> Value:
    multiply = partial(operators.binary, m, ast.Mult)
    return python.folded(m, multiply, sequences.items_of(m, items), start)


@implements("functools", "reduce")
def _reduce(m: Machine, function: Value, source: Value, start: Value = ABSENT, /) -> Value:
    items = sequences.items_of(m, source)
    if start is ABSENT:
        if not items or has_run(items[:1]):
            return UNKNOWN
        start = items.pop(0)
    return python.folded(m, partial(m.call, function), items, start)


def _operate(op: type, m: Machine, a: Value, b: Value, /) -> Value:
    return operators.binary(m, op, a, b)


for _name, _op in {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "matmul": ast.MatMult}.items():
    implements("operator", _name)(partial(_operate, _op))


@implements("operator", "itemgetter")
def _item_getter(m: Machine, key: Value, /) -> Value:
    return Builtin(lambda m, value: operators.subscript(m, value, key))


@implements("operator", "index")
def _index(m: Machine, value: Value, /) -> Value:
    return value if type(value) in (int, Sym) else dims.unknown_int()


@implements("itertools", "chain")
def _chain(m: Machine, *sources: Value) -> Value:
    return python.iterator(m, [item for each in sources for item in sequences.items_of(m, each)])


@implements("itertools", "chain.from_iterable")
def _flatten(m: Machine, source: Value, /) -> Value:
    sources = sequences.items_of(m, source)
    return UNKNOWN if has_run(sources) else _chain(m, *sources)


@implements("itertools", "pairwise")
def _pairwise(m: Machine, source: Value, /) -> Value:
    items = sequences.items_of(m, source)
    return python.zipped(m, items, sequences.index(m, items, slice(1, None)))


@implements("itertools", "product")
def _combinations(m: Machine, *sources: Value) -> Value:
    columns = [sequences.items_of(m, source) for source in sources]
    if any(map(has_run, columns)) or math.prod(map(len, columns)) > sequences.LONGEST:
        return python.iterator(m, [Many(tuple(map(sequences.any_item, columns)))])
    return python.iterator(m, list(itertools.product(*columns)))


@implements("itertools", "repeat")
def _repeat(m: Machine, value: Value, times: Value = UNKNOWN) -> Value:
    known = type(times) is int and times <= sequences.LONGEST
    return python.iterator(m, [value] * times if known and type(times) is int else [Many(value)])


@implements("itertools", "count")
def _count(m: Machine, start: Value = 0) -> Value:
    return python.iterator(m, [Many(dims.unknown_int())])


@implements("itertools", "islice")
def _islice(m: Machine, source: Value, *bounds: Value) -> Value:
    items = sequences.items_of(m, source)
    return python.iterator(m, sequences.sliced(m, items, slice(*bounds[:3] or [None])))


@implements("itertools", "accumulate")
def _accumulate(m: Machine, source: Value, /) -> Value:
    items, add = sequences.items_of(m, source), partial(operators.binary, m, ast.Add)
    return UNKNOWN if has_run(items) else python.iterator(m, list(itertools.accumulate(items, add)))


@implements("dataclasses", "dataclass")
def _dataclass(m: Machine, cls: Value = None, /, **options: Value) -> Value:
    if cls is None:
        return Partial(Builtin(_dataclass), **options)
    return classes.make_dataclass(m, cls, options) if type(cls) is Class else UNKNOWN


@implements("dataclasses", "field")
def _field(
    m: Machine, *, default: Value = ABSENT, default_factory: Value = ABSENT, **options: Value
) -> Field:
    field = Field(default, default_factory)
    field.in_init = options.get("init") is not False
    field.keyword_only = options.get("kw_only") is True
    metadata = options.get("metadata")
    field.is_static = type(metadata) is dict and metadata.get("static", False) is not False
    return field


@implements("dataclasses", "replace")
def _replace(m: Machine, value: Value, /, **changes: Value) -> Value:
    fields = classes.fields_of(value.cls) if type(value) is Instance else None
    if fields is None or type(value) is not Instance:
        return UNKNOWN
    kept = {name: attributes.get(m, value, name) for name, f in fields.items() if f.in_init}
    return m.call(value.cls, **kept | changes)


@implements("dataclasses", "asdict")
def _as_dict(m: Machine, value: Value, /) -> Value:
    fields = classes.fields_of(value.cls) if type(value) is Instance else None
    values = {name: attributes.get(m, value, name) for name in fields or ()}
    flat = {name: UNKNOWN if type(v) is Instance else v for name, v in values.items()}
    return UNKNOWN if fields is None else m.heap.new(trees.copy(m, flat))


@implements("dataclasses", "astuple")
def _as_tuple(m: Machine, value: Value, /) -> Value:
    entries = _as_dict(m, value)
    return tuple(entries.values()) if type(entries) is dict else UNKNOWN


@implements("collections", "namedtuple")
def _named_tuple(m: Machine, name: Value, names: Value) -> Value:
    if not is_literal([name, names]):
        return UNKNOWN
    scope = m.heap.new_store(Scope(m.frame.scope.module, None))
    cls = Class(str(name), scope, [], {"typing.NamedTuple"})
    listed = names.replace(",", " ").split() if type(names) is str else names
    cls.fields = {field: Field() for field in map(str, sequences.items_of(m, listed))}
    return cls


@implements("types", "SimpleNamespace")
def _namespace(m: Machine, /, **values: Value) -> Value:
    scope = m.heap.new_store(Scope(m.frame.scope.module, None))
    instance = classes.blank(m, Class("SimpleNamespace", scope, [], set()))
    instance.attrs.update(values)
    return instance


@implements("dataclasses", "fields")
def _fields(m: Machine, value: Value, /) -> Value:
    cls = value if type(value) is Class else getattr(value, "cls", None)
    fields = classes.fields_of(cls) if type(cls) is Class else None
    if fields is None:
        return UNKNOWN
    defaults = {name: UNKNOWN if f.default is ABSENT else f.default for name, f in fields.items()}
    return tuple(Record(name=name, default=default) for name, default in defaults.items())


@implements("concurrent.futures", "ThreadPoolExecutor ProcessPoolExecutor")
def _pool(m: Machine, *args: Value, **options: Value) -> Value:
    pool = Record(map=External("builtins.map"))
    pool.fields["__enter__"] = Builtin(lambda m: pool)
    return pool


@implements("itertools", "cycle")
def _cycle(m: Machine, source: Value, /) -> Value:
    return python.iterator(m, [Many(sequences.any_item(sequences.items_of(m, source)))])


@implements("tqdm", "trange auto.trange")
def _progress_range(m: Machine, *bounds: Value, **options: Value) -> Value:
    return m.call(External("builtins.range"), *bounds)


@implements("random", "shuffle")
def _shuffle(m: Machine, items: Value, /) -> None:
    if type(items) is list:
        container_methods.reorder(m, items)


@implements("random", "choice")
def _choice(m: Machine, items: Value, /) -> Value:
    return sequences.any_item(sequences.items_of(m, items))


@implements("random", "sample choices")
def _sample(m: Machine, items: Value, k: Value = 1, weights: Value = None) -> Value:
    return operators.binary(m, ast.Mult, [_choice(m, items)], k if type(k) is not list else 1)


implements("random", "randint randrange")(lambda m, *bounds: dims.unknown_int())
implements("random", "random uniform gauss")(lambda m, *bounds: Scalar(float))
implements("time", "time perf_counter monotonic")(lambda m: Scalar(float))


@implements("contextlib", "contextmanager")
def _context_manager(m: Machine, function: Value, /) -> Value:
    if type(function) is not Function:
        return UNKNOWN

    def enter(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        # Running it to its end would undo what it changes for the block, so that is forgotten.
        if writes_of(function.node).attributes or writes_of(function.node).rebound:
            return GeneratorContext(function.node, escape(m, function, *args, *kwargs.values()))
        items = sequences.items_of(m, m.call(function, *args, **kwargs))
        return GeneratorContext(function.node, sequences.any_item(items))

    return Descriptor("method", Builtin(enter))
