"""Runs a rule, and routes operators, attributes and subscripts to theirs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array, Shape, unknown_array
from modkit.shapes.domain.context import Context, Mismatch
from modkit.shapes.domain.dialect import dialect_of
from modkit.shapes.domain.dims import unknown_int, unknown_size
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.domain.libraries import JAX, UNSURE, ArrayLibrary
from modkit.shapes.domain.objects import is_sequence, same_kind
from modkit.shapes.domain.values import UNKNOWN, Custom, Native, Scalar, Value
from modkit.shapes.rules.op import GiveUp, NotAnInteger, Op, read_dtype, scalar_dtype
from modkit.shapes.rules.table import find_rule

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


class At(Custom):
    """The value of ``x.at``, or with a key, of ``x.at[key]``."""

    def __init__(self, array: Array, *key: Value) -> None:
        self.array, self.key = array, key

    def attribute(self, m: Context, name: str) -> Value:
        return _method(f"jax.Array.at.{name}", JAX, self.array, *self.key) if self.key else UNKNOWN

    def subscript(self, m: Context, key: Value) -> Value:
        return UNKNOWN if self.key else At(self.array, key)


class Receiver(Custom):
    """An object that is known only by its class, whose methods have rules."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def attribute(self, m: Context, name: str) -> Value:
        return function(f"{self.kind}.{name}") or Native(_changes_no_shape)


def _changes_no_shape(context: Context, /, *args: Value, **kwargs: Value) -> Value:
    return UNKNOWN


class Record(Custom):
    """An object with known attributes, such as the result of ``finfo``."""

    def __init__(self, **fields: Value) -> None:
        self.fields = fields

    def attribute(self, m: Context, name: str) -> Value:
        return self.fields.get(name, UNKNOWN)


def function(name: str) -> Native | None:
    """The rule for a dotted name such as ``jax.numpy.sum`` as a function value, if there is one."""
    return Native(partial(run, name)) if find_rule(name) else None


def run(name: str, context: Context, /, *args: Value, **kwargs: Value) -> Value:
    """Apply the rule of this name."""
    library = dialect_of(name).arrays or library_of(args)
    return apply(name, Op(context, name.rpartition(".")[2], library), *args, **kwargs)


def library_of(values: Iterable[Value]) -> ArrayLibrary:
    """The library that runs an operation on these values, or on the items of those in lists."""
    items = (x for value in values for x in (value if is_sequence(value) else [value]))
    libraries = (item.library for item in items if isinstance(item, Array))
    return max(libraries, key=lambda library: library.priority, default=UNSURE)


def cast(context: Context, dtype: DType, value: Value) -> Value:
    """``dtype(value)``."""
    return run("jax.numpy.asarray", context, value, dtype)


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
    op = Op(context, f"`{operator}`", library_of(x for x in (a, b) if isinstance(x, Array)))
    return apply(op.library.operators.get(operator, f"jax.numpy.{_BINARY[operator]}"), op, a, b)


def in_place(context: Context, operator: str, a: Array, b: Value) -> Value:
    """``a += b`` and its like, where the library of ``a`` has a rule of its own for that."""
    return apply(a.library.operators[operator], Op(context, f"`{operator}`", a.library), a, b)


def unary(context: Context, operator: str, a: Value) -> Value:
    """``-a``, ``+a``, ``~a`` and, as ``"abs"``, ``abs(a)``."""
    if operator not in _UNARY or not isinstance(a, Array):
        return UNKNOWN
    name = a.library.operators.get(f"{operator}x", f"jax.numpy.{_UNARY[operator]}")
    return apply(name, Op(context, f"`{operator}`", a.library), a)


def index(context: Context, value: Value, key: Value) -> Value:
    """``value[key]``."""
    if isinstance(value, Custom):
        return value.subscript(context, key)
    if not isinstance(value, Array):
        return UNKNOWN
    if _may_hold_objects(value) and isinstance(key, str | list):
        return UNKNOWN
    name = value.library.operators.get("[]", "jax.Array.__getitem__")
    result = apply(name, Op(context, "indexing", value.library), value, key)
    is_element = type(result) is Array and not result.shape
    return UNKNOWN if is_element and _may_hold_objects(value) else result


def _may_hold_objects(array: Array) -> bool:
    """Whether an element could be anything, as in NumPy's arrays of objects and of records."""
    return array.library.holds_objects and array.dtype is dtypes.ANY


def assign(context: Context, array: Array, key: Value, values: Value) -> None:
    """``array[key] = values``, in a library that allows it."""
    if name := array.library.operators.get("[]="):
        apply(name, Op(context, "assignment", array.library), array, key, values)
        return
    target = index(context, array, key)
    if _may_hold_objects(array) or not isinstance(values, Array):
        return
    if type(target) is Array and values.rank is not None and target.rank is not None:
        op = Op(context, "assignment", library=array.library)
        dropped = (1,) * (values.rank - target.rank)  # NumPy allows more leading axes of size 1.
        op.broadcast_to(op.array(values).shape, (*dropped, *target.shape))


def attribute(context: Context, value: Value, name: str) -> Value:
    """``value.name``, for an array, a dtype, or anything else that a rule returned."""
    if isinstance(value, Array):
        return _array_attribute(context, value, name)
    if isinstance(value, Custom):
        return value.attribute(context, name)
    if isinstance(value, DType) and value.bits and value is not dtypes.KEY:
        known = {"name": value.name, "itemsize": value.bits // 8, "type": value}
        return known.get(name, UNKNOWN)
    return UNKNOWN


def _array_attribute(context: Context, array: Array, name: str) -> Value:
    library = array.library
    if name in library.hidden:
        return UNKNOWN
    if name in library.properties:
        return apply(library.properties[name], Op(context, f".{name}", library), array)
    match name:
        case "shape":
            return array.shape
        case "dtype":
            return array.dtype.strong
        case "ndim":
            return len(array.shape) - 1 + unknown_size() if array.rank is None else array.rank
        case "tolist" if array.rank is not None and library.methods == JAX.methods:
            return Native(lambda context: _as_lists(array.shape, array.dtype))
        case "at" if library.methods == JAX.methods:
            return At(array)
    return _method(f"{library.methods}.{name}", library, array)


def _as_lists(shape: Shape, dtype: DType) -> Value:
    """``tolist()``. The rows of a matrix are left unknown, since they would be one object here."""
    if not shape and dtype.kind in "iu":
        return unknown_int()
    if not shape:
        return {"f": Scalar(float), "b": Scalar(bool)}.get(dtype.kind, UNKNOWN)
    if type(shape[0]) is not int or shape[0] > 256:
        return UNKNOWN
    return [_as_lists((), dtype) if len(shape) == 1 else UNKNOWN for _ in range(shape[0])]


def _method(name: str, library: ArrayLibrary, *receiver: Value) -> Value:
    def bound(context: Context, /, *args: Value, **kwargs: Value) -> Value:
        op = Op(context, name.rpartition(".")[2], library)
        return apply(name, op, *receiver, *args, **kwargs)

    return Native(bound) if find_rule(name) else UNKNOWN


def apply(name: str, op: Op, /, *args: Value, **kwargs: Value) -> Value:
    """Run a rule as part of an operation, and convert its result to that operation's library."""
    rule = find_rule(name)
    assert rule is not None, name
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
    return result if op.library is JAX else _finished(op, result)


def _finished(op: Op, result: Value) -> Value:
    if is_sequence(result):
        return same_kind(result, (_finished(op, item) for item in result))
    if isinstance(result, Array):
        return op.library.finish(result, op.operands, op.requested)
    return result


def _is_sequence(*values: Value) -> bool:
    return any(
        isinstance(value, tuple | list | str) or (isinstance(value, Scalar) and value.kind is str)
        for value in values
    )
