"""Converts inputs to NumPy arrays, and refuses those that are not dense arrays of numbers."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.errors import ArgumentTypeError, IndexRangeError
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


def as_numpy(value: Any) -> np.ndarray[Any, Any]:
    """``np.asarray`` that also takes PyTorch's bfloat16 and float8 tensors. It may share memory."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    name = str(value.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.asarray(value.numpy(force=True))
    # PyTorch gives NumPy only the dtypes that NumPy defines, so the bits go as integers.
    bits = value.detach().view(torch.int16 if value.element_size() == 2 else torch.int8)
    return np.asarray(bits.numpy(force=True)).view(jnp.dtype(name))


def host_copy(value: object) -> np.ndarray[Any, Any]:
    """A private NumPy copy in JAX's dtype: on a CPU, JAX goes on reading the memory it is given."""
    if type(value) is not np.ndarray or value.dtype.kind in "OSUT":
        _refuse_other_kinds(value)
        if getattr(value, "requires_grad", False):
            raise ArgumentTypeError(
                "this tensor requires a gradient, which JAX cannot give back to PyTorch. "
                "Pass tensor.detach()."
            )
    array = as_numpy(value)
    dtype = array.dtype
    if dtype.kind in "OSUMm" or dtype.names:
        got = type(value).__name__
        if dtype.kind in "SU":
            got += " of strings. Map them to integer ids first, as mk.Vocabulary does."
        elif array.ndim or dtype.kind != "O":
            got += f" of {dtype}. Convert it with .astype(np.float32)."
        raise ArgumentTypeError(f"expected an array of numbers, got {got}")
    narrow = array.astype(jax.dtypes.canonicalize_dtype(dtype.newbyteorder("=")), order="C")
    if dtype.kind in "iu" and narrow.dtype != dtype and not np.array_equal(narrow, array):
        first = array[narrow != array].flat[0]
        raise IndexRangeError(f"{first} does not fit {narrow.dtype}, in which JAX keeps integers")
    return narrow


def _refuse_other_kinds(value: object) -> None:
    """Raise if ``value`` is a tensor, but not a dense one."""
    kind = type_info(value).kind
    if kind is not None and issubclass(kind, Tensor) and kind not in (DenseTensor, DistTensor):
        raise ArgumentTypeError(
            f"expected a DenseTensor, got {type_of(value)}. {_CURES.get(kind, '')}".strip()
        )
