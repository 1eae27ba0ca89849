"""Looking up rows of a table by id.

An id outside the table is an ``IndexError``. Where modkit does not own the outermost call, and so
cannot raise, it gives NaN. It never gives another row.
"""

from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from modkit import kernels
from modkit.core.state.cells import Cell, Operand, Parameter, as_array
from modkit.core.state.host_reports import check, check_range
from modkit.core.state.row_lookups import take_rows
from modkit.errors import ArgumentError, IndexRangeError, ShapeError
from modkit.nn.arguments import check_choice, check_int, check_number
from modkit.nn.functional.distances import vector_norm
from modkit.nn.inputs import check_shape, floating, indices, inexact, integral, widened

BagMode: TypeAlias = Literal["sum", "mean", "max"]


def embedding(
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """The rows of ``weight`` at the ids ``input``, giving ``(*input.shape, weight.shape[1])``.

    Row ``padding_idx`` gets no gradient. Rows longer than ``max_norm`` are scaled down to it, in
    ``weight`` too if that is a parameter or a buffer. With ``sparse``, a Trainer updates only the
    rows that were looked up.
    """
    op = "embedding"
    ids = integral(input, "ids", op=op)
    return _rows(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, op=op)


def embedding_bag(
    input: Operand,
    weight: Operand,
    offsets: Operand | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: BagMode = "mean",
    sparse: bool = False,
    per_sample_weights: Operand | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """The sum, mean or maximum of the rows in each bag of ids, giving ``(bags, features)``.

    ``input`` is ``(bags, length)``, or flat with each bag's start in ``offsets``. Ids equal to
    ``padding_idx`` are left out, and an empty bag gives zeros.
    """
    op = "embedding_bag"
    check_bag_mode(mode, scale_grad_by_freq, sparse, op=op)
    ids = indices(integral(input, "ids", op=op))
    bags, count, sound = _bags(ids, offsets, include_last_offset)
    flat = ids.reshape(ids.size)
    rows = _rows(flat, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, op=op)
    terms = widened(rows)
    if per_sample_weights is not None:
        if mode != "sum":
            raise ArgumentError(f"takes per_sample_weights only in mode 'sum', not {mode!r}", op=op)
        factors = floating(per_sample_weights, "per_sample_weights", op=op)
        check_shape("per_sample_weights", factors, ids.shape, op=op)
        terms = terms * factors.reshape((ids.size, 1))
    if padding_idx is not None:
        # The segment operations drop what is sent past the last bag.
        bags = jnp.where(flat == padding_row(padding_idx, weight.shape[0], op=op), count, bags)
    sizes = jax.ops.segment_sum(jnp.ones((ids.size, 1), terms.dtype), bags, count)
    if mode == "max":
        pooled = jnp.where(sizes > 0, jax.ops.segment_max(terms, bags, count), 0)
    else:
        pooled = jax.ops.segment_sum(terms, bags, count)
    if mode == "mean":
        pooled = pooled / jnp.maximum(sizes, 1)
    return jnp.where(sound, pooled, jnp.nan).astype(rows.dtype).reshape((count, rows.shape[1]))


def one_hot(tensor: Operand, num_classes: int) -> Array:
    """Integers ``(*tensor.shape, num_classes)``, 1 at each id and 0 elsewhere.

    ``num_classes`` is required, because a shape cannot depend on values.
    """
    check_int("num_classes", num_classes, op="one_hot")
    ids = indices(integral(tensor, "ids", op="one_hot"))
    check_range(ids, num_classes, "ids", op="one_hot")
    return jax.nn.one_hot(ids, num_classes, dtype=jnp.int32)


def padding_row(padding_idx: int, rows: int, *, op: str) -> int:
    """``padding_idx`` counted from the front, refused unless a table of ``rows`` has it."""
    check_int("padding_idx", padding_idx, None, op=op)
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"has {rows} rows, so padding_idx cannot be {padding_idx}", op=op)
    return padding_idx + rows if padding_idx < 0 else padding_idx


def check_bag_mode(mode: str, scale_grad_by_freq: bool, sparse: bool, *, op: str) -> None:
    """Refuse an unknown mode, or options that the mode does not have."""
    check_choice("mode", mode, ("sum", "mean", "max"), op=op)
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ArgumentError("has neither scale_grad_by_freq nor sparse in mode 'max'", op=op)


def _rows(
    ids: Array,
    weight: Operand,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
    *,
    op: str,
) -> Array:
    # Reading the whole of a sparse table would make its gradient dense.
    by_rows = sparse and isinstance(weight, Parameter)
    table = weight if by_rows else inexact(weight, "weight", op=op)
    if table.ndim != 2:
        raise ShapeError(f"takes a weight (rows, features), got {table.shape}", op=op)
    size, ids = table.shape[0], indices(ids)
    # A negative id would count from the end. One past the end is filled with NaN.
    ids = jnp.where(check_range(ids, size, "ids", op=op), ids, size)
    rows = (
        take_rows(table, ids)
        if isinstance(table, Cell)
        else kernels.take_rows(jnp.asarray(table), ids)
    )
    if max_norm is not None:
        check_number("max_norm", max_norm, 0, op=op)
        norms = vector_norm(rows, norm_type, -1)
        shrunk = jnp.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        rows = _with_value(rows, shrunk.astype(table.dtype))
        if isinstance(weight, Cell):
            whole = weight.value
            weight.value = _with_value(whole, whole.at[ids].set(rows, mode="drop"))
    if scale_grad_by_freq:
        uses = jnp.zeros(size, jnp.float32).at[ids].add(1, mode="drop")
        scaled = rows / jnp.take(uses, ids, mode="clip")[..., None]
        rows = _with_value(scaled.astype(rows.dtype), rows)
    if padding_idx is not None:
        is_padding = ids == padding_row(padding_idx, size, op=op)
        rows = jnp.where(is_padding[..., None], lax.stop_gradient(rows), rows)
    return rows


def _with_value(x: Array, value: Array) -> Array:
    """The numbers of ``value`` with the derivative of ``x``."""
    return lax.stop_gradient(value) + (x - lax.stop_gradient(x))


def _bags(ids: Array, offsets: Operand | None, include_last: bool) -> tuple[Array, int, Array]:
    """The bag of each id, the number of bags, and whether the offsets are sound."""
    op = "embedding_bag"
    if ids.ndim == 2 and offsets is None:
        return jnp.repeat(jnp.arange(ids.shape[0]), ids.shape[1]), ids.shape[0], jnp.array(True)
    if ids.ndim != 1 or offsets is None:
        raise ShapeError(
            f"takes ids (bags, length) alone, or flat ids with offsets, got {ids.shape} "
            f"{'alone' if offsets is None else 'with offsets'}",
            op=op,
        )
    starts = indices(integral(as_array(offsets), "offsets", op=op))
    if starts.ndim != 1 or (include_last and starts.size == 0):
        raise ShapeError(f"takes a flat array of offsets, got {starts.shape}", op=op)
    sound = (starts[:1] == 0).all() & (starts[1:] >= starts[:-1]).all() & (starts <= ids.size).all()
    message = f"takes offsets that rise from 0 to at most {ids.size}, the number of ids"
    check(sound, IndexRangeError(message, op=op))
    bags = jnp.zeros(ids.size, jnp.int32).at[starts].add(1, mode="drop").cumsum() - 1
    return bags, starts.size - 1 if include_last else starts.size, sound
