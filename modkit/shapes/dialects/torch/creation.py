"""Functions that make tensors, and that convert them to other dtypes and other libraries."""

from __future__ import annotations

from modkit.shapes.dialects.torch.layout import sizes_given
from modkit.shapes.dialects.torch.tensors import DEVICE, DTYPES, INT64, promote, tensor_rule
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import FLOAT32, DType
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import Many, Maybe, is_sequence
from modkit.shapes.domain.values import UNKNOWN, External, Scalar, Value
from modkit.shapes.eval import sequences, type_tests
from modkit.shapes.eval.native import implements
from modkit.shapes.rules import creation, queries
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.rules.elementwise import same
from modkit.shapes.rules.op import GiveUp, Op, read_dtype, scalar_dtype
from modkit.shapes.rules.table import rule
from modkit.shapes.state.machine import Machine

implements("torch", "device")(lambda m, *args, **named: DEVICE)
implements("torch", "Size")(lambda m, sizes=(): tuple(sequences.items_of(m, sizes)))
implements("torch", "finfo")(
    lambda m, *dtype: Record(**dict.fromkeys(("min", "max", "eps", "tiny"), Scalar(float)))
)
implements("torch", "get_default_dtype")(lambda m: dtypes.ANY_FLOAT)
rule(**{"torch.Tensor": "item"})(queries.item)
rule(torch="iinfo")(queries.integer_info)
rule(torch="broadcast_shapes")(queries.broadcast_shapes)


@implements("torch", "is_tensor")
def _is_tensor(m: Machine, value: Value) -> Value:
    return type_tests.is_instance(m, value, External("torch.Tensor"))


@tensor_rule("zeros ones empty rand randn")
def _filled(op: Op, *args: Value, **named: Value) -> Array:
    return Array(op.new_shape(sizes_given(args, named)), FLOAT32)


@tensor_rule("new_zeros new_ones new_empty", same)
def _new_filled(op: Op, x: Value, *args: Value, **named: Value) -> Array:
    op.array(x)
    return _filled(op, *args, **named)


@tensor_rule("full")
def _full(op: Op, size: Value, fill_value: Value) -> Array:
    return _filled(op, size).replace(dtype=scalar_dtype(fill_value) or dtypes.ANY)


@tensor_rule("new_full", same)
def _new_full(op: Op, x: Value, size: Value, fill_value: Value) -> Array:
    return _new_filled(op, x, size)


@tensor_rule("zeros_like ones_like empty_like rand_like randn_like full_like randint_like")
def _like(op: Op, x: Value, *values: Value, **named: Value) -> Array:
    return op.array(x)


@tensor_rule("randint")
def _random_integers(op: Op, *args: Value, **named: Value) -> Array:
    return _filled(op, named["size"] if "size" in named else args[-1]).replace(dtype=INT64)


@tensor_rule("randperm")
def _permutation(op: Op, n: Value) -> Array:
    return _filled(op, (n,)).replace(dtype=INT64)


@tensor_rule("normal")
def _normal(op: Op, mean: Value = 0.0, std: Value = 1.0, size: Value = None, *_: Value) -> Array:
    if op.name == "normal_":
        raise GiveUp
    shape = op.broadcast(op.array(mean).shape, op.array(std).shape)
    return Array(shape if size is None else op.new_shape(size), dtypes.ANY_FLOAT)


@tensor_rule("eye")
def _eye(op: Op, n: Value, m: Value = None) -> Array:
    return _filled(op, n, n if m is None else m)


@tensor_rule("arange")
def _range(op: Op, start: Value = 0, end: Value = None, step: Value = 1) -> Array:
    bounds = [op.array(x) for x in (start, end, step) if x is not None]
    kind = promote(bounds).kind
    dtype = {"i": INT64, "f": FLOAT32}.get(kind, dtypes.ANY)
    return creation.arange(op, start, end, step).replace(dtype=dtype)


@tensor_rule("linspace logspace")
def _spaced(op: Op, start: Value, end: Value, steps: Value, base: Value = 10) -> Array:
    return Array(_filled(op, (steps,)).shape, FLOAT32, deliberate=True)


@tensor_rule("hann_window hamming_window fft.fftfreq")
def _window(op: Op, window_length: Value, *args: Value, **named: Value) -> Array:
    return _spaced(op, 0, 1, window_length)


def _leaves(data: Value) -> list[Value]:
    return [x for item in data for x in _leaves(item)] if is_sequence(data) else [data]


@tensor_rule("tensor as_tensor asarray from_numpy")
def _tensor(op: Op, data: Value, dtype: Value = None) -> Array:
    leaves = _leaves(data)
    nested = [x for x in leaves if x is not data and isinstance(x, Array)]
    if any(x.library is not NUMPY and x.rank != 0 for x in nested):
        raise GiveUp  # In a list, a tensor of one element counts as a number.
    array = op.converted(data)
    if all(map(scalar_dtype, leaves)):
        array = array.replace(dtype=promote([op.array(x) for x in leaves] or [op.array(0.0)]))
    return array.replace(dtype=op.dtype(dtype, array.dtype))


@tensor_rule("new_tensor", same)
def _new_tensor(op: Op, x: Value, data: Value) -> Array:
    op.array(x)
    return _tensor(op, data)


def _typed(dtype: DType, op: Op, *args: Value) -> Array:
    """``torch.FloatTensor`` and its like, which take sizes or data."""
    if len(args) != 1 or isinstance(args[0], Dim | Variadic):
        return _filled(op, *args or (0,)).replace(dtype=dtype)
    is_data = type(args[0]) is not tuple  # A tuple of sizes may be a torch.Size.
    return (_tensor(op, args[0]) if is_data else Array((Variadic(),))).replace(dtype=dtype)


def _define_type(name: str, legacy: str, dtype: DType) -> None:
    @tensor_rule(f"{legacy}Tensor cuda.{legacy}Tensor")
    def construct(op: Op, *args: Value) -> Array:
        return _typed(dtype, op, *args)

    @tensor_rule(name)
    def cast(op: Op, x: Value) -> Array:
        return op.array(x).replace(dtype=dtype)


for _name in ("float", "double", "half", "long", "int", "short", "bool", "bfloat16"):
    _define_type(_name, _name.title(), DTYPES[_name])
_define_type("byte", "Byte", DTYPES["uint8"])
_define_type("float", "", FLOAT32)


@tensor_rule("new")
def _new(op: Op, x: Value, *args: Value) -> Array:
    return _typed(op.array(x).dtype, op, *args)


def target_dtype(args: tuple[Value, ...]) -> DType | None:
    """The dtype that the positional arguments of ``to`` ask for, if they ask for one."""
    places = [x for x in args if x is not DEVICE and not isinstance(x, str | Scalar | Dim | None)]
    return next((x.dtype if isinstance(x, Array) else read_dtype(x) for x in places[::-1]), None)


@tensor_rule("to type_as")
def _to(op: Op, x: Value, *args: Value, **named: Value) -> Array:
    return op.array(x).replace(dtype=target_dtype((*args, *named.values())))


@tensor_rule("type")
def _type(op: Op, x: Value, *args: Value) -> Value:
    if not args and op.requested is None:
        return UNKNOWN
    return op.array(x).replace(dtype=read_dtype(args[0]) if args else None)


@rule(**{"torch.Tensor": "device"})
def _device(op: Op, x: Value) -> Value:
    return DEVICE


@tensor_rule("is_floating_point")
def _is_floating(op: Op, x: Value) -> Value:
    kind = op.array(x).dtype.kind
    return Maybe() if kind == "?" else kind == "f"


@tensor_rule("numpy")
def _to_numpy(op: Op, x: Value, force: Value = False) -> Array:
    return op.array(x).replace(library=NUMPY)


@tensor_rule("tolist")
def _to_list(op: Op, x: Value) -> Value:
    def listed(shape: Shape) -> Value:
        if not shape:
            return dims.unknown_int() if op.array(x).dtype.kind == "i" else Scalar(float)
        if type(shape[0]) is int and shape[0] <= 256 and len(shape) == 1:
            return [listed(()) for _ in range(shape[0])]
        return [Many(listed(shape[1:]))]

    known = isinstance(x, Array) and x.rank is not None and x.dtype.kind in "if"
    return listed(op.array(x).shape) if known else UNKNOWN
