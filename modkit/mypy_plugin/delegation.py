"""Types what a module hands to ``forward``, and what a holder hands to its module."""

from mypy.checker import TypeChecker
from mypy.nodes import Context, Decorator, MemberExpr, Var
from mypy.plugin import AttributeContext, MethodContext
from mypy.typeops import make_simplified_union
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    NoneType,
    Overloaded,
    Type,
    TypeVarType,
    flatten_nested_unions,
    get_proper_type,
)

from .arrays import taking_numpy
from .members import checker_of, depend_on, held_type, member, module_of, upper_bound


def call(ctx: AttributeContext) -> Type:
    """``module.__call__`` and ``holder.__call__``."""
    checker = checker_of(ctx.api)
    forward = _forward(checker, ctx)
    compiles = all(held_type(owner) for owner in _alternatives(ctx.type))
    return taking_numpy(checker, forward) if compiles else forward


def _forward(checker: TypeChecker, ctx: AttributeContext) -> Type:
    owners = [upper_bound(module_of(owner)) for owner in _alternatives(ctx.type)]
    modules = [owner for owner in owners if isinstance(owner, Instance)]
    for module in modules:
        depend_on(checker, module.type, "forward")
    forwards = [module.type.get("forward") for module in modules]
    # The declared descriptor gives up on a type with `Any` in it, and on a callable object.
    exact = isinstance(get_proper_type(ctx.default_attr_type), FunctionLike) and not any(
        forward and isinstance(forward.node, Decorator | Var) for forward in forwards
    )
    if exact or not forwards or None in forwards:
        return ctx.default_attr_type
    return make_simplified_union([member(checker, m, "forward", ctx.context) for m in modules])


def read(name: str, ctx: AttributeContext) -> Type:
    """``holder.name``, and the special methods behind ``holder[i]``, ``len`` and iteration."""
    checker = checker_of(ctx.api)
    found = [
        _delegated(checker, holder, module, name, ctx.context)
        for holder in _alternatives(ctx.type)
        if (module := held_type(holder))
    ]
    return make_simplified_union(found) if found else ctx.default_attr_type


def assign(ctx: AttributeContext) -> Type:
    """``holder.name = value``: mypy checks the value against this method's last parameter."""
    method, target = get_proper_type(ctx.default_attr_type), ctx.context
    modules = [module for holder in _alternatives(ctx.type) if (module := held_type(holder))]
    if not (modules and isinstance(target, MemberExpr) and isinstance(method, CallableType)):
        return method
    if target.name == "__setattr__":
        return method
    module = make_simplified_union(modules)
    accepted = member(checker_of(ctx.api), module, target.name, target, assigned=True)
    return method.copy_modified(arg_types=[*method.arg_types[:-1], accepted])


def call_own_method(name: str, ctx: MethodContext) -> Type:
    """A call of one of the holder's own methods, which is refused if the module has one too."""
    module = held_type(ctx.type)
    if isinstance(module, Instance):
        depend_on(checker_of(ctx.api), module.type, name)
        if module.type.has_readable_member(name):
            both = f'Both the holder and "{module.type.name}" define "{name}"'
            ctx.api.fail(f"{both}: write .get().{name} for the module's", ctx.context)
    result = ctx.default_return_type
    return taking_numpy(checker_of(ctx.api), result) if name == "compiled" else result


def _alternatives(typ: Type) -> list[Type]:
    # A hook is called for each member of a union, but is told only of the whole.
    return flatten_nested_unions([typ])


def _delegated(checker: TypeChecker, holder: Type, module: Type, name: str, where: Context) -> Type:
    narrowed, owner = get_proper_type(holder), upper_bound(module)
    if (
        isinstance(narrowed, Instance)
        and narrowed.extra_attrs
        and name in narrowed.extra_attrs.attrs
    ):
        return narrowed.extra_attrs.attrs[name]  # by `hasattr`
    if not isinstance(owner, Instance):
        return member(checker, module, name, where)
    found = get_proper_type(member(checker, module, name, where))
    if where.line < 0 and not owner.type.has_readable_member(name):
        # A protocol is being matched: errors are dropped, and the `Any` left by one would match.
        return NoneType()
    if isinstance(found, FunctionLike) and _returns_self(owner, name):
        items = [item.copy_modified(ret_type=holder) for item in found.items]
        return Overloaded(items) if len(items) > 1 else items[0]
    return found


def _returns_self(module: Instance, name: str) -> bool:
    symbol = module.type.get(name)
    declared = get_proper_type(symbol.type) if symbol else None
    if not isinstance(declared, FunctionLike):
        return False
    if symbol and isinstance(symbol.node, Decorator) and symbol.node.func.is_static:
        return False
    return all(
        isinstance(item.ret_type, TypeVarType) and item.arg_types[:1] == [item.ret_type]
        for item in declared.items
    )
