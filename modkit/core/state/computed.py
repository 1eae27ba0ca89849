"""A read-through view of a weight that a layer computes from other parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from modkit.core.state.cells import Buffer, Cell, Parameter, as_array
from modkit.core.state.ownership import Level, current_owner


class Computed(Cell):
    """What ``layer.weight`` gives if it is parametrized or adapted. Each access makes a new one.

    Its ``value`` is ``compute()``, run on the first read, and setting it calls ``assign``. Its
    dtype and ``frozen`` are those of ``sources``, the cells that are really stored.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        sources: Sequence[Cell],
        compute: Callable[[], jax.Array],
        assign: Callable[[jax.Array], None],
    ) -> None:
        self._shape, self._sources, self._compute, self._assign = shape, sources, compute, assign
        self._owner, self.written = current_owner(), False

    @cached_property
    def _array(self) -> jax.Array:  # type: ignore[override]
        return self._compute()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._sources[0].dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return int(np.prod(self._shape))

    @property
    def is_abstract(self) -> bool:
        return self._sources[0].is_abstract

    @property
    def frozen(self) -> bool:
        return all(source.frozen for source in self._sources)

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        for source in self._sources:
            if isinstance(source, Parameter):
                source.frozen = frozen

    def write(self, value: ArrayLike) -> None:
        self._assign(self._fitted(value))
        vars(self).pop("_array", None)

    def _fitted(self, value: ArrayLike) -> jax.Array:
        array = as_array(value)  # type: ignore[arg-type]
        self._check_shape(array.shape)
        return array.astype(self.dtype)

    def _settings(self) -> dict[str, Any]:
        return {}

    def _like(self, array: Any, owner: Level) -> Any:
        return Buffer(0)._like(array, owner)
