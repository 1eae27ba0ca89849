"""Looks into modules and holders the way that mypy itself would."""

from collections.abc import Sequence

from mypy.checker import TypeChecker
from mypy.checkmember import analyze_member_access
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import ARG_NAMED, ARG_POS, Context, Expression, TempNode, TypeInfo
from mypy.plugin import CheckerPluginInterface
from mypy.types import (
    AnyType,
    Instance,
    ProperType,
    Type,
    TypeOfAny,
    TypeVarType,
    get_proper_type,
)

from . import names

# Not the `special_form` kind, which would simply pick the first of several overloads.
ANY = AnyType(TypeOfAny.implementation_artifact)


def checker_of(api: CheckerPluginInterface) -> TypeChecker:
    """The type checker behind a hook's narrow interface."""
    assert isinstance(api, TypeChecker)
    return api


def upper_bound(typ: Type) -> ProperType:
    """The bound of a type variable; any other type as it is."""
    typ = get_proper_type(typ)
    return upper_bound(typ.upper_bound) if isinstance(typ, TypeVarType) else typ


def library_class(checker: TypeChecker, module: str, name: str) -> ProperType:
    """A library's class, or ``Any`` where mypy does not read that library."""
    symbol = checker.modules[module].names.get(name) if module in checker.modules else None
    info = symbol.node if symbol else None
    return Instance(info, [ANY] * len(info.type_vars)) if isinstance(info, TypeInfo) else ANY


def held_type(typ: Type) -> ProperType | None:
    """``M`` if ``typ`` is a ``ModuleHolder[M]`` or a subclass of one, else None."""
    holder = upper_bound(typ)
    if isinstance(holder, Instance):
        for base in holder.type.mro:
            if base.fullname == names.HOLDER:
                return get_proper_type(map_instance_to_supertype(holder, base).args[0])
    return None


def module_of(typ: Type) -> ProperType:
    """The module's type, given that or its holder's."""
    return held_type(typ) or get_proper_type(typ)


def depend_on(checker: TypeChecker, info: TypeInfo, name: str) -> None:
    """Have the current code checked again when this member changes, though it never names it."""
    checker.module_refs.update(base.module_name for base in info.mro)
    # The daemon reads `alias_deps` whenever it checks a function again, unlike `plugin_deps`.
    checker.tree.alias_deps[checker.tscope.current_target()].add(f"{info.fullname}.{name}")


def member(
    checker: TypeChecker, typ: Type, name: str, where: Context, *, assigned: bool = False
) -> Type:
    """The type of ``value.name`` for a value of type ``typ``. Reports a missing member."""
    if isinstance(owner := upper_bound(typ), Instance):
        depend_on(checker, owner.type, name)
    return analyze_member_access(
        name,
        typ,
        where,
        is_lvalue=assigned,
        is_super=False,
        is_operator=False,
        original_type=typ,
        chk=checker,
    )


def call_with(
    checker: TypeChecker,
    callee: Type,
    arguments: Sequence[tuple[str | None, Type]],
    where: Context,
) -> Type:
    """The result of a call, given each argument's keyword or None, and its type."""
    values: list[Expression] = [TempNode(typ, context=where) for _, typ in arguments]
    keywords = [keyword for keyword, _ in arguments]
    kinds = [ARG_NAMED if keyword else ARG_POS for keyword in keywords]
    # Inference is cached by context, so each made-up call needs its own.
    context = Context()
    context.set_line(where)
    # What the surrounding code expects has no bearing on this call.
    checker.expr_checker.type_context.append(None)
    try:
        return checker.expr_checker.check_call(callee, values, kinds, context, keywords)[0]
    finally:
        checker.expr_checker.type_context.pop()
