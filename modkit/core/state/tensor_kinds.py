"""Refuses by name the kinds of tensor that are no plain arrays."""

from modkit.errors import ArgumentTypeError
from modkit.types import (
    DenseTensor,
    DistTensor,
    Kind,
    SelectedRows,
    SparseCooTensor,
    SparseCsrTensor,
    StringTensor,
    Tensor,
    TensorArray,
    type_info,
    type_of,
)

_CURES: dict[type[Kind] | None, str] = {
    SparseCooTensor: "Only Linear takes sparse input: call .todense() first.",
    SparseCsrTensor: "Only Linear takes sparse input: call .todense() first.",
    StringTensor: "Map the strings to integer ids first, as mk.Vocabulary does.",
    SelectedRows: "Call .to_dense() first.",
    TensorArray: "Call .stack() first.",
}


def refuse_other_kinds(value: object) -> None:
    """Raise if ``value`` is a tensor, but not a dense one."""
    kind = type_info(value).kind
    if kind is not None and issubclass(kind, Tensor) and kind not in (DenseTensor, DistTensor):
        raise ArgumentTypeError(
            f"expected a DenseTensor, got {type_of(value)}. {_CURES.get(kind, '')}".strip()
        )
