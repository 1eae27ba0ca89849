"""Corrects the operations of a traced program that XLA would get wrong, whoever wrote them.

JAX sums the gradient of a broadcast or of a repeated index in the array's own dtype, and in
bfloat16 a sum of ones stalls at 256. Those sums are widened to float32, and so is that of
a weight's gradient over the passes of a scan.

Before JAX 0.12.2, XLA's CPU compiler hands a reduction to its matrix library together with what
computes the terms, and the library has three faults. A barrier keeps each case from being fused:

- A product whose right operand is one number, broadcast, reads memory that it does not own.
- A product with a very long and narrow right operand gets its last columns wrong.
- A reduction of seven or more axes crashes the process.

It also folds a transpose into a product of bfloat16 into float32, which it then cannot run.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun

from modkit.kernels.dispatching.barrier import stored
from modkit.kernels.dispatching.loop_sums import with_wide_sums
from modkit.kernels.dispatching.operation import widened, working_dtype

_FAULTY_FUSIONS = jax.__version_info__ < (0, 12, 2)
_NARROW, _LONG, _MOST_AXES = 8, 8192, 6

_SUMS = ("reduce_sum", "cumsum", "reduce_window_sum")
_REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min", "reduce")
_PRODUCTS = ("dot_general", "conv_general_dilated")
_NEVER_BROADCASTS = (*_PRODUCTS, "modkit_kernel", "gather", "pad")
_JOINS = ("concatenate", "stack", "dynamic_update_slice")


class _Known(IntEnum):
    """The most that XLA might simplify an array to."""

    CONSTANT = 0
    BROADCAST = 1
    NOTHING = 2


def corrected(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function`` with its operations corrected. It is for use inside an outermost jit."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return function(*args, **kwargs)
        structures: list[Any] = []

        def program() -> list[Any]:
            leaves, structure = jax.tree.flatten(function(*args, **kwargs))
            structures.append(structure)
            return leaves

        # As one inner jit, the program is not traced again when it is evaluated below.
        closed = jax.make_jaxpr(jax.jit(program))()
        return structures.pop().unflatten(jaxpr_as_fun(_Walk().body(closed, ())[0])())

    return run


class _Walk:
    """Rebuilds the jaxprs that hold an operation to correct, and shares the rest."""

    def __init__(self) -> None:
        self._on_cpu = jax.default_backend() == "cpu"
        self._done: dict[tuple[Any, ...], tuple[Any, list[_Known]]] = {}

    def body(self, body: Any, operands: Sequence[_Known]) -> tuple[Any, list[_Known]]:
        """A jaxpr, closed or not, and what is known of its results. It takes the last operands."""
        key = (body, *operands)
        if key not in self._done:
            jaxpr, constants = getattr(body, "jaxpr", body), getattr(body, "consts", ())
            known = dict(zip(jaxpr.invars[::-1], operands[::-1], strict=False))
            for variable, value in zip(jaxpr.constvars, constants, strict=False):
                if isinstance(value, jax.core.Tracer):
                    known[variable] = _Known.NOTHING
            equations = [self._equation(each, known) for each in jaxpr.eqns]
            if any(new is not old for new, old in zip(equations, jaxpr.eqns, strict=True)):
                new = jaxpr.replace(eqns=equations)
                body = new if jaxpr is body else ClosedJaxpr(new, constants)
            self._done[key] = body, _read(known, jaxpr.outvars)
        return self._done[key]

    def _equation(self, equation: JaxprEqn, known: dict[Var, _Known]) -> JaxprEqn:
        operands = _read(known, equation.invars)
        results, changed = None, {}
        for name, param in equation.params.items():
            bodies = param if name == "branches" else (param,)
            if all(isinstance(each, Jaxpr | ClosedJaxpr) for each in bodies):
                new, theirs = zip(*(self.body(each, operands) for each in bodies), strict=True)
                if len(theirs[0]) == len(equation.outvars) and name != "update_jaxpr":
                    results = list(map(min, zip(*theirs, strict=True)))
                if any(a is not b for a, b in zip(new, bodies, strict=True)):
                    changed[name] = new if name == "branches" else new[0]
        if results is None:
            results = [_result(equation, operands, each) for each in equation.outvars]
        known.update(zip(equation.outvars, results, strict=True))
        if changed:
            equation = equation.replace(params=equation.params | changed)
        if equation.primitive.name == "scan" and (wide := with_wide_sums(equation)):
            return _as_call(equation, wide)
        if changed:
            return equation
        run = _wide_sum(equation, operands)
        if self._on_cpu and not run:
            run = _unturned(equation) or (_unfused(equation, operands) if _FAULTY_FUSIONS else None)
        return _as_call(equation, run) if run else equation


def _read(known: dict[Var, _Known], variables: Sequence[Any]) -> list[_Known]:
    found = (isinstance(each, Var) and known.get(each) for each in variables)
    return [each or _Known.CONSTANT for each in found]


def _result(equation: JaxprEqn, operands: list[_Known], result: Any) -> _Known:
    name = equation.primitive.name
    if name == "optimization_barrier":
        return _Known.NOTHING
    if name == "select_n" and operands[0] == _Known.CONSTANT:
        return min(operands[1:])
    if name in _JOINS:  # a slice of the result can be one of its parts
        return min(operands[:2] if name == "dynamic_update_slice" else operands)
    if name == "integer_pow" and equation.params["y"] == 0:
        return _Known.CONSTANT
    return max(
        (
            known
            if name in _NEVER_BROADCASTS or _size(each) >= _size(result)
            else min(known, _Known.BROADCAST)
            for each, known in zip(equation.invars, operands, strict=True)
        ),
        default=_Known.CONSTANT,
    )


def _size(variable: Any) -> int:
    size = getattr(variable.aval, "size", 0)  # a token has none
    return 0 if jax.export.is_symbolic_dim(size) else size


def _wide_sum(equation: JaxprEqn, operands: list[_Known]) -> Callable[..., Array] | None:
    """The operation in float32, if it is a sum in half precision."""
    name, params = equation.primitive.name, equation.params
    # A scatter into an array that is not a constant updates it in place, which widening would undo.
    into_zeros = name == "scatter-add" and operands[0] == _Known.CONSTANT
    if not (into_zeros or name in _SUMS):
        return None
    dtype = equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
    if working_dtype(dtype) == dtype:
        return None
    if not into_zeros:
        return lambda x: equation.primitive.bind(widened(x), **params).astype(dtype)
    scatter = partial(
        lax.scatter_add, dimension_numbers=params["dimension_numbers"], mode=params["mode"]
    )
    return lambda zeros, at, terms: scatter(widened(zeros), at, widened(terms)).astype(dtype)


def _unturned(equation: JaxprEqn) -> Callable[..., Array] | None:
    """The operation between barriers, if it is a product of bfloat16 into float32."""
    if equation.primitive.name != "dot_general":
        return None
    dtypes = [each.aval.dtype for each in (*equation.invars, *equation.outvars)]  # type: ignore[attr-defined]
    if dtypes != [jnp.bfloat16, jnp.bfloat16, jnp.float32]:
        return None
    run = partial(equation.primitive.bind, **equation.params)
    return lambda left, right: stored(run(stored(left), right))


def _unfused(equation: JaxprEqn, operands: list[_Known]) -> Callable[..., Array] | None:
    """The operation with a barrier, if it could become part of a faulty fusion."""
    name, params = equation.primitive.name, equation.params
    run = partial(equation.primitive.bind, **params)
    shapes = [getattr(each.aval, "shape", ()) for each in equation.invars]
    if name in _REDUCTIONS and len(equation.outvars) == 1 and len(shapes[0]) > _MOST_AXES:
        return lambda x, *initial: run(stored(x), *initial)
    if name not in _PRODUCTS and not getattr(params.get("op"), "multiplies_by_weight", False):
        return None
    if name == "dot_general" and _size(equation.invars[1]):
        (_, summed), (_, batch) = params["dimension_numbers"]
        depth = math.prod(shapes[1][axis] for axis in summed)
        columns = _size(equation.invars[1]) // depth // math.prod(shapes[1][i] for i in batch)
        if depth < _NARROW and columns >= _LONG:
            return lambda left, right: stored(run(left, right))
    return None if operands[1] == _Known.NOTHING else lambda left, right: run(left, stored(right))


def _as_call(equation: JaxprEqn, run: Callable[..., Any]) -> JaxprEqn:
    """An equation that calls ``run`` on the same operands, for the same results."""
    with equation.ctx.manager:
        closed = jax.make_jaxpr(jax.jit(run))(*(each.aval for each in equation.invars))
    (call,) = closed.eqns
    replaced: JaxprEqn = equation.replace(primitive=call.primitive, params=call.params)
    return replaced
