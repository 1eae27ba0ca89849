"""The kinds of tensor that JAX and NumPy already have."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Protocol

import jax
import numpy as np
from typing_extensions import TypeIs

from modkit.types.registry import Kind, Tag, register_kind

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO, BCSR


class Tensor(Kind, base=True):
    """The base of the tensor kinds. A tensor has a ``shape`` and a ``dtype``."""


@register_kind
class DenseTensor(Tag[jax.Array | np.ndarray[Any, Any]], Tensor):
    """A JAX array on one device, or a NumPy array of numbers."""

    @classmethod
    def matches(cls, value: object, /) -> bool:
        numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUTMm"
        return numpy or isinstance(value, jax.Array)


@register_kind
class SparseCooTensor(Tag["BCOO"], Tensor):
    """JAX's ``BCOO``: values with their coordinates."""

    @classmethod
    def matches(cls, value: object, /) -> bool:
        return _is_of_class(value, "BCOO")

    if TYPE_CHECKING:  # every BCOO is of this kind, so a false answer narrows too

        @classmethod
        def classof(cls, value: object, /) -> TypeIs[BCOO]: ...  # type: ignore[override]


@register_kind
class SparseCsrTensor(Tag["BCSR"], Tensor):
    """JAX's ``BCSR``: compressed rows."""

    @classmethod
    def matches(cls, value: object, /) -> bool:
        return _is_of_class(value, "BCSR")

    if TYPE_CHECKING:

        @classmethod
        def classof(cls, value: object, /) -> TypeIs[BCSR]: ...  # type: ignore[override]


class Sparse(Protocol):
    """A ``BCOO`` or a ``BCSR``, for annotations."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the dense array."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the stored values."""

    def todense(self) -> jax.Array:
        """The dense array."""

    def tree_flatten(self) -> Any:
        """It is a pytree, unlike SciPy's sparse arrays."""


@register_kind
class StringTensor(Tag[np.ndarray[Any, Any]], Tensor):
    """A NumPy array of strings, which never leaves the host."""

    @classmethod
    def matches(cls, value: object, /) -> bool:
        if not isinstance(value, np.ndarray):
            return False
        if value.dtype == object:  # as pandas gives them
            return value.size > 0 and all(isinstance(item, str) for item in value.flat)
        return value.dtype.kind in "SUT"


@register_kind
class DistTensor(Tag[jax.Array], Tensor):
    """A JAX array that lies on several devices. While it is traced, it counts as dense."""

    @classmethod
    def matches(cls, value: object, /) -> bool:
        concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
        return concrete and value.sharding.num_devices > 1  # type: ignore[attr-defined]


def is_sparse(value: object) -> TypeIs[Sparse]:
    """Whether ``value`` is a ``BCOO`` or a ``BCSR``."""
    return SparseCooTensor.matches(value) or SparseCsrTensor.matches(value)


def _is_of_class(value: object, name: str) -> bool:
    # The import takes a third of a second, and whoever has a sparse array has made it already.
    return isinstance(value, getattr(sys.modules.get("jax.experimental.sparse"), name, ()))
