"""The most general arguments that a function's annotations allow."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from modkit.shapes.domain import dims, specs
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import ArrayLibrary
from modkit.shapes.domain.objects import ABSENT, OPEN, Class, Either, Function, Many, Maybe, Text
from modkit.shapes.domain.sources import bound_names, own_nodes
from modkit.shapes.domain.values import UNKNOWN, Scalar, Value
from modkit.shapes.eval import classes, contracts, expressions
from modkit.shapes.state.facts import Origin
from modkit.shapes.state.failures import Failure
from modkit.shapes.state.modules import likely_arrays

if TYPE_CHECKING:
    from modkit.shapes.eval.contracts import Declared
    from modkit.shapes.state.machine import Machine


class Arguments(NamedTuple):
    """The arguments of a call."""

    args: list[Value]
    kwargs: dict[str, Value]


def general_arguments(
    m: Machine, function: Function, given: Sequence[Value], constructs: Class | None = None
) -> Arguments:
    """Symbolic values for the parameters after those ``given``, covering any that may be passed.

    If the function ``constructs`` a class, its integers count as that class's parameters.
    """
    origin = Origin("parameter", constructs) if constructs else Origin("argument")
    names = contracts.names_for(given[0], function.owner) if given else {}
    protocol = function.owner.protocol if function.owner else None
    library = protocol.arrays if protocol else likely_arrays(function.module)
    arguments, guesses = function.node.args, _kinds_by_use(m, function, library)
    positional = len(arguments.posonlyargs) + len(arguments.args)
    result = Arguments([], {})
    for position, (name, declaration) in enumerate(contracts.parameters(m, function)):
        if position < len(given):
            continue
        default = function.defaults.get(name, ABSENT)
        if name in guesses:
            declaration = contracts.Declared(guesses[name], library=library)
        value = _general(m, declaration, name, default, origin, names)
        if _is_contradicted(function, name, declaration):
            value = (Many(UNKNOWN),) if type(value) is Array else UNKNOWN
        if position < positional:
            result.args.append(value)
        else:
            result.kwargs[name] = value
    if arguments.vararg is not None:
        result.args.append(Many(UNKNOWN, optional=True))
    if arguments.kwarg is not None:
        result.kwargs[OPEN] = UNKNOWN
    return result


def general_fields(m: Machine, cls: Class, origin: Origin, depth: int = 0) -> dict[str, Value]:
    """Symbolic values for the fields of a dataclass or a named tuple."""
    values: dict[str, Value] = {}
    names: dict[str, Value] = {}
    for name, field in (classes.fields_of(cls) or {}).items():
        if field.in_init:
            declaration = contracts.declared(m, *field.annotation or (None, cls.scope))
            values[name] = m.settings.given(name) if declaration.kind == "int" else ABSENT
            if type(values[name]) is not int:
                values[name] = _general(m, declaration, name, field.default, origin, names, depth)
    return values


def _general(
    m: Machine,
    declaration: Declared,
    name: str,
    default: Value,
    origin: Origin,
    names: dict[str, Value],
    depth: int = 0,
) -> Value:
    def part(declared: Declared, label: str) -> Value:
        return _general(m, declared, label, ABSENT, origin, names, depth + 1)

    if default is None and declaration.kind != "optional":
        declaration = contracts.Declared("optional", (declaration,))
    match declaration.kind:
        case "int":
            # A symbol stands for a size, which is at least 1.
            is_size = type(default) is not int or default > 0
            return dims.symbol(name, origin) if is_size else dims.unknown_int()
        case "bool" | "str":
            return Maybe() if declaration.kind == "bool" else Text()
        case "float":
            return Scalar(float, may_be_int=True)
        case "array":
            return _array(m, declaration, names)
        case "optional":
            value = part(declaration.parts[0], name)
            return value if value is UNKNOWN else Either((None, value))
        case "tuple" if len(declaration.parts) > 1:  # tuple[int] is often meant as tuple[int, ...].
            return tuple(part(each, f"{name}[{i}]") for i, each in enumerate(declaration.parts))
        case "sequence":
            kind = declaration.parts[0].kind
            return UNKNOWN if kind != "int" else (Many(dims.unknown_int()),)
        case "class" if depth < 4 and (cls := declaration.cls) is not None:
            # Any other class may be a subclass that does something else.
            if classes.fields_of(cls) and not cls.is_module and not cls.opaque:
                return m.call(cls, **general_fields(m, cls, origin, depth + 1))
            if cls.is_module and cls.scope.module.is_library and origin.role == "parameter":
                return _general_layer(m, cls, name, origin)
    return UNKNOWN


def _general_layer(m: Machine, cls: Class, name: str, origin: Origin) -> Value:
    """Build a library's layer from symbols, if its sizes alone define it, as for ``Linear``."""
    build = _source_constructor(cls)
    if build is None:
        return UNKNOWN
    kinds = {key: declared.kind for key, declared in list(contracts.parameters(m, build))[1:]}
    required = [key for key in kinds if key not in build.defaults]
    # An optional size, such as a stride, would change the shapes in a way that no symbol follows.
    if not required or any((kind == "int") != (key in required) for key, kind in kinds.items()):
        return UNKNOWN
    flags = {key: Maybe() for key, kind in kinds.items() if kind == "bool"}
    try:
        return m.call(
            cls, **{key: dims.symbol(f"{name}.{key}", origin) for key in required}, **flags
        )
    except Failure:
        return UNKNOWN


def _array(m: Machine, declaration: Declared, names: dict[str, Value]) -> Array:
    shape: list[Dim | Variadic] = []
    for axis in specs.parse("..." if declaration.spec is None else declaration.spec) or ():
        if axis.variadic:
            axes = (m.facts.new_axes(axis.name.lstrip("*")),)
            shape += cast(Shape, names.setdefault(axis.name, axes)) if axis.name else axes
        elif axis.may_be_one:
            shape.append(dims.unknown_size())
        elif axis.name:
            size = names.setdefault(axis.name, dims.symbol(axis.name, Origin("named")))
            shape.append(cast(Dim, size))
        else:
            size = axis.size(names)
            shape += [size] if isinstance(size, Dim) else m.facts.new_sizes("?")
    return Array(shape, declaration.dtype, library=declaration.library or likely_arrays(m.subject))


def _is_contradicted(function: Function, name: str, declaration: Declared) -> bool:
    """Whether a sequence is used as an array, or the reverse. A type checker reports that."""
    kind = (declaration.parts[0] if declaration.kind == "optional" else declaration).kind
    for node in own_nodes(function.node) if kind in ("tuple", "sequence", "array") else ():
        match node:
            case ast.Attribute(value=ast.Name(id=used), attr=attr) if kind != "array":
                if used == name and not hasattr(list, attr):
                    return True
            case ast.Call(func=ast.Attribute(attr="cat" | "stack"), args=[ast.Name(id=used), *_]):
                if used == name and kind == "array":
                    return True
    return False


def _kinds_by_use(m: Machine, function: Function, library: ArrayLibrary) -> dict[str, str]:
    """Guess ``array`` or ``int`` for unannotated parameters, from how the body uses them."""
    arguments = function.node.args
    bare = {arg.arg for arg in (*arguments.args, *arguments.kwonlyargs) if arg.annotation is None}
    kinds: dict[str, str] = {}
    operands, inputs, rebound = set(), set(), set()
    for node in own_nodes(function.node) if bare - {"self"} else ():
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr=attr) if attr in library.telltales:
                kinds[name] = "array"
            case ast.BinOp():
                operands |= {getattr(node.left, "id", ""), getattr(node.right, "id", "")}
            case ast.Call() if function.name == "__init__":
                kinds |= dict.fromkeys(_passed_as_integers(m, function, node), "int")
            case ast.Call(func=ast.Attribute(value=ast.Name(id="self")), args=[ast.Name(id=name)]):
                inputs.add(name)
            case ast.Assign(value=ast.Subscript() | ast.Attribute() | ast.Name() | ast.IfExp()):
                rebound |= bound_names(node)  # As in ``x = x["image"]``: it came as something else.
    kinds |= dict.fromkeys(operands & inputs, "array")
    return {name: kind for name, kind in kinds.items() if name in bare - rebound}


def _passed_as_integers(m: Machine, function: Function, call: ast.Call) -> list[str]:
    target = _constructor(m, function, call.func)
    declared = dict(list(contracts.parameters(m, target))[1:]) if target else {}
    passed = [*zip(declared, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
    return [
        value.id
        for name, value in passed
        if isinstance(value, ast.Name) and name in declared and declared[name].kind == "int"
    ]


def _constructor(m: Machine, function: Function, callee: ast.expr) -> Function | None:
    root = callee
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name) or root.id not in function.module.source.bindings:
        return None
    with m.inside(function.scope):
        cls = expressions.evaluate(m, callee)
    return _source_constructor(cls) if type(cls) is Class else None


def _source_constructor(cls: Class) -> Function | None:
    """The first ``__init__`` whose source is read. A dialect may put its own before it."""
    found = (ancestor.scope.get("__init__") for ancestor in cls.mro)
    return next((each for each in found if type(each) is Function), None)
