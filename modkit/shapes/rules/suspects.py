"""Operations that run and are almost surely wrong, and the provenance that reveals them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from modkit.shapes.domain import dims
from modkit.shapes.domain.arrays import Array, Shape, Variadic, show
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import DType
from modkit.shapes.rules.op import Op, tail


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
    return Array(shape, dtype or source.dtype, deliberate=deliberate, heads=heads)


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
            if dims.product(new[-parts:]) == old[-1]:
                return -2
    return None


def check_columns(op: Op, a: Array, b: Array) -> None:
    """Report ``(n, 1)`` against ``(n,)``."""
    column, row = (a, b) if len(a.shape) > len(b.shape) else (b, a)
    if row.rank != 1 or column.shape != (*row.shape, 1) or row.shape == (1,):
        return
    if not (column.deliberate or row.deliberate):
        op.context.suspect(
            f"{op.name} broadcasts {show(a.shape)} against {show(b.shape)} to "
            f"{show(row.shape * 2)}; drop the unit axis, or add it with [:, None] if this is meant"
        )


def check_merged_heads(op: Op, source: Array, shape: Shape) -> None:
    """Report a reshape from ``(..., heads, positions, width)`` to ``(..., heads * width)``."""
    if source.heads != -3 or len(tail(source.shape)) < 3 or not tail(shape):
        return
    heads, positions, width = tail(source.shape)[-3:]
    # With as many heads as positions, this could as well be merging the last two axes.
    if 1 not in (heads, positions) and heads != positions and shape[-1] == heads * width:
        op.context.suspect(
            f"{op.name} from {show(source.shape)} to {show(shape)} mixes positions with heads; "
            f"first move the {heads} heads back next to their width, with swapaxes(-3, -2)"
        )


def _is_column(shape: Shape) -> bool:
    return len(shape) > 1 and shape[-1] == 1
