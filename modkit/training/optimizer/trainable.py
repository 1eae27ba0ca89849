"""Which of a call's cells are trained, and the optimizer's state as that changes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from modkit.core.graph.names import named_cells
from modkit.core.holder import module_of
from modkit.core.jit.compiler import Binding
from modkit.core.state import invalidation
from modkit.core.state.cells import Cell, refuse_abstract
from modkit.core.state.ownership import is_eager
from modkit.devices.storage import is_on_host
from modkit.errors import ArgumentError
from modkit.training import argument_checks, sharding
from modkit.training.optimizer import averaging, cohorts, protocols
from modkit.training.optimizer.averaging import Average
from modkit.training.optimizer.cohorts import Counts
from modkit.training.optimizer.paths import Path, label, labelled, owner
from modkit.training.optimizer.protocols import Named, Optimizer
from modkit.training.optimizer.state import OptimizerState, widened

_NOT_SET_ASIDE = "gathered/", "touched/", "late/"


@dataclass
class Roles:
    """The cells of a compiled call, by what a step does with them."""

    optimization: OptimizerState
    average: Average | None
    trained: list[Cell]
    averages: list[Cell]
    """The cells of the moving average that a step updates."""
    others: list[Cell]
    variant: dict[str, None]
    """An argument with no arrays. Its key gives other cohorts or averages their own program."""


class _Kept(NamedTuple):
    """A leaf of the optimizer's state, with the parameter that it belongs to, if any."""

    leaf: jax.Array
    name: str | None
    cell: Cell | None


class TrainableSet:
    """Gives each cell its role and its devices, and keeps the optimizer's state."""

    def __init__(
        self,
        model: Any,
        optimizer: Optimizer,
        mesh: Mesh | None,
        accumulate: int,
        ema: float | None,
    ) -> None:
        self._model, self._optimizer, self._mesh = model, optimizer, mesh
        self._accumulate = accumulate
        self._average = None if ema is None else Average(model, ema)
        self._recent: list[OptimizerState] = []
        """The last is in use. With the others, freezing layers in turn compiles nothing new."""
        self._aside: dict[str, _Kept] = {}
        """The state of frozen parameters, by its label."""
        self._counts: dict[Cell, Counts] = {}
        """How many updates each parameter had had when the trainable set last changed."""

    def optimization(self) -> OptimizerState:
        """The optimizer's state for the parameters that are trainable now."""
        module = module_of(self._model)
        named = named_cells(module)
        refuse_abstract(named.values(), named)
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

    def average(self) -> Average | None:
        """The moving average, if there is one, brought up to date with the model."""
        if self._average is not None and is_eager():  # a loss may ask for it while it is traced
            self._average.follow(self.optimization().cells.values())
        return self._average

    def __call__(self, binding: Binding[Roles]) -> Roles:
        refuse_abstract(binding.cells, binding.dependencies.paths)
        optimization, average = self.optimization(), self.average()
        trained, averages = list(optimization.cells.values()), average.cells if average else []
        updated = {*trained, *averages}
        others = [cell for cell in binding.cells if cell not in updated]
        if self._mesh is not None:
            sharding.replicate(others, self._mesh)
        history = optimization.cohorts[1:], list(average.labelled()) if average else []
        variant = {hashlib.sha256(repr(history).encode()).hexdigest(): None} if any(history) else {}
        return Roles(optimization, average, trained, averages, others, variant)

    def _switch(self, cells: dict[str, Cell], named: dict[str, Cell]) -> None:
        """Carry the state over to another set of parameters, setting aside what it leaves out."""
        kept = list(self._aside.items())
        if self._recent:
            earlier = self._recent[-1]
            earlier.follow_writes()
            same = list(earlier.cells.values()) == list(cells.values())
            for path, leaf in jax.tree.leaves_with_path(earlier.state) if same else _apart(earlier):
                name = owner(path, earlier.cells)
                kept.append((label(path), _Kept(leaf, name, earlier.cells.get(name or ""))))
            self._counts = self._present_counts()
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
        self._counts = {cell: own for cell, own in self._counts.items() if cell in names}
        chosen, counters = self._for_counts(cells)
        chosen.start({where: entry.leaf for where, entry in aside.items()} | counters)
        taken = labelled(chosen.outline)
        self._aside = {
            where: entry
            for where, entry in aside.items()
            if where not in taken and not where.startswith(_NOT_SET_ASIDE)
        }
        self._use(chosen)

    def _present_counts(self) -> dict[Cell, Counts]:
        present = self._recent[-1]
        return self._counts | {present.cells[n]: own for n, own in present.counts().items()}

    def _for_counts(self, cells: dict[str, Cell]) -> tuple[OptimizerState, dict[str, Any]]:
        """A state for these parameters' cohorts, and the leaves that hold their counts."""
        counts = {name: self._counts.get(cell, {}) for name, cell in cells.items()}
        groups = cohorts.grouped(counts)
        chosen = next((o for o in self._recent if o.serves(cells) and o.cohorts == groups), None)
        chosen = chosen or OptimizerState(self._optimizer, cells, groups, self._accumulate)
        return chosen, chosen.counter_leaves(counts) if self._counts else {}

    def _use(self, chosen: OptimizerState) -> None:
        others = [other for other in self._recent if other is not chosen]
        if others and self._recent[-1] is not chosen:
            invalidation.structure_changed()  # existing bindings have the earlier one
        self._recent = [*others[-3:], chosen]
        for other in others:
            other.arrays = []

    def snapshot(self) -> tuple[Named, Named, dict[str, Any]]:
        """The state by label, that of the layers which are frozen now, and notes as JSON."""
        optimization, average = self.optimization(), self.average()
        optimization.follow_writes()
        leaves = labelled(optimization.state._replace(late=[]))
        aside = {where: entry.leaf for where, entry in self._aside.items()}
        for where, (cell, own) in average.labelled().items() if average else ():
            (aside if cell.frozen else leaves)[where] = own.peek()
        known = self._present_counts()
        named = named_cells(module_of(self._model)).items()
        notes = {
            "counts": {name: known[cell] for name, cell in named if known.get(cell)},
            "evaluation_weights": True,
            "ema_started": bool(average and average.started),
        }
        return leaves, aside, notes

    def restore(self, leaves: Named, aside: Named, notes: Mapping[str, Any]) -> None:
        """The inverse of ``snapshot``, once the model has its weights. Earlier files lack notes."""
        named, cells = named_cells(module_of(self._model)), self.optimization().cells
        self._aside = {}
        for where, leaf in aside.items():
            if not where.startswith(averaging.PREFIXES):
                name = next((name for name in named if f"/{name}/" in f"{where}/"), None)
                self._aside[where] = _Kept(leaf, name, named.get(name or ""))
        counts = notes.get("counts")
        if counts is None:  # every parameter that has state shares the optimizer's own counts
            labels = cohorts.counters(self._recent[-1].outline.optimizer)
            shared = {each: int(leaves[f"optimizer/{each}"]) for each in labels}
            counts = dict.fromkeys([*cells, *(kept.name for kept in self._aside.values())], shared)
        self._counts = {cell: counts[name] for name, cell in named.items() if name in counts}
        chosen, counters = self._for_counts(cells)
        if not notes.get("evaluation_weights"):
            leaves = leaves | _to_evaluation_weights(chosen, counters | leaves)
        chosen.load(counters | leaves)
        self._use(chosen)
        if self._average is not None:
            self._average.started = notes.get("ema_started", False)
            self._average.restore(leaves | aside, cells.values())
            self._average.share()
            invalidation.structure_changed()  # other cells may be averaged now


def _apart(optimization: OptimizerState) -> list[tuple[Path, jax.Array]]:
    """The leaves of the state that can serve another set of parameters, with their paths.

    Moments under ``optax.flatten`` cannot, so they start again, and so does the count beside them.
    """
    cells, leaves = optimization.cells, jax.tree.leaves_with_path(optimization.state)
    flat = (sum(cell.size for cell in cells.values()),)
    joint = {path[:-1] for path, leaf in leaves if leaf.shape == flat and not owner(path, cells)}
    return [(path, leaf) for path, leaf in leaves if path[:-1] not in joint]


def _to_evaluation_weights(optimization: OptimizerState, leaves: Named) -> Named:
    """Convert the weights from an earlier file of a schedule-free run. Return the new masters."""
    if not protocols.is_schedule_free(optimization.outline):
        return {}
    optimization.load(leaves)
    cells, state = optimization.cells, optimization.state
    params = widened({name: cell.value for name, cell in cells.items()}, state)
    weights = protocols.evaluation_weights(params, state.optimizer)
    for name, cell in cells.items():
        cell.value = weights[name]
    return {f"master/{name}": weights[name] for name in state.master}
