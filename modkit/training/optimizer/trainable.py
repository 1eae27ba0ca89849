"""Which of a call's cells are trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import optax
from jax.sharding import Mesh

from modkit.core.graph.names import named_cells
from modkit.core.holder import module_of
from modkit.core.jit.compiler import Binding
from modkit.core.state import invalidation
from modkit.core.state.cells import Cell
from modkit.devices.storage import is_on_host
from modkit.errors import ArgumentError
from modkit.training import argument_checks, sharding
from modkit.training.optimizer.update import OptimizerState, label, owner


@dataclass
class Roles:
    optimization: OptimizerState
    trained: list[Cell]
    others: list[Cell]


class _Kept(NamedTuple):
    """A leaf of the optimizer's state, with the parameter that it belongs to, if any."""

    leaf: jax.Array
    name: str | None
    cell: Cell | None


class TrainableSet:
    """Gives each cell its role and its devices, and keeps the optimizer's state."""

    def __init__(
        self, model: Any, optimizer: optax.GradientTransformationExtraArgs, mesh: Mesh | None
    ) -> None:
        self._model, self._optimizer, self._mesh = model, optimizer, mesh
        self._recent: list[OptimizerState] = []
        """The last is in use. With the others, freezing layers in turn compiles nothing new."""
        self._aside: dict[str, _Kept] = {}
        """The state of frozen parameters, by its label."""

    def optimization(self) -> OptimizerState:
        """That for the parameters that are trainable now."""
        module = module_of(self._model)
        named = named_cells(module)
        cells = {name: cell for name, cell in named.items() if not cell.frozen}
        if not cells:
            raise ArgumentError(
                f"{type(module).__name__} has nothing to train: it has no mk.Parameter, or all "
                "are frozen"
            )
        if pinned := next((name for name, c in named.items() if is_on_host(c.peek())), None):
            raise ArgumentError(
                f"{pinned} is in pinned host memory, where a model runs but is not trained. Move "
                f"it with model.to({jax.default_backend()!r})."
            )
        if self._mesh is not None:
            sharding.replicate(named.values(), self._mesh)
        if not (self._recent and self._recent[-1].serves(cells)):
            with sharding.entered(self._mesh):
                self._switch(cells, named)
        return self._recent[-1]

    def _switch(self, cells: dict[str, Cell], named: dict[str, Cell]) -> None:
        """Carry the state over to another set of parameters, setting aside what it leaves out."""
        kept = list(self._aside.items())
        if self._recent:
            earlier = self._recent[-1]
            for path, leaf in jax.tree.leaves_with_path(earlier.state):
                name = owner(path, earlier.cells)
                kept.append((label(path), _Kept(leaf, name, earlier.cells.get(name or ""))))
            invalidation.structure_changed()  # other bindings have the earlier one
        else:
            argument_checks.warn_of_hidden_layers(module_of(self._model))
        names, aside = {cell: name for name, cell in named.items()}, {}
        for where, entry in kept:
            if entry.cell is None:
                aside[where] = entry
            elif entry.cell in names:  # the state follows the parameter, whose name may be new
                before, _, after = f"{where}/".rpartition(f"/{entry.name}/")
                name = names[entry.cell]
                aside[f"{before}/{name}/{after}"[:-1]] = entry._replace(name=name)
        chosen = next((o for o in self._recent if o.serves(cells)), None)
        chosen = chosen or OptimizerState(self._optimizer, cells)
        chosen.start({where: entry.leaf for where, entry in aside.items()})
        taken = {label(path) for path, _ in jax.tree.leaves_with_path(chosen.outline)}
        self._aside = {where: entry for where, entry in aside.items() if where not in taken}
        others = [other for other in self._recent if other is not chosen]
        self._recent = [*others[-3:], chosen]
        for other in others:
            other.arrays = []

    @property
    def aside(self) -> dict[str, jax.Array]:
        return {where: entry.leaf for where, entry in self._aside.items()}

    @aside.setter
    def aside(self, leaves: Mapping[str, jax.Array]) -> None:
        named, self._aside = named_cells(module_of(self._model)), {}
        for where, leaf in leaves.items():
            name = next((name for name in named if f"/{name}/" in f"{where}/"), None)
            self._aside[where] = _Kept(leaf, name, named.get(name or ""))

    def __call__(self, binding: Binding[Roles]) -> Roles:
        optimization = self.optimization()
        trained = dict.fromkeys(optimization.cells.values())
        others = [cell for cell in binding.cells if cell not in trained]
        if self._mesh is not None:
            sharding.replicate(others, self._mesh)
        return Roles(optimization, list(trained), others)
