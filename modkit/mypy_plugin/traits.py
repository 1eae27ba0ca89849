"""Answers the traits while type checking. One that cannot be decided keeps its declared type."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mypy import errorcodes
from mypy.checker import TypeChecker
from mypy.erasetype import erase_typevars
from mypy.nodes import ARG_NAMED, ARG_POS, CallExpr, Expression, IndexExpr, RefExpr, StrExpr
from mypy.plugin import FunctionContext
from mypy.subtypes import is_same_type, is_subtype
from mypy.types import (
    AnyType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypedDictType,
    TypeType,
    TypeVarType,
    flatten_nested_unions,
    get_proper_type,
    has_type_vars,
)

from . import names
from .forward import has_forward, result_of_forward
from .members import ANY, checker_of, held_type, module_of
from .tensor_types import traced_result


class Subject(NamedTuple):
    """The class that a trait is asked about, or the type of the instance."""

    type: ProperType
    is_class: bool
    exact: bool
    """Whether the class is named right there, so that it cannot be a subclass."""

    def is_open(self) -> bool:
        """Whether the type says too little about the class that the value really has."""
        if isinstance(self.type, AnyType | TypeVarType):
            return True
        if not isinstance(self.type, Instance):
            return isinstance(self.type, FunctionLike) and not self.exact
        info = self.type.type
        vague = info.is_protocol or info.fullname in ("builtins.object", "builtins.type")
        return info.fallback_to_any or (vague and not self.exact)

    def module(self) -> "Subject":
        """The module inside, if this is a holder."""
        held = held_type(self.type)
        # A holder that was never told its class takes it from the module that it is given.
        return Subject(held, self.is_class, self.exact and self.is_class) if held else self

    def may_gain_forward(self) -> bool:
        """Whether this is a base class that stands for its subclasses."""
        if self.exact or not isinstance(self.type, Instance):
            return False
        return self.type.type.fullname == names.MODULE or self.type.type.is_abstract


def spelled_type(checker: TypeChecker, expression: Expression, typ: Type) -> ProperType | None:
    """The type that an expression such as ``int``, ``list[int]`` or ``int | None`` spells."""
    value = get_proper_type(typ)
    if isinstance(expression, StrExpr):
        return None
    # As a value, `tuple[int, str]` has lost its length: a subscript is read as an annotation.
    if isinstance(expression, IndexExpr) and (written := _as_annotation(checker, expression)):
        return written
    if not (isinstance(value, FunctionLike) and value.is_type_obj()):
        return _as_annotation(checker, expression)
    if value.type_object().fullname == "typing.Any":
        return ANY
    constructor = value.items[0]
    own = {variable.id for variable in constructor.variables}
    return get_proper_type(erase_typevars(constructor.get_instance_type(), own))


def _as_annotation(checker: TypeChecker, expression: Expression) -> ProperType | None:
    with checker.msg.filter_errors():
        return get_proper_type(checker.expr_checker.try_parse_as_type_expression(expression))


def _subjects(ctx: FunctionContext) -> list[Subject]:
    """What the first argument may be."""
    checker = checker_of(ctx.api)
    if ctx.arg_kinds[0] != [ARG_POS]:
        return [Subject(ANY, is_class=False, exact=False)]
    expression, typ = ctx.args[0][0], ctx.arg_types[0][0]
    if spelled := spelled_type(checker, expression, typ):
        return [Subject(_nominal(spelled), is_class=True, exact=True)]
    exact = isinstance(expression, CallExpr) and _names_class(checker, expression.callee)
    subjects = []
    for item in map(get_proper_type, flatten_nested_unions([typ])):
        if isinstance(item, TypeType):
            subjects.append(Subject(_nominal(item.item), is_class=True, exact=False))
        else:
            subjects.append(Subject(_nominal(item), is_class=False, exact=exact))
    return subjects


def _names_class(checker: TypeChecker, callee: Expression) -> bool:
    if not isinstance(callee, RefExpr | IndexExpr):
        return False
    typ = get_proper_type(checker.get_expression_type(callee))
    return isinstance(typ, FunctionLike) and typ.is_type_obj()


def _nominal(typ: ProperType) -> ProperType:
    if isinstance(typ, TupleType):
        return typ.partial_fallback
    return typ.fallback if isinstance(typ, TypedDictType) else typ


def _predicate(
    decide: Callable[[Subject, FunctionContext], bool | None], ctx: FunctionContext
) -> Type:
    answers = {None if subject.is_open() else decide(subject, ctx) for subject in _subjects(ctx)}
    if len(answers) != 1 or (answer := answers.pop()) is None:
        return ctx.default_return_type
    return LiteralType(answer, ctx.api.named_generic_type("builtins.bool", []))


def _derives_from(base: str, subject: Subject, ctx: FunctionContext) -> bool:
    return isinstance(subject.type, Instance) and subject.type.type.has_base(base)


def _has_forward(subject: Subject, ctx: FunctionContext) -> bool | None:
    module = subject.module()
    if isinstance(module.type, AnyType | TypeVarType):
        return None
    if not isinstance(module.type, Instance):
        return False if module.type is subject.type else None
    answer = has_forward(checker_of(ctx.api), module.type, on_class=module.is_class)
    return None if not answer and module.may_gain_forward() else answer


def _holds(subject: Subject, ctx: FunctionContext) -> bool | None:
    held = held_type(subject.type)
    if held is None:
        return False
    if ctx.arg_kinds[1] != [ARG_POS]:
        return None
    wanted = spelled_type(checker_of(ctx.api), ctx.args[1][0], ctx.arg_types[1][0])
    if wanted is None or any(isinstance(t, AnyType) or has_type_vars(t) for t in (held, wanted)):
        return None
    assert isinstance(subject.type, Instance)
    if subject.type.args and not subject.exact:
        # By covariance, this may be the holder of a subclass.
        narrower = is_subtype(wanted, held) and not is_subtype(held, wanted)
        if narrower or subject.module().may_gain_forward():
            return None
    return is_same_type(held, wanted)


def _return_type_of_forward(ctx: FunctionContext) -> Type:
    checker, call = checker_of(ctx.api), ctx.context
    subjects = _subjects(ctx)
    if not isinstance(call, CallExpr) or len(subjects) != 1 or subjects[0].is_open():
        return ctx.default_return_type
    present = _has_forward(subjects[0], ctx)
    if present is False:
        return NoneType()
    if present is None or not all(kind in (ARG_POS, ARG_NAMED) for kind in call.arg_kinds):
        return ctx.default_return_type
    module, keywords = module_of(subjects[0].type), call.arg_names[1:]
    types = [get_proper_type(checker.get_expression_type(each)) for each in call.args[1:]]
    traced = traced_result(checker, module, list(zip(keywords, types, strict=True)), call)
    if traced is not None:
        return traced
    arguments: list[tuple[str | None, Type]] = []
    for keyword, expression, typ in zip(keywords, call.args[1:], types, strict=True):
        spelled = typ.item if isinstance(typ, TypeType) else spelled_type(checker, expression, typ)
        if spelled is None:
            if _is_plain_value(typ):
                message = '"return_type_of_forward" takes the types of the arguments, not values'
                checker.fail(message, expression, code=errorcodes.ARG_TYPE)
            return ctx.default_return_type
        arguments.append((keyword, spelled))
    result = result_of_forward(checker, module, arguments, call)
    return TypeType.make_normalized(result)


def _is_plain_value(typ: ProperType) -> bool:
    return isinstance(typ, Instance) and typ.last_known_value is not None


HOOKS: dict[str, Callable[[FunctionContext], Type]] = {
    f"{names.TRAITS}.is_module": partial(_predicate, partial(_derives_from, names.MODULE)),
    f"{names.TRAITS}.is_module_holder": partial(_predicate, partial(_derives_from, names.HOLDER)),
    f"{names.TRAITS}.is_module_holder_of": partial(_predicate, _holds),
    f"{names.TRAITS}.has_forward": partial(_predicate, _has_forward),
    f"{names.TRAITS}.return_type_of_forward": _return_type_of_forward,
}
