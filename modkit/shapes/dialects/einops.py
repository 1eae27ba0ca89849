"""einops: rearranging by a pattern of named axes."""

from __future__ import annotations

import math
import re

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.objects import Instance, Partial
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval.native import CLASSES, NativeClass
from modkit.shapes.rules.joining import concatenate, stack
from modkit.shapes.rules.op import GiveUp, Op, count, sequence, sizes
from modkit.shapes.rules.products import contract, split_ellipsis
from modkit.shapes.rules.table import rule
from modkit.shapes.state.machine import Machine

_AXIS = r"\.\.\.|\w+"
_SIDE = re.compile(rf"(?:\s|{_AXIS}|\((?:\s|{_AXIS})*+\))*+")
_GROUP = re.compile(rf"\([^)]*\)|{_AXIS}")

_Groups = list[str | list[str]]
"""One item for each axis, which lists the names that it is made of; or a bare ``...``."""


def _parse(side: str) -> _Groups:
    if not _SIDE.fullmatch(side):
        raise GiveUp
    return [
        group if group == "..." else [name for name in re.findall(_AXIS, group) if name != "1"]
        for group in _GROUP.findall(side)
    ]


def _names(groups: _Groups) -> list[str]:
    return [name for group in groups for name in ([group] if isinstance(group, str) else group)]


def _measure(op: Op, array: Array, groups: _Groups, known: dict[str, Dim]) -> Shape:
    """Add the size of each name to ``known``, and give the shape that ``...`` stands for."""
    axes = [group for group in groups if isinstance(group, list)]
    if "..." in _names([*axes]):
        raise GiveUp
    plain, rest = split_ellipsis(op, array, groups)
    for group, size in zip(axes, plain, strict=True):
        missing = [name for name in group if name not in known]
        op.require(len(missing) < 2, f"the size of all but one of {', '.join(missing)}")
        given = math.prod(known[name] for name in group if name in known)
        if missing:
            op.require(dims.equal(size % given, 0), f"a size that {given} divides", size)
            known[missing[0]] = size // given
        else:
            op.same(size, given, f"a size of {given} for ({' '.join(group)})")
    return rest


def _rearranged(op: Op, tensor: Value, pattern: Value, lengths: dict[str, Value]) -> Array:
    array = stack(op, tensor) if isinstance(tensor, list) else op.array(tensor)
    if not isinstance(pattern, str) or pattern.count("->") != 1:
        raise GiveUp
    kind, op.name = op.name, f'{op.name} "{pattern}"'
    left, right = map(_parse, pattern.split("->"))
    before, after = _names(left), _names(right)
    for names in (before, after):
        named = [name for name in names if not name.isdigit()]
        op.require(len(set(named)) == len(named), "each name once on a side")
    # A number is an axis with no name, so it never matches one on the other side.
    added = [name for name in after if name not in before or name.isdigit()]
    dropped = [name for name in before if name not in after or name.isdigit()]
    op.require(kind == "repeat" or not added, f"{' '.join(added)} on the left")
    op.require(kind == "reduce" or not dropped, f"{' '.join(dropped)} on the right")
    op.require(lengths.keys() <= {*before, *after}, "sizes only for the axes that it names")

    known = {name: op.size(size) for name, size in lengths.items()}
    known |= {name: int(name) for name in before + after if name.isdigit()}
    if 0 in known.values():
        raise GiveUp
    rest = _measure(op, array, left, known)
    if "..." in before:
        known["..."] = count(rest)
    for name in added:
        op.require(name in known, f"the size of {name}")
    shape: list[Dim | Variadic] = []
    for group in right:
        shape += rest if group == "..." else [math.prod(known[name] for name in group)]
    split = left[-1][-2:-1] if left and isinstance(left[-1], list) else []
    heads = -3 if split and right[-3:-2] == [split] and "..." not in right[-2:] else None
    return Array(shape, array.dtype, deliberate=shape[-1:] == [1], heads=heads)


@rule(einops="rearrange repeat")
def rearrange(op: Op, tensor: Value, pattern: Value, **axes_lengths: Value) -> Array:
    return _rearranged(op, tensor, pattern, axes_lengths)


@rule(einops="reduce")
def reduce(op: Op, tensor: Value, pattern: Value, reduction: Value, **axes_lengths: Value) -> Array:
    result = _rearranged(op, tensor, pattern, axes_lengths)
    kept = result.dtype.kind == "f" and reduction in ("min", "max", "sum", "mean", "prod")
    return result if kept else result.replace(dtype=dtypes.ANY)


@rule(einops="einsum")
def einsum(op: Op, *tensors_and_pattern: Value) -> Array:
    *tensors, pattern = tensors_and_pattern or [None]
    if not isinstance(pattern, str) or pattern.count("->") != 1 or "(" in pattern:
        raise GiveUp
    op.name += f' "{pattern}"'
    inputs, output = pattern.split("->")
    terms = [_names(_parse(term)) for term in inputs.split(",")]
    return contract(op, terms, _names(_parse(output)), tensors, {})


def _packing(pattern: Value) -> list[str]:
    """A pattern of `pack` as a term, with ``...`` for its star."""
    if not isinstance(pattern, str) or pattern.split().count("*") != 1:
        raise GiveUp
    return ["..." if name == "*" else name for name in pattern.split()]


@rule(einops="pack")
def pack(op: Op, tensors: Value, pattern: Value) -> Value:
    term, arrays = _packing(pattern), op.arrays(tensors)
    at = term.index("...")
    splits = [split_ellipsis(op, array, term) for array in arrays]
    flat = [
        array.replace((*plain[:at], count(rest), *plain[at:]))
        for array, (plain, rest) in zip(arrays, splits, strict=True)
    ]
    op.operands.clear()
    return concatenate(op, flat, at), [rest for _, rest in splits]


@rule(einops="unpack")
def unpack(op: Op, tensor: Value, packed_shapes: Value, pattern: Value) -> Value:
    term, array = _packing(pattern), op.array(tensor)
    shape, at = op.ranked(array, len(term)), term.index("...")
    parts = [op.shape(part) for part in sequence(packed_shapes)]
    if not all(dims.less_equal(0, size) for part in parts for size in sizes(part)):
        raise GiveUp
    op.same(sum(map(count, parts)), shape[at], "shapes that add up to the packed axis")
    return [array.replace((*shape[:at], *part, *shape[at + 1 :])) for part in parts]


@rule(einops="parse_shape")
def parse_shape(op: Op, x: Value, pattern: Value) -> Value:
    if not isinstance(pattern, str) or not re.fullmatch(r"(\s|\.\.\.|[^\W\d]\w*+)*+", pattern):
        raise GiveUp
    term = re.findall(_AXIS, pattern)
    plain, _ = split_ellipsis(op, op.array(x), term)
    names = (name for name in term if name != "...")
    return {name: size for name, size in zip(names, plain, strict=False) if name != "_"}


def _layer(name: str) -> NativeClass:
    """The PyTorch layer that keeps the arguments of the function of this name."""

    def keep(m: Machine, self: Instance, /, *args: Value, **axes_lengths: Value) -> None:
        m.heap.set(self.attrs, "<call>", Partial(External(name), *args, **axes_lengths))

    def forward(m: Machine, self: Instance, x: Value) -> Value:
        call = self.attrs.get("<call>")
        if type(call) is not Partial:
            return UNKNOWN
        return m.call(call.function, x, *call.args, **call.kwargs)

    return NativeClass({"__init__": keep, "forward": forward}, ("torch.nn.Module",))


for _name in ("Rearrange", "Reduce"):
    CLASSES[f"einops.layers.torch.{_name}"] = _layer(f"einops.{_name.lower()}")

DIALECT = Dialect(read_only=("einops.",))
