"""Counts the multiplications and additions in a jaxpr's matrix products and convolutions."""

import math
from collections import defaultdict
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from modkit import kernels
from modkit.inspection.programs import scopes_of

_WHOLE = ""


def flops_by_scope(jaxpr: Any) -> defaultdict[str, Any]:
    """For each call's scope, the count in it and in all that it called. It may be symbolic."""
    counts: defaultdict[str, Any] = defaultdict(int)
    for equation in jaxpr.eqns:
        if inside := _flops_in(equation):
            for scope in scopes_of(equation):
                inside[scope] = inside[_WHOLE]
            for scope, count in inside.items():
                counts[scope] += count
    return counts


def _flops_in(equation: JaxprEqn) -> dict[str, Any]:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        (contracted, _), _ = params["dimension_numbers"]
        left = _shape(equation.invars[0])
        return _products(equation, [left[axis] for axis in contracted])
    if name == "conv_general_dilated":
        weight = _shape(equation.invars[1])
        return _products(equation, [weight[a] for a in params["dimension_numbers"].rhs_spec[1:]])
    if params.get("name") == kernels.AttentionWeights.__name__:
        return {}  # the scores were counted with the attention that they belong to
    if isinstance(op := params.get("op"), kernels.ConvTranspose):
        # Its reference also multiplies the zeros that it puts between the inputs.
        return {_WHOLE: 2 * math.prod((*op.input_shape, *op.weight_shape[1:]))}
    if isinstance(op, kernels.Operation):
        operands = [jax.ShapeDtypeStruct(_shape(v), _type(v).dtype) for v in equation.invars]
        return flops_by_scope(jax.make_jaxpr(op.reference)(*operands))
    counts: defaultdict[str, Any] = defaultdict(int)
    for jaxpr in jaxprs_in_params(equation.params):
        for scope, count in flops_by_scope(jaxpr).items():
            if name == "cond":
                counts[scope] = jax.core.max_dim(counts[scope], count)
            else:
                counts[scope] += count * (params["length"] if name == "scan" else 1)
    return counts


def _products(equation: JaxprEqn, summed: list[Any]) -> dict[str, Any]:
    return {_WHOLE: 2 * math.prod((*_shape(equation.outvars[0]), *summed))}


def _type(variable: Any) -> Any:
    return variable.aval


def _shape(variable: Any) -> tuple[Any, ...]:
    return tuple(variable.aval.shape)
