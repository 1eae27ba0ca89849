"""An exponential moving average of a model's weights, kept as a second model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit import kernels
from modkit.core.graph.copying import copy_graph
from modkit.core.graph.names import named_cells
from modkit.core.holder import module_of
from modkit.core.state.cells import Buffer, Cell, Parameter
from modkit.core.state.ownership import TOP
from modkit.training.optimizer.state import is_narrow, precise

PREFIXES = "ema/", "ema_master/"
"""How the labels of the averages, and of their float32 copies, start in a checkpoint."""


class Average:
    """Keeps a copy of the model, in which each cell has a twin. Use it under ``LOCK``.

    The twin of a parameter that has ever been trained is updated inside each step. Any other twin
    shares its array with the model's cell, so frozen weights take no memory.
    """

    def __init__(self, source: Any, decay: float) -> None:
        self._source, self._decay = source, decay
        self.model: Any = None
        self.started = False
        """Until the first step an average follows the model, unless the user has written it."""
        self._named: dict[str, Cell] = {}
        self._twins: dict[Cell, Cell] = {}
        self._moving: list[Cell] = []
        self._masters: dict[Cell, Cell] = {}
        """A float32 copy of each narrower twin, which would round the small changes away."""
        self._shared: list[tuple[Cell, Cell]] = []
        self.cells: list[Cell] = []
        """The cells that a step updates: twins, and then their float32 copies."""

    def follow(self, trained: Collection[Cell], only: bool = False) -> None:
        """Match the model's layers, dtypes and devices. Average ``trained``, or ``only`` those."""
        self.share()
        named = named_cells(module_of(self._source))
        if list(named.items()) != list(self._named.items()):
            known = self._twins
            twins = {c: known[c] if c in known else c.__copy__() for c in named.values()}
            for cell in twins.keys() - known.keys():
                twins[cell].written &= not isinstance(cell, Parameter)
            self.model = copy_graph(self._source, twins.__getitem__, TOP).eval()
            self._named, self._twins = named, twins
        moving = {*trained, *(() if only else self._moving)}
        self._moving = [cell for cell in self._twins if cell in moving]
        self._shared = [pair for pair in self._twins.items() if pair[0] not in moving]
        masters = {}
        for cell in self._moving:
            twin = _beside(cell, self._twins[cell], cell.dtype)
            if is_narrow(cell):
                master = self._masters.get(cell) or Buffer(twin.value.astype(np.float32))
                masters[cell] = _beside(cell, master, np.float32)
        self._masters = masters
        self.cells = [*map(self._twins.__getitem__, self._moving), *masters.values()]

    def share(self) -> None:
        """Give each twin that is not averaged the array that the model has now."""
        for cell, twin in self._shared:
            if twin.peek() is not cell.peek():
                twin.replace(cell.value)
        for cell in () if self.started else self._moving:
            twin = self._twins[cell]
            if not twin.written and twin.peek() is not cell.peek():
                twin.replace(cell.value)

    def before_step(self) -> None:
        if not self.started:
            self.share()

    def after_step(self, arrays: Sequence[jax.Array]) -> None:
        Cell.commit(self.cells, arrays)
        self.started = True
        self.share()

    def updated(
        self, moves: jax.Array, arrays: Sequence[jax.Array], weights: Mapping[Cell, jax.Array]
    ) -> list[jax.Array]:
        """The traced new values of ``cells``, which are the old ones unless the step ``moves``."""
        count = len(self._moving)
        twins = dict(zip(self._moving, arrays[:count], strict=True))
        masters = dict(zip(self._masters, arrays[count:], strict=True))
        for cell, twin in twins.items():
            old = precise(twin, masters[cell]) if cell in masters else twin
            new = weights[cell].astype(kernels.working_dtype(twin.dtype))
            mixed = self._decay * old + (1 - self._decay) * new
            # An infinite weight, such as a mask, stays infinite even if the decay is 0.
            mixed = jnp.where(moves & (new != old), mixed, old)
            twins[cell] = mixed.astype(twin.dtype)
            if cell in masters:
                masters[cell] = mixed
        return [*twins.values(), *masters.values()]

    def labelled(self) -> dict[str, tuple[Cell, Cell]]:
        """For each of ``cells``, by its label in a checkpoint: the model's cell, and itself."""
        names = {cell: name for name, cell in self._named.items()}
        groups = {cell: self._twins[cell] for cell in self._moving}, self._masters
        return {
            prefix + names[cell]: (cell, own)
            for prefix, group in zip(PREFIXES, groups, strict=True)
            for cell, own in group.items()
        }

    def restore(self, saved: Mapping[str, jax.Array], trained: Collection[Cell]) -> None:
        """Take the averages from a checkpoint's arrays."""
        named = named_cells(module_of(self._source)).items()
        found = [c for n, c in named if PREFIXES[0] + n in saved and isinstance(c, Parameter)]
        self.follow([*trained, *found], only=True)
        for where, (cell, own) in self.labelled().items():
            if where in saved:
                dtype = own.dtype
                own.replace(saved[where])
                _beside(cell, own, dtype)


def _beside(source: Cell, cell: Cell, dtype: Any) -> Cell:
    """Give ``cell`` this dtype, and the devices of ``source``."""
    array, home = cell.peek(), source.peek()
    if array.dtype != dtype or array.sharding != home.sharding:
        cell.replace(jax.device_put(array.astype(dtype), home.sharding))
    return cell
