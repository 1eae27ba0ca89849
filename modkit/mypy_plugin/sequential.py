"""Types ``nn.Sequential`` link by link.

The constructor's hook checks the links and infers ``Sequential[In, Out]``. Where those two cannot
say it all, because the first layer is generic or overloaded, the type also carries its layers, and
each call runs through them with its own argument.
"""

from mypy import errorcodes
from mypy.checker import TypeChecker
from mypy.messages import format_type
from mypy.nodes import (
    ARG_NAMED,
    ARG_POS,
    ARG_STAR,
    CallExpr,
    Context,
    DictExpr,
    Expression,
    IndexExpr,
    ListExpr,
    RefExpr,
    TupleExpr,
)
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    CallableType,
    Instance,
    TupleType,
    Type,
    UnpackType,
    flatten_nested_unions,
    get_proper_type,
)

from . import names
from .arrays import as_traced
from .members import ANY, call_with, checker_of, held_type, member, module_of, upper_bound

# An extra attribute survives assignment and the cache, and has no say in subtyping.
_LAYERS = "__modkit_layers"


def construct(ctx: FunctionContext) -> Type:
    """``nn.Sequential(...)``."""
    checker, call = checker_of(ctx.api), ctx.context
    built = get_proper_type(ctx.default_return_type)
    if not isinstance(call, CallExpr) or not isinstance(built, Instance):
        return built
    forward = built.type.get_containing_type_info("forward")
    if forward is None or forward.fullname != names.SEQUENTIAL:
        return built
    layers = _given_layers(checker, call)
    if not layers:
        return built
    taken = _fixed_input(checker, layers[0][0], call)
    result = _run(checker, layers, taken or ANY)
    if built.type.fullname == names.SEQUENTIAL and not isinstance(call.callee, IndexExpr):
        built = built.copy_modified(args=[_as_expected(taken, ctx) if taken else ANY, result])
        if taken:
            return built
    kinds = TupleType([layer for layer, _ in layers], checker.named_type("builtins.tuple"))
    return built.copy_with_extra_attr(_LAYERS, kinds)


def call(ctx: MethodContext) -> Type:
    """``sequential(x)``, directly or through a holder."""
    checker = checker_of(ctx.api)
    given = [typ for group in ctx.arg_types for typ in group]
    if held_type(ctx.type):
        given = [as_traced(checker, typ) for typ in given]
    result = result_for(checker, module_of(ctx.type), given, ctx.context)
    return result or ctx.default_return_type


def result_for(
    checker: TypeChecker, module: Type, given: list[Type], where: Context
) -> Type | None:
    """What the module returns for these arguments, if its type carries its layers."""
    module = get_proper_type(module)
    if not isinstance(module, Instance) or module.extra_attrs is None or len(given) != 1:
        return None
    layers = get_proper_type(module.extra_attrs.attrs.get(_LAYERS))
    if not isinstance(layers, TupleType):
        return None
    return _run(checker, [(layer, where) for layer in layers.items], given[0])


def _run(checker: TypeChecker, layers: list[tuple[Type, Context]], value: Type) -> Type:
    """Pass a value's type through the layers, and report each link that does not fit."""
    for layer, where in layers:
        with checker.msg.filter_errors() as errors:
            result = call_with(checker, layer, [(None, value)], where)
        if errors.has_new_errors():
            name, given = format_type(layer, checker.options), format_type(value, checker.options)
            message = f'Layer {name} of "Sequential" cannot be called with one {given}'
            checker.fail(message, where, code=errorcodes.ARG_TYPE)
            result = ANY
        value = result
    return value


def _fixed_input(checker: TypeChecker, layer: Type, where: Context) -> Type | None:
    """What the layer takes, if its result does not depend on its argument."""
    owner = upper_bound(layer)
    if isinstance(owner, Instance):
        module = module_of(owner)
        if not owner.type.get("__call__") or (isinstance(module, Instance) and module.extra_attrs):
            return None
        owner = get_proper_type(member(checker, layer, "__call__", where))
    if isinstance(owner, CallableType) and not owner.variables:
        first = owner.argument_by_position(0)
        return first.typ if first else None
    return None


def _as_expected(taken: Type, ctx: FunctionContext) -> Type:
    """The input type that the surrounding code expects, if that is a union with this one in it.

    modkit's layers take a union of array types, and a user's mostly take one. A variable that
    first held a chain of the former should still be able to hold a chain of the latter.
    """
    expected = get_proper_type(ctx.api.type_context[-1])
    if isinstance(expected, Instance) and expected.type.fullname == names.SEQUENTIAL:
        return expected.args[0] if taken in flatten_nested_unions(expected.args[:1]) else taken
    return taken


def _given_layers(checker: TypeChecker, call: CallExpr) -> list[tuple[Type, Context]]:
    """The type of each layer and where it is written. ``Any`` stands for unknown ones."""
    layers: list[tuple[Type, Context]] = []
    for argument, kind in zip(call.args, call.arg_kinds, strict=True):
        named = _named_layers(argument)
        if kind == ARG_STAR:
            layers += [(layer, argument) for layer in _unpacked(checker, argument)]
        elif kind == ARG_POS and named is not None:
            layers += [(checker.get_expression_type(layer), layer) for layer in named]
        else:
            layer = checker.get_expression_type(argument)
            layers.append((layer if _is_callable(layer) else ANY, argument))
    return layers


def _is_callable(typ: Type) -> bool:
    typ = upper_bound(typ)
    return not isinstance(typ, Instance) or typ.type.has_readable_member("__call__")


def _unpacked(checker: TypeChecker, argument: Expression) -> list[Type]:
    group = get_proper_type(checker.get_expression_type(argument))
    if isinstance(group, TupleType) and not any(isinstance(t, UnpackType) for t in group.items):
        return group.items
    with checker.msg.filter_errors():
        item = get_proper_type(checker.iterable_item_type(group, argument))
    # Of several kinds of layer, any could come first or last.
    return [item if isinstance(item, Instance) else ANY]


def _named_layers(argument: Expression) -> list[Expression] | None:
    """The values of a dictionary that is written out in place."""
    if isinstance(argument, DictExpr) and all(key is not None for key, _ in argument.items):
        return [value for _, value in argument.items]
    if not isinstance(argument, CallExpr) or not isinstance(argument.callee, RefExpr):
        return None
    if argument.callee.fullname not in ("builtins.dict", "collections.OrderedDict"):
        return None
    if all(kind == ARG_NAMED for kind in argument.arg_kinds):
        return argument.args
    if argument.arg_kinds != [ARG_POS]:
        return None
    source = argument.args[0]
    if not isinstance(source, ListExpr):
        return _named_layers(source)
    pairs = [item.items for item in source.items if isinstance(item, TupleExpr)]
    return [pair[-1] for pair in pairs if pair] if len(pairs) == len(source.items) else None
