"""Runs a rule, and routes operators, attributes and subscripts to theirs."""

from __future__ import annotations

from functools import partial

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, unknown_array
from modkit.shapes.domain.context import Context, Mismatch
from modkit.shapes.domain.dims import unknown_size
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.values import UNKNOWN, Native, Scalar, Value
from modkit.shapes.rules.op import GiveUp, NotAnInteger, Op, count, read_dtype, scalar_dtype
from modkit.shapes.rules.table import table

_BINARY = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
    "@": "matmul",
    "<<": "left_shift",
    ">>": "right_shift",
    "&": "bitwise_and",
    "|": "bitwise_or",
    "^": "bitwise_xor",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_UNARY = {"-": "negative", "+": "positive", "~": "invert", "abs": "abs"}
_PROPERTIES = {"T": "transpose", "mT": "matrix_transpose", "real": "real", "imag": "imag"}


class At:
    """``x.at``, and with a key, ``x.at[key]``."""

    def __init__(self, array: Array, *key: Value) -> None:
        self.array, self.key = array, key


class Receiver:
    """An object that is known only by its class, whose methods have rules."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


class Record:
    """An object with known attributes, such as the result of ``finfo``."""

    def __init__(self, **fields: Value) -> None:
        self.fields = fields


def run(name: str, context: Context, /, *args: Value, **kwargs: Value) -> Value:
    """Apply the rule of this name."""
    host = name.startswith("numpy.") or (name.startswith("jax.Array.") and _on_host(args[:1]))
    return _apply(name, Op(context, name.rpartition(".")[2], host), *args, **kwargs)


def binary(context: Context, operator: str, a: Value, b: Value) -> Value:
    """``a + b`` and its like, where at least one side is an array or a dtype."""
    if isinstance(a, DType) or isinstance(b, DType):
        if operator not in ("==", "!="):
            return UNKNOWN
        equal = dtypes.same_in_any_mode(read_dtype(a), read_dtype(b))
        return Scalar(bool) if equal is None else equal == (operator == "==")
    if operator not in _BINARY or not (isinstance(a, Array) or isinstance(b, Array)):
        return UNKNOWN
    plain = all(isinstance(x, Array) or scalar_dtype(x) for x in (a, b))
    # Python falls back on identity for ``==``, and a 0-d integer can repeat a sequence.
    if not plain and (operator in ("==", "!=") or (operator in "*%" and _is_sequence(a, b))):
        return UNKNOWN
    op = Op(context, f"`{operator}`", _on_host((a, b)))
    return _apply(f"jax.numpy.{_BINARY[operator]}", op, a, b)


def unary(context: Context, operator: str, a: Value) -> Value:
    """``-a``, ``+a``, ``~a`` and, as ``"abs"``, ``abs(a)``."""
    if operator not in _UNARY or not isinstance(a, Array):
        return UNKNOWN
    return _apply(f"jax.numpy.{_UNARY[operator]}", Op(context, f"`{operator}`", a.host), a)


def index(context: Context, value: Value, key: Value) -> Value:
    """``value[key]``."""
    if isinstance(value, At) and not value.key:
        return At(value.array, key)
    if not isinstance(value, Array):
        return UNKNOWN
    if _may_hold_objects(value) and isinstance(key, str | list):
        return UNKNOWN
    result = _apply("jax.Array.__getitem__", Op(context, "indexing", value.host), value, key)
    return UNKNOWN if _may_hold_objects(value) and not result.shape else result


def _may_hold_objects(array: Array) -> bool:
    """Whether an element could be anything, as in NumPy's arrays of objects and of records."""
    return array.host and array.dtype is dtypes.ANY


def assign(context: Context, array: Array, key: Value, values: Value) -> None:
    """``array[key] = values``, for a NumPy array."""
    target = index(context, array, key)
    if _may_hold_objects(array) or not isinstance(values, Array):
        return
    if values.rank is not None and target.rank is not None:
        op = Op(context, "assignment", host=True)
        dropped = (1,) * (values.rank - target.rank)  # NumPy allows more leading axes of size 1.
        op.broadcast_to(op.array(values).shape, (*dropped, *target.shape))


def attribute(context: Context, value: Value, name: str) -> Value:
    """``value.name``, for an array, a dtype, or anything else that a rule returned."""
    if isinstance(value, Array):
        return _array_attribute(context, value, name)
    if isinstance(value, At) and value.key:
        return _method(f"jax.Array.at.{name}", value.array, *value.key)
    if isinstance(value, Receiver):
        return _method(f"{value.kind}.{name}")
    if isinstance(value, Record):
        return value.fields.get(name, UNKNOWN)
    if isinstance(value, DType) and value.bits and value is not dtypes.KEY:
        known = {"name": value.name, "itemsize": value.bits // 8, "type": value}
        return known.get(name, UNKNOWN)
    return UNKNOWN


def _array_attribute(context: Context, array: Array, name: str) -> Value:
    if name in _PROPERTIES:
        return _apply(f"jax.numpy.{_PROPERTIES[name]}", Op(context, f".{name}", array.host), array)
    match name:
        case "shape":
            return array.shape
        case "dtype":
            return array.dtype.strong
        case "ndim":
            return len(array.shape) - 1 + unknown_size() if array.rank is None else array.rank
        case "size":
            return count(array.shape)
        case "at":
            return At(array)
    return _method(f"jax.Array.{name}", array)


def _method(name: str, *receiver: Value) -> Value:
    return Native(partial(_run_method, name, receiver)) if name in table() else UNKNOWN


def _run_method(
    name: str, receiver: tuple[Value, ...], context: Context, /, *args: Value, **kwargs: Value
) -> Value:
    return run(name, context, *receiver, *args, **kwargs)


def _apply(name: str, op: Op, /, *args: Value, **kwargs: Value) -> Value:
    rule = table()[name]
    try:
        result = rule(op, *args, **kwargs)
    except GiveUp:
        result = unknown_array() if rule.__annotations__["return"] == "Array" else UNKNOWN
    except NotAnInteger as error:
        raise Mismatch(f"{op.name} needs an integer, got {error}") from None
    except TypeError as error:
        # With no frame below this one, the arguments did not fit the rule's signature.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return UNKNOWN
    return _from_numpy(op, result) if op.host else result


def _from_numpy(op: Op, result: Value) -> Value:
    """NumPy promotes in its own way, so keep only the kind unless the type was given."""
    if isinstance(result, tuple | list):
        return type(result)(_from_numpy(op, item) for item in result)
    if not isinstance(result, Array):
        return result
    dtype = result.dtype
    native = dtype.kind == "f" and dtype.name != "bfloat16"
    unchanged = native and {x.dtype for x in op.operands} == {dtype}
    return result.replace(
        dtype=dtype if unchanged or dtype is op.requested else dtypes.loosen(dtype), host=True
    )


def _on_host(values: tuple[Value, ...]) -> bool:
    return all(value.host for value in values if isinstance(value, Array))


def _is_sequence(*values: Value) -> bool:
    return any(
        isinstance(value, tuple | list | str) or (isinstance(value, Scalar) and value.kind is str)
        for value in values
    )
