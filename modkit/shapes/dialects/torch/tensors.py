"""PyTorch's tensors as an array library: their promotion, and how a rule gets PyTorch's names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import TypeVar

from modkit.shapes.domain import dtypes
from modkit.shapes.domain.arrays import Array
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.dtypes import ANY, NAMED, DType
from modkit.shapes.domain.libraries import NUMPY, ArrayLibrary
from modkit.shapes.domain.objects import Class, Field, Namespace, row
from modkit.shapes.domain.sources import Source
from modkit.shapes.domain.values import Custom, Value
from modkit.shapes.rules.elementwise import Policy
from modkit.shapes.rules.op import GiveUp, Op, may_be
from modkit.shapes.rules.table import Rule, rule

_R = TypeVar("_R", bound=Rule)

INT64 = NAMED["int64"]
DTYPES = NAMED | {
    alias: NAMED[name]
    for alias, name in re.findall(
        r"(\w+)=(\w+)",
        "float=float32 double=float64 half=float16 long=int64 int=int32 short=int16 "
        "cfloat=complex64 cdouble=complex128",
    )
}
DEVICE = Custom()
"""Any device. It is told apart from an unknown value, which ``x.to`` might take for a dtype."""

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floor_divide", "**": "pow"}
_ARITHMETIC |= {"%": "remainder", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor"}
_OTHERS = {"@": "matmul", "[]": "__getitem__", "-x": "neg", "~x": "bitwise_not", "absx": "abs"}
_OTHERS |= {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_OTHERS |= {"<<": "bitwise_left_shift", ">>": "bitwise_right_shift"}
_OTHERS |= {f"{sign}=": f"{name}_" for sign, name in _ARITHMETIC.items()}
_OPERATORS = {sign: f"torch.Tensor.{name}" for sign, name in (_ARITHMETIC | _OTHERS).items()}
_ATTRIBUTES = ("T", "mT", "H", "mH", "data", "real", "imag", "device")
_PROPERTIES = {name: f"torch.Tensor.{name}" for name in _ATTRIBUTES}


class _Torch(ArrayLibrary):
    methods, operators, properties, like_numpy = "torch.Tensor", _OPERATORS, _PROPERTIES, True
    reshaping = frozenset(
        {"unsqueeze_", "squeeze_", "transpose_", "swapaxes_", "t_", "resize_", "resize_as_", "set_"}
    )

    def finish(self, result: Array, operands: Sequence[Array], requested: DType | None) -> Array:
        if result.library is NUMPY:  # Only ``x.numpy()`` gives one.
            return result
        return result.replace(dtype=_strong(result.dtype), library=self)


TORCH: ArrayLibrary = _Torch()


def _strong(dtype: DType) -> DType:
    return INT64 if dtype is dtypes.WEAK_INT else dtype.strong


def _height(dtype: DType) -> int:
    return {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}[dtype.kind]


def _wider(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=lambda dtype: (_height(dtype), dtype.bits))
    if a is b or (_height(low) < _height(high) and high.kind != "c"):
        return high
    return high if low.kind == high.kind and 0 < low.bits < high.bits else dtypes.loosen(high)


def promote(arrays: Sequence[Array]) -> DType:
    """The dtype in which PyTorch combines these.

    A tensor with no dims, and after it a Python number, counts only if it is of a higher kind.
    """
    if not arrays or any(x.dtype.kind not in "buifc" for x in arrays):
        return ANY
    top = max(_height(x.dtype) for x in arrays)
    rivals = [x for x in arrays if _height(x.dtype) == top or (top, x.dtype.kind) == (3, "f")]
    if any(x.rank is None for x in rivals) or top == 3:
        return reduce(dtypes.either, [x.dtype.strong for x in rivals if _height(x.dtype) == top])
    first = min((x.dtype.weak, not x.shape) for x in rivals)
    return reduce(
        _wider, [_strong(x.dtype) for x in rivals if (x.dtype.weak, not x.shape) == first]
    )


def index_dtype(dtype: DType) -> DType:
    """The dtype of positions and counts."""
    return INT64


def of_kinds(op: Op, array: Array, kinds: str, need: str) -> Array:
    """Require one of these kinds of element, given as NumPy's letters."""
    if not may_be(array.dtype, kinds):
        raise Mismatch(f"{op.name} needs {need}, got {array}")
    return array


_PAIR = Class("return_types", Namespace("torch", Source("", b""), True).scope, [], set())
_PAIR.fields = {"values": Field(), "indices": Field()}


def with_indices(values: Array) -> Value:
    """The named pair that ``max`` and ``sort`` return."""
    values = values.replace(library=TORCH)
    return row(_PAIR, [values, values.replace(dtype=INT64)])


_WORDS = {
    "an array": "a tensor",
    "array": "tensor",
    "arrays": "tensors",
    "an axis": "a dim",
    "axis": "dim",
    "axes": "dims",
    "Use .astype(jnp.float32)": "Use .float()",
    "Use .astype(jnp.int32)": "Use .long()",
    "jnp.moveaxis": "torch.movedim",
}
_WORD = re.compile(rf"\b({'|'.join(map(re.escape, sorted(_WORDS, key=len)[::-1]))})(?!\w)")


def reworded(message: str) -> str:
    """A message of a shared rule, or of one of modkit's layers, in PyTorch's words."""
    return _WORD.sub(lambda match: _WORDS[match[0]], message)


_SHARED_NAMES = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "tensors": "input"}
_NO_EFFECT = {"out", "device", "requires_grad", "pin_memory", "memory_format", "non_blocking"}
_NO_EFFECT |= {"generator", "layout", "inplace", "copy"}


def tensor_rule(names: str, policy: Policy | None = None) -> Callable[[_R], _R]:
    """Enter a rule as ``torch.f``, as the method ``x.f``, and as the in-place ``x.f_``.

    The rule names its parameters as the shared ones do: ``axis`` for ``dim``. A ``dtype`` keyword
    gives the result's dtype, or else ``policy`` does, from the first tensor's.
    """

    def enter(function: _R) -> _R:
        @wraps(function)
        def spelt(op: Op, /, *args: Value, dtype: Value = None, **given: Value) -> Value:
            named = {_SHARED_NAMES.get(k, k): v for k, v in given.items() if k not in _NO_EFFECT}
            first = [named.pop("input")] if "input" in named else []
            op.dtype(dtype, ANY)
            try:
                result = function(op, *first, *args, **named)
            except Mismatch as mismatch:
                raise Mismatch(reworded(str(mismatch))) from None
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise
                raise GiveUp from None  # One of the other signatures of this function.
            if not isinstance(result, Array):
                return result
            operand = op.operands[0].dtype if op.operands else ANY
            return result.replace(dtype=op.requested or (policy(operand) if policy else None))

        def in_place(op: Op, x: Value, /, *args: Value, **named: Value) -> Value:
            try:
                result = spelt(op, x, *args, **named)
            except GiveUp:
                if op.name in TORCH.reshaping:
                    raise
                return x
            if op.name in TORCH.reshaping or not (type(result) is type(x) is Array):
                return result
            op.broadcast_to(result.shape, x.shape)
            if result.dtype.kind == "f":
                of_kinds(op, x, "fc", "a floating-point tensor to hold its result")
            return x

        rule(**dict.fromkeys(("torch", "torch.Tensor"), names))(spelt)
        rule(**dict.fromkeys(("torch", "torch.Tensor"), "_ ".join([*names.split(), ""])))(in_place)
        return function

    return enter
