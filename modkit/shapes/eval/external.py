"""Names whose source is not read: finds what is known of each, and calls the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from modkit.shapes import rules
from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.dialect import dialect_of, has_dialect
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.libraries import UNSURE
from modkit.shapes.domain.objects import (
    ABSENT,
    OPEN,
    RUNS,
    Class,
    Either,
    Error,
    Function,
    Many,
    Members,
    Namespace,
    Partial,
    has_run,
    is_sequence,
    run_positions,
    same_kind,
    unboxed,
)
from modkit.shapes.domain.sources import Source
from modkit.shapes.domain.values import UNKNOWN, Custom, External, Native, Value
from modkit.shapes.eval import attributes, classes, sequences, type_tests, unknown_values
from modkit.shapes.eval.native import BUILTINS, CLASSES, Builtin, method
from modkit.shapes.rules.op import Op, sizes
from modkit.shapes.state.display import display
from modkit.shapes.state.escape import escape, forget
from modkit.shapes.state.joins import element_of, join_all

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


_CONVERTING = frozenset({"array", "asarray", "as_tensor", "tensor", "FloatTensor", "LongTensor"})
_STACKING = frozenset({"stack", "column_stack", "hstack", "vstack"})
_JOINING = _CONVERTING | _STACKING | {"cat", "concat", "concatenate"}
_NESTED = Native(lambda m, items: Op(m, "array", UNSURE).converted(items))


def attribute(m: Machine, owner: External, name: str) -> Value:
    """``owner.name``."""
    dotted = f"{owner.name}.{name}"
    dialect = dialect_of(dotted)
    # A user's folder with no __init__.py has no source itself, but its modules do.
    may_have_source = f"{dotted}.".startswith(dialect.source) or not has_dialect(dotted)
    if may_have_source and (module := m.modules.read(dotted)):
        return module
    dotted = dialect.canonical(dotted)
    if dotted in CLASSES:
        return native_class(m, dotted)
    if dotted in dialect.constants:
        return dialect.constants[dotted]
    if dialect.lookup and (found := dialect.lookup(m, dotted)) is not ABSENT:
        return found
    return External(dotted) if len(dotted) < 200 else UNKNOWN


def named(m: Machine, dotted: str) -> Value:
    """The value of a dotted name, such as ``modkit.nn.Linear``."""
    package, *path = dotted.split(".")
    value: Value = External(package)
    for name in path:
        value = attributes.get(m, value, name)
    return value


def native_class(m: Machine, dotted: str) -> Class:
    """The class for an entry of ``CLASSES``."""
    made = m.modules.native_classes
    if dotted not in made:
        native, (package, *_, name) = CLASSES[dotted], dotted.split(".")
        scope = Namespace(package, Source(package, b""), is_library=True).scope
        scope.update({member: method(function) for member, function in native.methods.items()})
        scope.update(native.attributes)
        parents = [cast(Class, named(m, base)) for base in native.bases]
        outside = {dotted}.union(*(parent.outside for parent in parents))
        cls = made[dotted] = Class(name, scope, classes.linearised(parents) or [], outside)
        cls.protocol = native.protocol or cls.protocol
    return made[dotted]


def call_external(m: Machine, name: str, args: list[Value], kwargs: dict[Any, Value]) -> Value:
    """Call something by its dotted name."""
    dialect = dialect_of(name)
    if name in BUILTINS:
        return call_native(m, BUILTINS[name], args, kwargs)
    rule = rules.function(name)
    if rule is None and (kind := type_tests.exception_class(External(name))) is not None:
        return new_error(kind, args, kwargs)
    given = [*args, *kwargs.values()]
    if rule is None and not name.startswith(dialect.read_only + dialect.tools):
        return escape(m, *given)
    if rule is not None and args and type(args[0]) is Either:
        args = [join_all(args[0].options), *args[1:]]
    if rule is None:
        is_tool = name.startswith(dialect.tools)
        result: Value = unknown_values.read_only(m, name.rpartition(".")[2]) if is_tool else UNKNOWN
    elif name.rpartition(".")[2] in _JOINING and args and _has_many(args[0]):
        result = _join_many(m, rule, args, kwargs)
    else:
        result = call_native(m, rule, args, kwargs)
    if rule is None or result is UNKNOWN or name.startswith(dialect.callers):
        # A function that was handed over may be called any number of times.
        forget(m, *filter(is_function, given))
    return result


def is_function(value: Value) -> bool:
    """Whether a value is the program's own function or method."""
    return type(value) in (Function, Partial)


def _has_many(value: Value, depth: int = 0) -> bool:
    return is_sequence(value) and any(
        type(item) is Many or (depth < 3 and _has_many(item, depth + 1)) for item in value
    )


def _join_many(m: Machine, rule: Native, args: list[Value], kwargs: dict[Any, Value]) -> Value:
    """Stack or concatenate an unknown number of items, by extrapolating from one and two."""
    items = sequences.items_of(m, args[0])
    runs = [item for item in items if type(item) in RUNS]
    if len(runs) > 1 or (len(items) > 1 and any(getattr(run, "optional", False) for run in runs)):
        items = runs = [sequences.summarised(m, items)]

    def joined(count: int) -> Value:
        parts = [element_of(i) for i in items for _ in range(count if type(i) in RUNS else 1)]
        parts = [_join_many(m, _NESTED, [p], {}) if _has_many(p) else p for p in parts]
        return call_native(m, rule, [parts, *args[1:]], kwargs)

    if not runs:
        return joined(1)
    one, two = map(m.facts.resolve, (joined(1), joined(2)))
    return extrapolated(one, two, sequences.length(m, runs) - 1)


def extrapolated(first: Value, second: Value, steps: Dim) -> Value:
    """Extend each size linearly: ``first + (second - first) * steps``."""
    result = join_all((first, second))
    if not (type(first) is Array and type(second) is Array and type(result) is Array):
        return result
    if first.rank is None or first.rank != second.rank:
        return result

    def size(a: Dim, b: Dim, either: Dim) -> Dim:
        if dims.symbols(a) == dims.symbols(b):
            return a + (b - a) * steps
        return a if str(a) == str(b) and "?" not in str(a) else either  # Each has its own length.

    return result.replace(map(size, *(sizes(x.shape) for x in (first, second, result))))


def call_native(m: Machine, native: Native, args: list[Value], kwargs: dict[Any, Value]) -> Value:
    """Call a built-in or a rule."""
    if not isinstance(native, Builtin):
        plain = _plain(m, tuple(x.as_operand(m) if isinstance(x, Custom) else x for x in args))
        if not is_sequence(plain) or OPEN in kwargs:
            return UNKNOWN
        named = {name: _plain(m, value) for name, value in kwargs.items()}
        m.open_rules += 1
        try:
            return _guarded(m, native.function, plain, named)
        finally:
            m.open_rules -= 1
    if not native.starred and (OPEN in kwargs or has_run(args)):
        return escape(m, *args, *kwargs.values())
    return _guarded(m, native.function, args, kwargs)


def run(m: Machine, rule: Callable[..., Value], *args: Value) -> Value:
    """Apply the rule for an operator, an attribute or a subscript."""
    return _guarded(m, rule, [_plain(m, arg) for arg in args], {})


def _guarded(
    m: Machine, function: Callable[..., Value], args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    try:
        return function(m, *args, **kwargs)
    except Mismatch as mismatch:
        listed = [item for arg in args if is_sequence(arg) for item in arg]
        m.fail(str(mismatch), *args, *listed)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return escape(m, *args, *kwargs.values())  # The arguments do not fit its parameters.


def _plain(m: Machine, value: Value, depth: int = 0) -> Value:
    """Simplify a value for a rule. Runs of sizes become a `Variadic`; other runs, unknown."""
    value = unboxed(value)
    kind = type(value)
    if kind is Array or kind is Sym:
        return m.facts.resolve(value)
    if type(value) is Either and type(joined := join_all(value.options)) is not Either:
        return _plain(m, joined, depth + 1)
    if kind is Either or kind is Members or depth > 12:
        return UNKNOWN
    if type(value) is dict:
        return UNKNOWN if OPEN in value else value
    if not is_sequence(value):
        return value
    m.spend()
    items = [_plain(m, item, depth + 1) for item in value]
    runs = run_positions(items)
    if runs and not (len(runs) == 1 and type(items[runs[0]]) is Variadic):
        if any(type(element_of(item)) not in (int, Sym) for item in items[runs[0] : runs[-1] + 1]):
            return UNKNOWN
        items[runs[0] : runs[-1] + 1] = [Variadic()]
    items = list(m.facts.resolve(tuple(items)))
    unchanged = len(items) == len(value) and all(a is b for a, b in zip(items, value, strict=True))
    return value if unchanged else same_kind(value, items)


def new_error(
    kind: type[BaseException] | None, args: list[Value], kwargs: dict[str, Value]
) -> Error:
    """An exception that has been made, and may yet be raised."""
    op = kwargs.get("op")
    return Error(kind, display(args[0]) if args else "", "" if op is None else display(op))
