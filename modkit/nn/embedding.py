"""Tables of vectors, looked up by id."""

from typing import Self

from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Operand, Parameter
from modkit.errors import ShapeError
from modkit.nn import init
from modkit.nn.arguments import Device, DType, check_int, check_number, place
from modkit.nn.functional.lookup import (
    BagMode,
    check_bag_mode,
    embedding,
    embedding_bag,
    padding_row,
)
from modkit.nn.inputs import check_shape, inexact


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Operand | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        op = type(self).__name__
        check_int("num_embeddings", num_embeddings, op=op)
        check_int("embedding_dim", embedding_dim, 0, op=op)
        check_number("norm_type", norm_type, op=op)
        if max_norm is not None:
            check_number("max_norm", max_norm, 0, op=op)
        if padding_idx is not None:
            padding_idx = padding_row(padding_idx, num_embeddings, op=op)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = Parameter(self._drawn())
        else:
            given = inexact(_weight, "table", op=op)
            check_shape("a table", given, (num_embeddings, embedding_dim), op=op)
            self.weight = Parameter(given)
        if _freeze:
            self.freeze()
        place(self, device, dtype, drawn=_weight is None)

    def reset_parameters(self) -> None:
        """Draw the table afresh, as the constructor does."""
        self.weight.value = self._drawn()

    def _drawn(self) -> init.Values:
        values = init.normal((self.num_embeddings, self.embedding_dim))
        if self.padding_idx is not None:
            values[self.padding_idx] = 0
        return values

    def _table(self) -> Operand:
        # Given the parameter, max_norm writes to it. Evaluation changes no state.
        return self.weight if self.training or self.max_norm is None else self.weight.value


class Embedding(_Table):
    """Looks up a trained vector for each id, from ``(...)`` to ``(..., embedding_dim)``.

    An id outside ``[0, num_embeddings)`` is an ``IndexError``. ``weight`` is
    ``(num_embeddings, embedding_dim)``, and starts standard normal.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The width of a row.
        padding_idx: A row that starts as zeros and gets no gradient.
        max_norm: The length to which longer rows are scaled down. In training the table keeps them
            so.
        norm_type: The ``p`` of the norm that measures that length.
        scale_grad_by_freq: Whether to divide a row's gradient by how often the batch names it.
        sparse: Whether a Trainer updates only the rows that were looked up.
    """

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Operand,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer with the given table, frozen unless told otherwise."""
        rows, features = _table_shape(embeddings)
        options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        return cls(rows, features, *options, _weight=embeddings, _freeze=freeze)

    def forward(self, x: Operand) -> Array:
        options = (self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)
        return embedding(x, self._table(), *options, self.sparse)


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the vectors in each bag of ids: ``(bags, embedding_dim)``.

    The ids are ``(bags, length)``, or flat with each bag's start in ``offsets``. Those equal to
    ``padding_idx`` are left out, and an empty bag gives zeros. The rest is as in ``Embedding``.

    ``weight`` is ``(num_embeddings, embedding_dim)``, and starts standard normal.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The width of a row.
        padding_idx: A row that starts as zeros and gets no gradient.
        max_norm: The length to which longer rows are scaled down when they are looked up.
        norm_type: The ``p`` of the norm that measures that length.
        scale_grad_by_freq: Whether to divide a row's gradient by how often the batch names it.
        sparse: Whether a Trainer updates only the rows that were looked up.
        mode: ``"sum"``, ``"mean"`` or ``"max"``.
        include_last_offset: Whether ``offsets`` also has the end of the last bag.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: BagMode = "mean",
        sparse: bool = False,
        _weight: Operand | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        check_bag_mode(mode, scale_grad_by_freq, sparse, op="EmbeddingBag")
        options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight)
        super().__init__(num_embeddings, embedding_dim, *options, device=device, dtype=dtype)
        self.mode: BagMode = mode
        self.include_last_offset = include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Operand,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: BagMode = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer with the given table, frozen unless told otherwise."""
        rows, features = _table_shape(embeddings)
        options = (max_norm, norm_type, scale_grad_by_freq, mode, sparse)
        layer = cls(rows, features, *options, embeddings, include_last_offset, padding_idx)
        if freeze:
            layer.freeze()
        return layer

    def forward(
        self, x: Operand, offsets: Operand | None = None, per_sample_weights: Operand | None = None
    ) -> Array:
        return embedding_bag(
            x,
            self._table(),
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )


def _table_shape(embeddings: Operand) -> tuple[int, int]:
    if embeddings.ndim != 2:
        raise ShapeError(
            f"takes a table (rows, features), got {embeddings.shape}", op="from_pretrained"
        )
    return embeddings.shape[0], embeddings.shape[1]
