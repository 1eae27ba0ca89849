"""Classes: defining them, as dataclasses and named tuples too, and making their instances."""

from __future__ import annotations

import ast
from functools import partial

from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.objects import (
    ABSENT,
    OPEN,
    Class,
    Descriptor,
    Field,
    Function,
    Generic,
    Instance,
    Scope,
    Store,
    has_run,
    row,
)
from modkit.shapes.domain.values import UNKNOWN, External, Unknown, Value
from modkit.shapes.eval import (
    attributes,
    calls,
    contracts,
    expressions,
    external,
    statements,
    type_tests,
    unknown_values,
)
from modkit.shapes.eval.native import method
from modkit.shapes.state.display import is_literal
from modkit.shapes.state.escape import escape
from modkit.shapes.state.machine import Machine
from modkit.shapes.state.unknowns import kept

_INERT_BASES = frozenset(
    {"abc.ABC", "builtins.object", "enum.Enum", "enum.IntEnum", "typing.TypedDict"}
    | {"typing.Generic", "typing.NamedTuple", "typing.Protocol"}
)
ON_SUBCLASS = "<on subclass>"
"""The attribute of a native class that is called with each of its subclasses."""
MAPPING = "collections.UserDict"
"""The native class that stands in for ``dict`` as a base."""
_DICT = External("builtins.dict")
_HOOKS = frozenset({"__new__", "__getattribute__", "__init_subclass__", "__get__", "__class__"})


def define(m: Machine, node: ast.ClassDef) -> Class:
    """The class that a ``class`` statement makes, before its decorators."""
    bases = [expressions.evaluate(m, base) for base in node.bases]
    bases = [base.origin if type(base) is Generic else base for base in bases]
    bases = [external.named(m, MAPPING) if base == _DICT else base for base in bases]
    parents = [base for base in bases if type(base) is Class]
    foreign = {getattr(base, "name", "?") for base in bases if type(base) is not Class}
    outer = m.frame.scope
    scope = m.heap.new_store(Scope(outer.module, outer))
    ancestors = linearised(parents)
    cls = Class(node.name, scope, ancestors or [], foreign.union(*(p.outside for p in parents)))
    cls.node, scope.owner = node, cls
    with m.inside(scope):
        statements.run_block(m, node.body)
    metaclasses = [
        expressions.evaluate(m, each.value)
        for each in node.keywords
        if each.arg in (None, "metaclass")
    ]
    cls.opaque |= (
        ancestors is None
        or not foreign <= _INERT_BASES
        or not _HOOKS.isdisjoint(scope)
        or any(value != External("abc.ABCMeta") for value in metaclasses)
    )
    if "typing.NamedTuple" in foreign:
        _collect_fields(m, cls, keyword_only=False)
    if "enum.Enum" in foreign:
        _make_members(m, cls)
    if (hook := cls.find(ON_SUBCLASS)) is not ABSENT:
        m.call(hook, cls)
    if cls.protocol and cls.protocol.on_subclass:
        cls.protocol.on_subclass(m, cls)
    return cls


def linearised(parents: list[Class]) -> list[Class] | None:
    """Python's C3 order of the ancestors, or None if there is none."""
    orders = [order for order in (*(list(p.mro) for p in parents), list(parents)) if order]
    result = []
    while orders:
        free = [order[0] for order in orders if all(order[0] not in o[1:] for o in orders)]
        if not free:
            return None
        result.append(free[0])
        orders = [rest for order in orders if (rest := [c for c in order if c is not free[0]])]
    return result


def is_enum(cls: Class) -> bool:
    """Whether this is an enumeration. The members of an ``IntEnum`` are plain integers here."""
    return not cls.outside.isdisjoint({"enum.Enum", "enum.IntEnum"})


def members(cls: Class) -> list[Value]:
    """The members of an enumeration, without its aliases."""
    found: list[Value] = []
    for name, value in cls.scope.items():
        is_member = not name.startswith("_") and type(value) not in (Function, Descriptor)
        if is_member and not (type(value) in (Instance, int) and value in found):
            found.append(value)
    return found


def _make_members(m: Machine, cls: Class) -> None:
    cls.frozen = True
    made: list[Instance] = []
    for name, value in list(cls.scope.items()):
        if not name.startswith("_") and type(value) not in (Function, Descriptor):
            same = [each for each in made if is_literal(value) and each.attrs["value"] == value]
            attrs = m.heap.new_store(Store(name=name, value=value))
            member = same[0] if same else Instance(cls, attrs)
            made.append(member)
            m.heap.set(cls.scope, name, member)


def parameterised(m: Machine, origin: Class | External, args: tuple[Value, ...]) -> Value:
    """``origin[args]``. A holder's class remembers the class that it holds."""
    if isinstance(origin, External):
        is_type = origin.name.startswith(dialect_of(origin.name).generic_types)
        return Generic(origin, args) if is_type else UNKNOWN
    if is_enum(origin):
        return UNKNOWN
    if not origin.is_holder:
        return Generic(origin, args)
    scope = m.heap.new_store(Scope(origin.scope.module, None))
    holder = Class(origin.name, scope, origin.mro, origin.outside)
    holder.held = args[0].origin if type(args[0]) is Generic else args[0]
    return holder


def make_dataclass(m: Machine, cls: Class, options: dict[str, Value]) -> Class:
    """Apply ``@dataclass``."""
    cls.frozen = options.get("frozen") is True
    _collect_fields(m, cls, keyword_only=options.get("kw_only") is True)
    if options.get("init", True) is True and "__init__" not in cls.scope:
        m.heap.set(cls.scope, "__init__", method(partial(_initialise, cls)))
    return cls


def _collect_fields(m: Machine, cls: Class, keyword_only: bool) -> None:
    fields: dict[str, Field] = {}
    for ancestor in reversed(cls.mro):
        fields |= ancestor.fields or {}
    for statement in cls.node.body if cls.node else ():
        if not (isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)):
            continue
        name, annotation = statement.target.id, statement.annotation
        head = annotation.value if isinstance(annotation, ast.Subscript) else annotation
        marker = str(getattr(head, "id", getattr(head, "attr", getattr(head, "value", ""))))
        cls.opaque |= "InitVar" in marker
        keyword_only |= marker == "KW_ONLY"
        if marker == "KW_ONLY" or "ClassVar" in marker:
            continue
        default = cls.find(name)
        field = default if isinstance(default, Field) else Field(default)
        if isinstance(default, Field):
            m.heap.set(cls.scope, name, field.default)
        field.keyword_only |= keyword_only
        field.annotation = (annotation, cls.scope)
        fields[name] = field
    cls.fields = fields


def fields_of(cls: Class) -> dict[str, Field] | None:
    """The fields of a dataclass or a named tuple, which a subclass inherits."""
    return next((each.fields for each in cls.mro if each.fields is not None), None)


def _field_values(
    m: Machine, fields: dict[str, Field], args: tuple[Value, ...], kwargs: calls.Keywords
) -> dict[str, Value]:
    positional = [name for name, f in fields.items() if f.in_init and not f.keyword_only]
    if has_run(args) or OPEN in kwargs or len(args) > len(positional):
        return {
            name: kwargs.get(name, unknown_values.under(kwargs.get(OPEN), name)) for name in fields
        }
    given = dict(zip(positional, args, strict=False)) | kwargs
    values = {}
    for name, field in fields.items():
        if name in given:
            values[name] = given[name]
        elif field.factory is not ABSENT:
            values[name] = m.call(field.factory)
        else:
            values[name] = UNKNOWN if field.default is ABSENT else field.default
    return values


def _initialise(cls: Class, m: Machine, self: Value, /, *args: Value, **kwargs: Value) -> None:
    values = _field_values(m, cls.fields or {}, args, kwargs)
    if not (m.summarising or cls.scope.module.is_library):
        values = {name: kept(m, name, value) for name, value in values.items()}
    for name, field in (cls.fields or {}).items():
        if (
            isinstance(values[name], Unknown)
            and field.annotation
            and not cls.scope.module.is_library
        ):
            declared = contracts.declared(m, *field.annotation)
            values[name] = contracts.conform(m, declared, values[name], {}, "")
        m.settings.note_default(values[name], field.default)
    for name, value in values.items():
        attributes.put_directly(m, self, name, value)
    if not cls.scope.module.is_library:
        contracts.note_construction(m, self, cls, values)
    if (finish := attributes.special(m, self, "__post_init__")) is not ABSENT:
        m.call(finish)


def instantiate(m: Machine, cls: Class, args: list[Value], kwargs: calls.Keywords) -> Value:
    """Call a class."""
    if type_tests.exception_class(cls) is not None:
        return external.new_error(type_tests.exception_class(cls), args, kwargs)
    if "typing.TypedDict" in cls.outside:
        return calls.call(m, _DICT, args, kwargs)
    if cls.opaque or is_enum(cls):
        return escape(m, *args, *kwargs.values())
    if "typing.NamedTuple" in cls.outside:
        return row(cls, list(_field_values(m, fields_of(cls) or {}, tuple(args), kwargs).values()))
    instance = blank(m, cls)
    if (initialise := attributes.special(m, instance, "__init__")) is not ABSENT:
        calls.call(m, initialise, args, kwargs)
    return instance


def blank(m: Machine, cls: Class) -> Instance:
    """An instance whose constructor has yet to run."""
    origin = None
    if cls.is_module:
        m.built += 1
        origin = m.site()
    return Instance(cls, m.heap.new_store(Store()), origin)
