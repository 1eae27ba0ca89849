"""Annotations: read as contracts on shapes, and as descriptions of an entry point's arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from modkit.shapes.domain import dims, dtypes, specs
from modkit.shapes.domain.arrays import Array, Shape, Variadic, show, variadic_at
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.libraries import ArrayLibrary
from modkit.shapes.domain.objects import (
    Class,
    Function,
    Generic,
    Instance,
    Row,
    Scope,
    has_run,
    is_module,
)
from modkit.shapes.domain.values import UNKNOWN, External, Unknown, Value
from modkit.shapes.eval import classes, expressions, sequences
from modkit.shapes.rules.op import sizes as plain
from modkit.shapes.state.facts import Origin, role_of
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.joins import is_vague
from modkit.shapes.state.modules import has_contracts, likely_arrays

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_SEQUENCES = frozenset({"list", "List", "Sequence"})


class Declared(NamedTuple):
    """What an annotation says, as far as the checker cares."""

    kind: str = "unknown"
    """``array``, ``optional``, ``tuple``, ``sequence``, ``class``, or the name of a scalar type."""
    parts: tuple[Declared, ...] = ()
    spec: str | None = None
    dtype: DType = dtypes.ANY
    library: ArrayLibrary | None = None
    cls: Class | None = None


def declared(m: Machine, node: ast.expr | None, scope: Scope) -> Declared:
    """Read an annotation."""
    if node is None:
        return Declared()
    if node not in m.declarations:
        m.declarations[node] = Declared()
        m.declarations[node] = _interpret(m, _type_value(m, node, scope), scope)
    result: Declared = m.declarations[node]
    return result


def _type_value(m: Machine, node: ast.expr, scope: Scope) -> Value:
    before = m.frame.node
    try:
        with m.inside(scope):
            return expressions.evaluate(m, node)
    except Failure:
        return UNKNOWN
    finally:
        m.frame.node = before


def _interpret(m: Machine, value: Value, scope: Scope, depth: int = 0) -> Declared:
    if depth > 8:
        return Declared()
    if type(value) is str:
        try:
            node = ast.parse(value.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            return Declared()
        return _interpret(m, _type_value(m, node, scope), scope, depth + 1)
    origin, args = (value.origin, value.args) if type(value) is Generic else (value, ())
    if type(origin) is Class:
        return Declared("class", cls=origin)
    name = origin.name if type(origin) is External else "typing.Union" if args else ""
    dialect = dialect_of(name)
    if name in dialect.array_types:
        return Declared("array", library=dialect.array_types[name])
    home, _, last = name.rpartition(".")
    if home == "builtins" and last in ("int", "float", "bool", "str"):
        return Declared(last)
    dtype = dialect.element_types.get(name.rstrip("0123456789"))
    types = args[:1] if dtype or last == "Annotated" else args
    parts = tuple(_interpret(m, arg, scope, depth + 1) for arg in types if arg not in (None, ...))
    if not parts or last == "Literal":
        return Declared()
    if dtype or last == "Annotated":
        return _contract(parts[0], dtype, args[1:])
    if last in ("Union", "Optional") and len(parts) == 1:
        return Declared("optional", parts)
    if last in ("tuple", "Tuple") and len(parts) == len(args):
        return Declared("tuple", parts)
    is_sequence = last in _SEQUENCES or (last in ("tuple", "Tuple") and args[-1] is ...)
    return Declared("sequence", parts) if is_sequence else Declared()


def _contract(inner: Declared, dtype: DType | None, extras: tuple[Value, ...]) -> Declared:
    """Read ``Float[inner, "n"]``, or with no dtype, ``Annotated[inner, "n"]``."""
    text = next((extra for extra in extras if type(extra) is str), None)
    if dtype is None and (inner.kind != "array" or inner.spec is not None):
        return inner
    if inner.spec is not None:
        return Declared()
    spec = text if text is not None and specs.parse(text) is not None else None
    return Declared("array", spec=spec, dtype=dtype or dtypes.ANY, library=inner.library)


def parameters(m: Machine, function: Function) -> Iterator[tuple[str, Declared]]:
    """Each named parameter of a function, with what is declared of it."""
    for arg in _named(function):
        yield arg.arg, declared(m, arg.annotation, function.scope)


def _named(function: Function) -> list[ast.arg]:
    arguments = function.node.args
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]


def check_arguments(m: Machine, function: Function) -> None:
    """Check a call's arguments against their annotations, and refine the unknown ones."""
    frame, scope = m.frame, m.frame.scope
    if frame.is_library:
        for arg in _named(function) if any(isinstance(v, Unknown) for v in scope.values()) else ():
            if isinstance(scope[arg.arg], Unknown) and getattr(arg.annotation, "id", "") == "int":
                scope[arg.arg] = cast(Unknown, scope[arg.arg]).as_size()
        return
    if function.name == "__init__" and function.owner is not None:
        note_construction(m, frame.receiver, function.owner, dict(scope))
    frame.names = names_for(frame.receiver, function.owner)
    for name, declaration in parameters(m, function):
        if declaration.kind != "unknown":
            words = f"{function.name} takes {name} as"
            m.heap.set(scope, name, conform(m, declaration, scope[name], frame.names, words))


def check_result(m: Machine, value: Value) -> Value:
    """Check a returned value against the function's annotation, and return it refined."""
    frame, function = m.frame, m.frame.function
    if function is None or (frame.is_library and not isinstance(value, Unknown)):
        return value
    declaration = declared(m, getattr(function.node, "returns", None), function.scope)
    return conform(m, declaration, value, frame.names, f"{function.name} promises", strict=True)


def check_variable(m: Machine, node: ast.AnnAssign, value: Value) -> Value:
    """Check an assigned value against the variable's annotation, and return it refined."""
    if m.frame.is_library or m.frame.scope.owner is not None:
        return value
    declaration = declared(m, node.annotation, m.frame.scope)
    words = f"{ast.unparse(node.target)} is declared as"
    return conform(m, declaration, value, m.frame.names, words, strict=True)


def note_construction(m: Machine, instance: Value, cls: Class, given: dict[str, Value]) -> None:
    """Remember the sizes that a constructor was given, directly or as fields of a config."""
    if type(instance) is not Instance:
        return
    sizes: dict[Any, Value] = {}
    for value in given.values():
        if type(value) is Instance and value is not instance and not value.cls.is_module:
            sizes = value.attrs | sizes
        elif names := isinstance(value, Instance | Row) and classes.fields_of(value.cls):
            sizes = (
                dict(zip(names, value if isinstance(value, tuple) else (), strict=False)) | sizes
            )
    sizes |= given
    for name, value in given.items():
        if is_module(value) and value is not instance:
            sizes |= {f"{name}.{key}": size for key, size in value.attrs.items()}
    instance.arguments[cls] = {
        n: size for n, size in sizes.items() if type(size) is int or type(size) is Sym
    }
    if instance is not m.specimen:
        m.findings.constructed(cls, m.facts, instance.arguments[cls])


def names_for(receiver: Value, owner: Class | None) -> dict[str, Value]:
    """The sizes that a method's annotations can name: those that its constructor was given."""
    if type(receiver) is Instance and owner is not None:
        for cls in owner.mro:
            if cls in receiver.arguments:
                return dict(receiver.arguments[cls])
    return {}


def conform(
    m: Machine,
    declaration: Declared,
    value: Value,
    names: dict[str, Value],
    words: str,
    strict: bool = False,
) -> Value:
    """Fail if a value breaks an annotation; otherwise give it with what the annotation adds.

    With ``strict``, two axes that the annotations name differently are not taken to be equal.
    """
    kind, parts = declaration.kind, declaration.parts
    if kind == "optional":
        may_be_none = isinstance(value, Unknown)
        return value if may_be_none else conform(m, parts[0], value, names, words, strict)
    if kind == "tuple" and type(value) is tuple and len(value) == len(parts) and not has_run(value):
        pairs = zip(parts, value, strict=True)
        return tuple(conform(m, part, item, names, words, strict) for part, item in pairs)
    if isinstance(value, Unknown) and kind == "int":
        return value.as_size()
    if isinstance(value, Unknown) and kind == "array":
        library = declaration.library or likely_arrays(m.frame.scope.module)
        value = value.as_array().replace(dtype=declaration.dtype, library=library)
    if kind != "array" or type(value) is not Array:
        return value
    try:
        if dtypes.same(declaration.dtype, value.dtype) is False:
            m.fail(f"{words} an array of {declaration.dtype} elements, got {value}", value)
        if value.dtype is dtypes.ANY:
            value = value.replace(dtype=declaration.dtype)
        spec = declaration.spec
        return value if spec is None else fit(m, spec, value, names, words, strict)
    except Failure as failure:
        if has_contracts(m.frame.scope.module):
            raise
        m.suspect(str(failure.error.message))
        return value


def fit(
    m: Machine, spec: str, array: Array, names: dict[str, Value], words: str, strict: bool = False
) -> Array:
    """Check an array against a specification, and add the sizes that it binds to ``names``."""
    axes = specs.parse(spec) or ()
    array = array.replace(m.facts.resolve(array.shape))

    def message(detail: str = "") -> str:
        return f'{words} "{spec}"{detail}, got {show(array.shape)}'

    pairs = _aligned(m, axes, array.shape)
    if pairs is None:
        m.fail(message(), array)
    shape: list[Dim | Variadic] = []
    try:
        for axis, size in pairs:
            wanted = m.facts.resolve(axis.size(names))
            detail = f", with {axis.name} = {wanted}" if axis.name else ""
            if axis.variadic:
                shape += _fit_axes(m, axis, size, names, message(detail))
            elif axis.may_be_one:
                shape.append(size)
            elif wanted is None:
                named = dims.symbol(axis.name, Origin("axis", varies=True)) if axis.name else size
                shape.append(named if is_vague(size) else size)
                names.update({axis.name: shape[-1]} if axis.name else {})
            else:
                if strict and _independent(m, wanted, m.facts.resolve(size)):
                    raise Mismatch(message())
                shape.append(m.require_equal(wanted, size, message(detail)))
    except Mismatch as mismatch:
        m.fail(str(mismatch), array)
    return array.replace(shape)


def _independent(m: Machine, a: Value, b: Value) -> bool:
    both_named = role_of(a) == role_of(b) == "named"
    return both_named and a != b and frozenset((a, b)) not in m.findings.related


def _fit_axes(
    m: Machine, axis: specs.Axis, sizes: Shape, names: dict[str, Value], message: str
) -> Sequence[Dim | Variadic]:
    wanted = sizes
    if axis.name:
        wanted = m.facts.resolve(cast(Shape, names.setdefault(axis.name, sizes)))
    if not has_run(wanted) and not has_run(sizes):
        if len(wanted) != len(sizes):
            raise Mismatch(message)
        return [
            m.require_equal(a, b, message) for a, b in zip(plain(wanted), plain(sizes), strict=True)
        ]
    return wanted if has_run(sizes) else sizes


def _aligned(
    m: Machine, axes: Sequence[specs.Axis], shape: Shape
) -> list[tuple[specs.Axis, Any]] | None:
    """Each axis with its size, a variadic one with a tuple of them; None if the ranks differ."""
    star = next((position for position, axis in enumerate(axes) if axis.variadic), None)
    open_rank = variadic_at(shape) is not None
    fixed, wanted = len(shape) - open_rank, len(axes) - (star is not None)
    if (fixed > wanted and star is None) or (fixed < wanted and not open_rank):
        return None
    sizes = sequences.unpack(m, tuple(shape), [axis.name or "?" for axis in axes], star)
    if star is not None:
        middle = tuple(sequences.items_of(m, sizes[star]))
        is_shape = all(type(size) in (int, Sym, Variadic) for size in middle)
        sizes[star] = middle if is_shape else (Variadic(),)
    return list(zip(axes, sizes, strict=True))
