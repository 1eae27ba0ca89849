"""Checks for ``[shape-suspect]``, and the fields of `Array` that they rely on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from modkit.shapes.domain.arrays import Array, Shape, Variadic, show
from modkit.shapes.domain.dims import Dim, Sym
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.rules.op import Op, tail

# The values of `Array.meaning`.
PROBABILITIES = "a softmax"
ACROSS_BATCH = "a softmax over axis 0"
LOG_ACROSS_BATCH = "a log-softmax over axis 0"
FLAGS = "booleans as floats"
LAST_STATE = "the last state of a solve, whose only axis of 1 is time"

_DIFFERENCES = ("`-`", "subtract", "huber_loss", "log_cosh")


def derived(
    source: Array,
    shape: Iterable[Dim | Variadic],
    dtype: DType | None = None,
    heads: int | None = None,
) -> Array:
    """A rearrangement or a part of ``source``. A last axis of 1 that is new is deliberate."""
    shape = tuple(shape)
    if len(shape) == 1:
        deliberate = source.deliberate and len(source.shape) == 1
    else:
        deliberate = _is_column(shape) and (source.deliberate or not _is_column(source.shape))
    # A new dtype means new values, and axis 0 may have moved.
    meaning = source.meaning if dtype is None and source.meaning in (PROBABILITIES, FLAGS) else ""
    if source.meaning == LAST_STATE and dtype is None and shape.count(1) == 1:
        meaning = LAST_STATE
    return Array(shape, dtype or source.dtype, deliberate=deliberate, heads=heads, meaning=meaning)


def converted(source: Array, dtype: DType) -> Array:
    """``source.astype(dtype)``."""
    is_flags = source.dtype.kind == "b" and dtype.kind == "f"
    meaning = FLAGS if is_flags else source.meaning if dtype.kind in "f?" else ""
    return source.replace(dtype=dtype, meaning=meaning)


def softmax_meaning(shape: Shape, positions: Sequence[int], is_log: bool) -> str:
    """The ``meaning`` of a softmax over these axes. In a square matrix, either may be right."""
    if list(positions) == [0] and len(shape) == 2 and shape[0] != shape[1] and tail(shape) == shape:
        return LOG_ACROSS_BATCH if is_log else ACROSS_BATCH
    return "" if is_log else PROBABILITIES


def across_batch(array: Array) -> str:
    """The complaint about a loss's input that was normalised over the batch, or nothing."""
    if array.meaning not in (ACROSS_BATCH, LOG_ACROSS_BATCH):
        return ""
    return f"is given {array.meaning} of {show(array.shape)}, which is the batch; use the last axis"


def check_normalised(op: Op, array: Array) -> None:
    """Report picking each row's class from log-probabilities that sum over the rows."""
    if array.meaning == LOG_ACROSS_BATCH:
        op.context.suspect(f"{op.name} {across_batch(array)}")


def combined(operands: Sequence[Array], shape: Shape, dtype: DType) -> Array:
    """The result of an elementwise operation, which inherits from its operands of full rank."""
    deliberate = any(x.deliberate for x in operands if len(x.shape) == len(shape))
    heads = next((x.heads for x in operands if x.heads is not None), None)
    return Array(shape, dtype, deliberate=deliberate, heads=heads)


def moved_heads(source: Array, origins: Sequence[int | None]) -> int | None:
    """Where the heads are in a result whose axes come from these positions of ``source``."""
    if source.heads is None or len(source.shape) + source.heads not in origins:
        return None
    return origins.index(len(source.shape) + source.heads) - len(origins)


def split_heads(before: Shape, after: Shape) -> int | None:
    """The axis of heads, if a reshape splits the features into heads and their width."""
    old, new = tail(before), tail(after)
    if old and len(new) >= 3 and new[-2] != 1 and new[-1] != old[-1]:
        for parts in (2, 3):
            if _is_split(old[-1], math.prod(new[-parts:-1]), new[-1]):
                return -2
    return None


def check_columns(op: Op, a: Array, b: Array) -> None:
    """Report ``(n, 1)`` against ``(n,)``, and a solve's last state against a trajectory."""
    _check_last_state(op, a, b)
    column, row = (a, b) if len(a.shape) > len(b.shape) else (b, a)
    if row.rank != 1 or column.shape != (*row.shape, 1) or row.shape == (1,):
        return
    if not (column.deliberate or row.deliberate):
        op.context.suspect(
            f"{op.name} broadcasts {show(a.shape)} against {show(b.shape)} to "
            f"{show(row.shape * 2)}; drop the unit axis, or add it with [:, None] if this is meant"
        )


def _check_last_state(op: Op, a: Array, b: Array) -> None:
    state, other = (a, b) if a.meaning == LAST_STATE else (b, a)
    if state.meaning != LAST_STATE or op.name not in _DIFFERENCES or state.rank != other.rank:
        return
    unequal = [(m, n) for m, n in zip(state.shape, other.shape, strict=False) if m != n]
    match unequal:
        case [(1, int() | Sym() as times)] if op.context.is_never_one(times):
            op.context.suspect(
                f"{op.name} broadcasts diffeqsolve's last state, {show(state.shape)}, against "
                f"{show(other.shape)}; pass saveat=SaveAt(ts=...), or SaveAt(t1=True) if this is "
                "meant"
            )


def check_merged_heads(op: Op, source: Array, shape: Shape) -> None:
    """Report a reshape from ``(..., heads, positions, width)`` to ``(..., heads * width)``."""
    if source.heads != -3 or len(tail(source.shape)) < 3 or not tail(shape):
        return
    heads, positions, width = tail(source.shape)[-3:]
    # With as many heads as positions, this could as well be merging the last two axes.
    if (
        1 not in (heads, positions)
        and heads != positions
        and _is_split(tail(shape)[-1], heads, width)
    ):
        op.context.suspect(
            f"{op.name} from {show(source.shape)} to {show(shape)} mixes positions with heads; "
            f"first move the {heads} heads back next to their width, with swapaxes(-3, -2)"
        )


def _is_split(features: Dim, heads: Dim, width: Dim) -> bool:
    """Whether so many heads of this width make up the features, given that they divide them."""
    return features == heads * width or (isinstance(width, Sym) and width == features // heads)


def _is_column(shape: Shape) -> bool:
    return len(shape) > 1 and shape[-1] == 1
