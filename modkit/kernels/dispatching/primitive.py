"""The JAX primitive that stands for a `PrimitiveOperation` until it is lowered.

Only then is the platform known, and by then JAX has turned the operation's derivatives into more
of the same primitive.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.extend.core.primitives import jit_p
from jax.interpreters import ad, batching, mlir

from modkit.kernels.dispatching import registry
from modkit.kernels.dispatching.operation import Operation, PrimitiveOperation
from modkit.kernels.dispatching.registry import ENGINES
from modkit.kernels.dispatching.request import Request
from modkit.kernels.dispatching.xla_options import jit

_kernel = Primitive("modkit_kernel")


def bind(request: Request, op: PrimitiveOperation, /, *operands: Array) -> Array:
    """Applies the primitive."""
    result: Array = _kernel.bind(*operands, op=op, request=request)
    return result


def body_of(equation: JaxprEqn, engine: str) -> Any:
    """The closed jaxpr that XLA would inline for a call or a kernel, or else None."""
    params, inputs = equation.params, (each.aval for each in equation.invars)
    types = [each for each in inputs if isinstance(each, ShapedArray) and each.sharding.mesh.empty]
    if len(types) < len(equation.invars) or equation.ctx.xla_metadata or _places(equation):
        return None
    if equation.primitive is _kernel:
        plain = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
        return jax.make_jaxpr(_chosen(params["op"], params["request"], engine))(*plain)
    return params["jaxpr"] if equation.primitive is jit_p else params.get("call_jaxpr")


def _places(equation: JaxprEqn) -> bool:
    """Whether it is a jit that says where its arguments or its results lie."""
    if equation.primitive is not jit_p:
        return False
    asked = (*equation.params["in_shardings"], *equation.params["out_shardings"])
    return any(isinstance(each, jax.sharding.Sharding) for each in asked)


@lru_cache(maxsize=1024)
def _chosen(op: Operation, request: Request, engine: str) -> Callable[..., Array]:
    """One function for each case, so that JAX traces it once."""
    return lambda *operands: request.run(request.choose(op, engine), op, *operands)


def _result_type(*operands: ShapedArray, op: PrimitiveOperation, request: Request) -> ShapedArray:
    like = operands[0]
    # One split operand, such as a weight, puts the result on its mesh.
    placed = next((each for each in operands if not each.sharding.mesh.empty), like)
    sharding = placed.sharding.update(spec=jax.P(*[None] * len(op.out_shape)))
    result: ShapedArray = like.update(
        shape=op.out_shape, dtype=op.out_dtype, weak_type=False, sharding=sharding
    )
    return result


def _lower(
    engine: str, ctx: mlir.LoweringRuleContext, *operands: Any, op: Operation, request: Request
) -> Any:
    run = partial(request.run, request.choose(op, engine), op)
    # How the operands vary over a mesh no longer matters, so implementations need not track it.
    types = cast("Sequence[ShapedArray]", ctx.avals_in)
    plain = [ShapedArray(each.shape, each.dtype) for each in types]
    return mlir.lower_fun(run, multiple_results=False)(ctx.replace(avals_in=plain), *operands)


@lru_cache(maxsize=1024)
def _compiled(op: PrimitiveOperation, request: Request) -> Callable[..., Array]:
    return jit(partial(_kernel.bind, op=op, request=request))


def _eager(*operands: Array, op: PrimitiveOperation, request: Request) -> Array:
    with jax.disable_jit(False):
        return _compiled(op, request)(*operands)


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, op: PrimitiveOperation, request: Request
) -> tuple[Array, Array]:
    terms = [
        op.tangent(partial(bind, request.derived_from(op)), position, tangent, *operands)
        for position, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    return bind(request, op, *operands), reduce(lax.add, terms)


def _transpose(
    cotangent: Any, *operands: Any, op: PrimitiveOperation, request: Request
) -> list[Array | None]:
    results: list[Array | None] = [None] * len(operands)
    if not isinstance(cotangent, ad.Zero):
        others = list(operands)
        position = [ad.is_undefined_primal(operand) for operand in operands].index(True)
        del others[position]
        run = partial(bind, request.derived_from(op))
        results[position] = op.cotangent(run, position, cotangent, *others)
    return results


def _vmap(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    op: PrimitiveOperation,
    request: Request,
) -> tuple[Array, int]:
    *per_example, result_per_example = op.per_example
    cases = list(zip(operands, axes, per_example, strict=True))
    if not result_per_example or any(axis is not None and not each for _, axis, each in cases):
        return jax.vmap(partial(request.run, registry.REFERENCE, op), tuple(axes))(*operands), 0
    size = next(operand.shape[axis] for operand, axis, _ in cases if axis is not None)

    def into_batch(operand: Array, axis: int | None) -> Array:
        mapped = lax.broadcast(operand, (size,)) if axis is None else jnp.moveaxis(operand, axis, 0)
        return lax.collapse(mapped, 0, 2)

    merged = [into_batch(operand, axis) if each else operand for operand, axis, each in cases]
    result = bind(request, op.with_batch(size * op.out_shape[0]), *merged)
    return result.reshape(size, *op.out_shape), 0


_kernel.def_abstract_eval(_result_type)
_kernel.def_impl(_eager)
ad.primitive_jvps[_kernel] = _jvp
ad.primitive_transposes[_kernel] = _transpose
batching.primitive_batchers[_kernel] = _vmap
for _engine, _platforms in ENGINES.items():
    for _platform in _platforms or [None]:
        mlir.register_lowering(_kernel, partial(_lower, _engine), platform=_platform)
