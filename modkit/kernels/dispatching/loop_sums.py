"""Widens the sums that the backward pass of a scan carries.

The gradient of a weight that every pass uses is added up in the carry, in the weight's own dtype.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Var, jaxpr_as_fun

from modkit.kernels.dispatching.operation import widened, working_dtype


def with_wide_sums(scan: JaxprEqn) -> Callable[..., list[Array]] | None:
    """The scan with float32 in place of each half-precision sum in its carry, if it has any."""
    body, sums = scan.params["jaxpr"], _narrow_sums(scan)
    if not sums:
        return None
    forms = [variable.aval for variable in getattr(body, "jaxpr", body).invars]

    def wide_body(*inputs: Array) -> list[Array]:
        from_zero = list(inputs)
        for at in sums:
            from_zero[at] = jnp.zeros_like(inputs[at], forms[at].dtype)
        results = list(jaxpr_as_fun(body)(*from_zero))
        for at, out in sums.items():
            results[out] = inputs[at] + widened(results[out])
        return results

    def run(*inputs: Array) -> list[Array]:
        wide = [f.update(dtype=jnp.dtype("f4")) if at in sums else f for at, f in enumerate(forms)]
        params = scan.params | {"jaxpr": jax.make_jaxpr(wide_body)(*wide)}
        operands = (widened(each) if at in sums else each for at, each in enumerate(inputs))
        results = list(scan.primitive.bind(*operands, **params))
        for at, out in sums.items():
            results[out] = results[out].astype(forms[at].dtype)
        return results

    return run


def _narrow_sums(scan: JaxprEqn) -> dict[int, int]:
    """For each half-precision carry to which the body only adds: its input's and output's index."""
    jaxpr: Any = getattr(scan.params["jaxpr"], "jaxpr", scan.params["jaxpr"])
    additions = [
        equation
        for equation in jaxpr.eqns
        if equation.primitive.name == "add_any"
        and working_dtype(dtype := equation.outvars[0].aval.dtype) != dtype
    ]
    if not additions or not all(isinstance(v.aval, jax.core.ShapedArray) for v in scan.invars):
        return {}
    added_to = {v: each.outvars[0] for each in additions for v in each.invars if isinstance(v, Var)}
    reads = [*jaxpr.outvars, *(variable for each in jaxpr.eqns for variable in each.invars)]
    uses = Counter(variable for variable in reads if isinstance(variable, Var))
    (constants, carries), sums = _counts(scan.params), {}
    for out in range(carries):
        total = first = jaxpr.invars[constants + out]
        while uses[total] == 1 and total in added_to:
            total = added_to[total]
        if total is not first and total is jaxpr.outvars[out] and uses[total] == 1:
            sums[constants + out] = out
    return sums


def _counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many constants and carries a scan has. Later versions of JAX keep them as a tree."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carries, _ = params["ft_in"].unpack()
    return len(constants), len(carries)
