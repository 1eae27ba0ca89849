"""Functions that act on each element, after broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.dtypes import BOOL, DType, inexact, numeric, real
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.op import Op, promoted
from modkit.shapes.rules.suspects import (
    ACROSS_BATCH,
    LOG_ACROSS_BATCH,
    check_columns,
    combined,
    converted,
)
from modkit.shapes.rules.table import Rule, rule

Policy: TypeAlias = Callable[[DType], DType]

ALL, NUMBER, REAL, BITS, INTEGER, INEXACT = "", "uifc", "buif", "bui", "ui", "fc"


def same(dtype: DType) -> DType:
    return dtype


def boolean(dtype: DType) -> DType:
    return BOOL


def unsure_if_weak(policy: Policy) -> Policy:
    """Wrap a policy to loosen weak types, which some versions of JAX keep and others do not."""
    return lambda dtype: dtypes.loosen(policy(dtype)) if dtype.weak else policy(dtype)


def activated(dtype: DType) -> DType:
    """An activation's dtype: a strong float is kept, and any other gives an unknown float type."""
    return dtype if dtype.kind in "fc?" and not dtype.weak else dtypes.loosen(inexact(dtype))


def _unary(kinds: str, policy: Policy) -> Rule:
    def unary(op: Op, x: Value, *options: Value, **named: Value) -> Array:
        array = op.array(x, kinds)
        is_log = op.name == "log" and array.meaning == ACROSS_BATCH
        return array.replace(dtype=policy(array.dtype), meaning=LOG_ACROSS_BATCH * is_log)

    return unary


def _binary(kinds: str, policy: Policy) -> Rule:
    def binary(op: Op, x: Value, y: Value, *options: Value, **named: Value) -> Array:
        a, b = op.array(x), op.array(y)
        result = elementwise(op, a, b)
        check_columns(op, a, b)
        return op.of_kind(result, kinds).replace(dtype=policy(result.dtype))

    return binary


def _lax_binary(kinds: str, policy: Policy) -> Rule:
    def binary(op: Op, x: Value, y: Value) -> Array:
        a, b = op.array(x, kinds), op.array(y, kinds)
        if a.rank and b.rank:
            op.require(a.rank == b.rank, "equal ranks")
        dtype = op.same_dtype(a, b)
        return elementwise(op, a, b).replace(dtype=policy(dtype))

    return binary


def elementwise(op: Op, *operands: Array) -> Array:
    """The broadcast and promoted result of combining arrays."""
    return combined(operands, op.broadcast(*(x.shape for x in operands)), promoted(operands))


_TRANSCENDENTAL = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log"

# The kinds of element that are accepted, the result's type, and the functions.
_UNARY: list[tuple[str, Policy, dict[str, str]]] = [
    (ALL, inexact, {"jnp": f"{_TRANSCENDENTAL} log1p sqrt reciprocal", "nn": "tanh"}),
    (ALL, inexact, {"jnp": "arcsin arccos arctan arcsinh arccosh arctanh", "special": "expit"}),
    (ALL, unsure_if_weak(inexact), {"jnp": "log2 log10 sinc deg2rad rad2deg degrees radians rint"}),
    (ALL, unsure_if_weak(inexact), {"special": "logit gamma"}),
    (REAL, inexact, {"jnp": "cbrt fabs", "special": "erf erfc erfinv gammaln digamma entr"}),
    (REAL, unsure_if_weak(inexact), {"jnp": "i0", "special": "i0 i0e i1 i1e"}),
    (ALL, real, {"jnp": "abs absolute real imag"}),
    (ALL, same, {"jnp": "positive conj conjugate copy", "nn": "identity"}),
    (ALL, same, {"array": "conj conjugate copy block_until_ready"}),
    (ALL, unsure_if_weak(same), {"jnp": "nan_to_num"}),
    (ALL, numeric, {"jnp": "square"}),
    (NUMBER, same, {"jnp": "negative sign round around", "array": "round"}),
    (NUMBER, same, {"lax": "neg sign square"}),
    (REAL, same, {"jnp": "floor ceil trunc"}),
    (ALL, boolean, {"jnp": "isnan isinf isfinite logical_not isreal iscomplex"}),
    (REAL, boolean, {"jnp": "isneginf isposinf signbit"}),
    (BITS, same, {"jnp": "invert bitwise_not bitwise_invert", "lax": "bitwise_not"}),
    (INEXACT, same, {"lax": f"{_TRANSCENDENTAL} log1p sqrt rsqrt logistic reciprocal"}),
    ("f", same, {"lax": "cbrt erf erfc erf_inv lgamma digamma floor ceil round"}),
    ("f", boolean, {"lax": "is_finite"}),
    ("ifc", real, {"lax": "abs"}),
    (ALL, lambda dtype: dtypes.WEAK_INT if dtype is BOOL else dtype, {"nn": "relu hard_tanh"}),
    (INEXACT, activated, {"nn": "sigmoid silu swish"}),
    (NUMBER, activated, {"nn": "log_sigmoid"}),
    (ALL, activated, {"nn": "relu6 leaky_relu hard_sigmoid hard_silu hard_swish elu celu selu"}),
    (ALL, activated, {"nn": "gelu softplus soft_sign mish sparse_plus"}),
]
_BINARY: list[tuple[str, Policy, dict[str, str]]] = [
    (ALL, same, {"jnp": "add multiply maximum minimum fmax fmin"}),
    (NUMBER, same, {"jnp": "subtract"}),
    (ALL, inexact, {"jnp": "divide true_divide float_power arctan2 atan2 logaddexp"}),
    (ALL, inexact, {"special": "xlogy xlog1py"}),
    (ALL, unsure_if_weak(inexact), {"jnp": "logaddexp2"}),
    (REAL, unsure_if_weak(inexact), {"jnp": "hypot heaviside copysign nextafter"}),
    (REAL, unsure_if_weak(inexact), {"special": "rel_entr kl_div betaln"}),
    (REAL, numeric, {"jnp": "floor_divide remainder mod fmod"}),
    (BITS, same, {"jnp": "bitwise_and bitwise_or bitwise_xor"}),
    (BITS, numeric, {"jnp": "left_shift right_shift"}),
    (ALL, boolean, {"jnp": "equal not_equal less less_equal greater greater_equal isclose"}),
    (ALL, boolean, {"jnp": "logical_and logical_or logical_xor"}),
]
_LAX_BINARY: list[tuple[str, Policy, dict[str, str]]] = [
    (NUMBER, same, {"lax": "add sub mul div"}),
    ("uif", same, {"lax": "rem"}),
    (ALL, same, {"lax": "max min"}),
    (INEXACT, same, {"lax": "atan2"}),
    (ALL, boolean, {"lax": "eq ne"}),
    (REAL, boolean, {"lax": "lt le gt ge"}),
    (BITS, same, {"lax": "bitwise_and bitwise_or bitwise_xor"}),
    (INTEGER, same, {"lax": "shift_left shift_right_logical shift_right_arithmetic"}),
]

for _make, _rows in ((_unary, _UNARY), (_binary, _BINARY), (_lax_binary, _LAX_BINARY)):
    for _kinds, _policy, _names in _rows:
        rule(**_names)(_make(_kinds, _policy))


@rule(jnp="power pow")
def power(op: Op, x1: Value, x2: Value) -> Array:
    base, exponent = op.array(x1), op.array(x2)
    result = elementwise(op, base, exponent)
    dtype = numeric(result.dtype)
    unsure = dtype.weak or (base.dtype.kind in "bui" and exponent.dtype.kind in "bui")
    return result.replace(dtype=dtypes.loosen(dtype) if unsure else dtype)


@rule(lax="integer_pow")
def integer_pow(op: Op, x: Value, y: Value) -> Array:
    return op.array(x, NUMBER)


@rule(jnp="divmod")
def quotient_and_remainder(op: Op, x1: Value, x2: Value) -> Value:
    result = op.of_kind(elementwise(op, op.array(x1), op.array(x2)), REAL)
    return (result.replace(dtype=numeric(result.dtype)),) * 2


@rule(jnp="where")
def where(op: Op, condition: Value, x: Value, y: Value) -> Array:
    mask, a, b = op.array(condition), op.array(x), op.array(y)
    return elementwise(op, mask, a, b).replace(dtype=promoted([a, b]))


@rule(jnp="clip", array="clip")
def clip(op: Op, arr: Value, min: Value = None, max: Value = None) -> Array:
    bounds = [bound for bound in (min, max) if bound is not None]
    return elementwise(op, *(op.array(x, REAL) for x in (arr, *bounds)))


@rule(lax="clamp")
def clamp(op: Op, min: Value, x: Value, max: Value) -> Array:
    array, bounds = op.array(x), [op.array(min), op.array(max)]
    for bound in bounds:
        if bound.rank:
            op.same_shape(bound.shape, array.shape)
    return array.replace(dtype=unsure_if_weak(same)(op.same_dtype(bounds[0], array, bounds[1])))


@rule(lax="select")
def select(op: Op, pred: Value, on_true: Value, on_false: Value) -> Array:
    mask, a, b = op.array(pred, BITS), op.array(on_true), op.array(on_false)
    shape = op.same_shape(a.shape, b.shape)
    if mask.rank:
        shape = op.same_shape(mask.shape, shape)
    return combined([a, b], shape, op.same_dtype(a, b))


@rule(jnp="allclose")
def all_close(op: Op, a: Value, b: Value, *options: Value, **named: Value) -> Array:
    elementwise(op, op.array(a), op.array(b))
    return Array((), BOOL)


@rule(jnp="array_equal")
def array_equal(op: Op, a1: Value, a2: Value, **named: Value) -> Array:
    return Array((), BOOL)


@rule(jnp="isin")
def is_in(op: Op, element: Value, test_elements: Value, **named: Value) -> Array:
    return op.array(element).replace(dtype=BOOL)


@rule(jnp="searchsorted")
def search_sorted(op: Op, a: Value, v: Value, side: Value = None, **named: Value) -> Array:
    op.ranked(op.array(a), 1)
    return op.array(v).replace(dtype=dtypes.INT32)


@rule(jnp="digitize")
def digitize(op: Op, x: Value, bins: Value, right: Value = False) -> Array:
    return search_sorted(op, bins, x)


@rule(jnp="interp")
def interpolate(op: Op, x: Value, xp: Value, fp: Value) -> Array:
    points, knots, values = op.array(x), op.array(xp), op.array(fp)
    op.same_shape(op.ranked(knots, 1), values.shape)
    return points.replace(dtype=dtypes.loosen(inexact(values.dtype)))


@rule(jnp="astype", array="astype")
def as_type(op: Op, x: Value, dtype: Value, **named: Value) -> Array:
    return converted(op.array(x), op.dtype(dtype, dtypes.FLOAT32))


@rule(lax="convert_element_type")
def convert_element_type(op: Op, operand: Value, new_dtype: Value) -> Array:
    array = op.array(operand)
    builtin = getattr(new_dtype, "name", "") in ("builtins.int", "builtins.float")
    dtype = op.dtype(new_dtype, array.dtype)
    return array.replace(dtype=dtypes.loosen(dtype) if builtin else dtype)


@rule(jnp="select")
def select_first(op: Op, condlist: Value, choicelist: Value, default: Value = 0) -> Array:
    conditions, choices = op.arrays(condlist), op.arrays(choicelist)
    op.same(len(conditions), len(choices), "as many choices as conditions")
    choices.append(op.array(default))
    return elementwise(op, *conditions, *choices).replace(dtype=promoted(choices))


@rule(jax="scipy.stats.norm.logpdf scipy.stats.norm.pdf scipy.stats.laplace.logpdf")
def density(op: Op, x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    result = elementwise(op, op.array(x), op.array(loc), op.array(scale))
    return result.replace(dtype=activated(result.dtype))
