"""The types of values, and the kinds of tensors."""

from modkit.types.elements import ElementType, Type, get_size, get_type
from modkit.types.registry import Kind, Tag, TypeInfo, kind_named, kinds, register_kind, type_info
from modkit.types.selected_rows import SelectedRows
from modkit.types.tensor_array import TensorArray
from modkit.types.tensor_type import ContainerType, TensorType, type_of
from modkit.types.tensors import (
    DenseTensor,
    DistTensor,
    Sparse,
    SparseCooTensor,
    SparseCsrTensor,
    StringTensor,
    Tensor,
)
from modkit.types.type_ids import TypeId

__all__ = [
    "ContainerType",
    "DenseTensor",
    "DistTensor",
    "ElementType",
    "Kind",
    "SelectedRows",
    "Sparse",
    "SparseCooTensor",
    "SparseCsrTensor",
    "StringTensor",
    "Tag",
    "Tensor",
    "TensorArray",
    "TensorType",
    "Type",
    "TypeId",
    "TypeInfo",
    "get_size",
    "get_type",
    "kind_named",
    "kinds",
    "register_kind",
    "type_info",
    "type_of",
]
