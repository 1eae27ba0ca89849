"""An Optax optimizer's state for one set of trainable parameters."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from modkit import kernels
from modkit.core.jit.program import Program
from modkit.core.state.cells import Cell
from modkit.training.optimizer import protocols
from modkit.training.optimizer.cohorts import Cohorts, Counts, counters
from modkit.training.optimizer.paths import Path, labelled, owner
from modkit.training.optimizer.protocols import Named, Optimizer
from modkit.training.optimizer.stacking import Stacking
from modkit.training.sharding import is_spread, placed_like

_FEWEST_BOUNDED = 2**15
"""With fewer weights than this, checking each costs less than working out bounds."""
_MOST_IN_A_LAUNCH = 12
"""A GPU kernel takes 96 arrays, and one parameter's update under Adam has seven."""


class State(NamedTuple):
    """All that an update carries to the next. Its field names are in checkpoints."""

    optimizer: Any
    master: Named
    """A float32 copy of each narrower parameter, in which small updates are not rounded away."""
    gathered: Named
    """Under ``accumulate``, the weighted sum of each parameter's gradients."""
    touched: Named
    """Under ``accumulate``, which rows of each matrix have had a gradient."""
    late: list[Named]
    """The counters of each cohort but the first."""


def is_narrow(array: Any) -> bool:
    """Whether it has fewer bits than float32."""
    return bool(array.dtype.itemsize < 4)


def precise(narrow: jax.Array, master: jax.Array) -> jax.Array:
    """The master copy, but for the elements of ``narrow`` that the user has written since."""

    def bits(array: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(array, np.dtype(f"uint{8 * array.dtype.itemsize}"))

    return jnp.where(bits(master.astype(narrow.dtype)) == bits(narrow), master, narrow.astype("f4"))


def widened(params: Named, state: State) -> Named:
    """The parameters, with each narrow one replaced by its master copy."""
    return params | {name: precise(params[name], copy) for name, copy in state.master.items()}


class OptimizerState:
    """Keeps the ``State`` of these named parameters, as a list of arrays that a step can donate."""

    arrays: list[jax.Array]
    """The state, stacked. Call ``start`` first."""

    def __init__(
        self, optimizer: Optimizer, cells: dict[str, Cell], cohorts: Cohorts, accumulate: int
    ) -> None:
        self.cells, self.optimizer = cells, optimizer
        self.cohorts, self.accumulate = cohorts, accumulate
        self._forms = _forms(cells)
        self.outline: State = jax.eval_shape(lambda params: self._initial(params), self._params())
        self.on_cpu = next(iter(next(iter(self._params().values())).devices())).platform == "cpu"
        self.spread = any(map(is_spread, self._params().values()))
        is_large = sum(cell.size for cell in cells.values()) >= _FEWEST_BOUNDED
        self.keeps_bounds = self.on_cpu and is_large and accumulate == 1
        """Whether steps try to spare the check of each element, which takes a branch."""
        # A stack has no one parameter whose sharding it could take.
        self._stacking = Stacking(self.outline, enabled=self.on_cpu and not self.spread)
        self.holds_weights = protocols.is_schedule_free(self.outline.optimizer)
        """Whether the state has weights of its own, which would undo a write to the model's."""
        self._known: Named = {}
        """If it does, the parameters' arrays that it goes with."""

    def _params(self) -> Named:
        return {name: cell.peek() for name, cell in self.cells.items()}

    def _initial(self, params: Named) -> State:
        master = {name: p.astype(np.float32) for name, p in params.items() if is_narrow(p)}
        own = protocols.first_state(self.optimizer, params | master)
        gathers = params.items() if self.accumulate > 1 else ()
        sums = {name: jnp.zeros_like(p, kernels.working_dtype(p.dtype)) for name, p in gathers}
        touched = {name: jnp.zeros(len(p), bool) for name, p in gathers if p.ndim == 2}
        return State(own, master, sums, touched, [counters(own) for _ in self.cohorts[1:]])

    def start(self, inherited: Mapping[str, Any]) -> None:
        """Set the state: a leaf whose label is in ``inherited`` from there, and the rest afresh."""
        home, kept = next(iter(self._params().values())), {}
        for index, (where, form) in enumerate(labelled(self.outline).items()):
            old = inherited.get(where)
            if old is not None and old.shape == form.shape:
                elsewhere = getattr(old, "committed", False) and old.devices() != home.devices()
                kept[index] = placed_like(old, home) if elsewhere else old
        # Compiled, so that each array is a buffer of its own, which can be donated.
        self.arrays = self._start(self._params(), kept)
        self._note_weights()

    def _note_weights(self) -> None:
        self._known = self._params() if self.holds_weights else {}

    def follow_writes(self) -> None:
        """Move the state's own weights as far as the user has moved the model's, as by a load."""
        moves = {
            name: kernels.widened(new) - kernels.widened(old)
            for name, old in self._known.items()
            if (new := self.cells[name].peek()) is not old
            and not old.is_deleted()  # by another Trainer's step
            and (new.shape, new.sharding) == (old.shape, old.sharding)
        }
        if moves:
            self.load(labelled(protocols.with_fast_weights_moved(self.state, moves)))

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """The block of a step, whose changes to the weights are not the user's."""
        self.follow_writes()
        self._known = {}
        try:
            yield
        finally:
            self._note_weights()

    @cached_property
    def _start(self) -> Callable[..., list[jax.Array]]:
        this = weakref.proxy(self)

        def start(params: Named, kept: dict[int, jax.Array]) -> list[jax.Array]:
            fresh, structure = jax.tree.flatten(this._initial(params))
            leaves = [kept[i].astype(a.dtype) if i in kept else a for i, a in enumerate(fresh)]
            stacks: list[jax.Array] = this.stack(jax.tree.unflatten(structure, leaves))
            return stacks

        return Program(start)

    def serves(self, cells: dict[str, Cell]) -> bool:
        """Whether it was made for these parameters, with their present dtypes and devices."""
        return list(cells.items()) == list(self.cells.items()) and _forms(cells) == self._forms

    @property
    def state(self) -> State:
        """The state, which is valid until the next step reuses its memory."""
        return self.unstack(self.arrays)

    def load(self, leaves: Mapping[str, Any]) -> None:
        """Set every leaf of the state, by its label."""
        ordered = [jnp.asarray(leaves[where]) for where in labelled(self.outline)]
        self.arrays = self._stacking.stack(
            jax.tree.unflatten(jax.tree.structure(self.outline), ordered)
        )
        self._note_weights()

    def read(self, where: str) -> np.ndarray[Any, Any]:
        """One small leaf, on the host. It compiles nothing."""
        index, row = self._stacking.places[where]
        return np.array(np.asarray(self.arrays[index])[row])

    def write(self, where: str, value: Any) -> None:
        """Set one small leaf. It compiles nothing."""
        index, row = self._stacking.places[where]
        old, new = self.arrays[index], np.array(self.arrays[index])
        new[row] = value
        placed = jax.device_put(new, old.sharding if old.committed else None, may_alias=False)
        self.arrays = [placed if array is old else array for array in self.arrays]

    def counts(self) -> dict[str, Counts]:
        """How many updates each parameter's moments have had."""
        labels = counters(self.outline.optimizer)
        found: dict[str, Counts] = {}
        for index, names in enumerate(self.cohorts):
            own = {each: int(self.read(_counter_label(index, each))) for each in labels}
            found |= dict.fromkeys(names, own)
        return found

    def counter_leaves(self, counts: Mapping[str, Counts]) -> dict[str, Any]:
        """The inverse of ``counts``: the leaves that hold them, by label."""
        return {
            _counter_label(index, each): np.asarray(counts[names[0]].get(each, 0), form.dtype)
            for index, names in enumerate(self.cohorts)
            for each, form in counters(self.outline.optimizer).items()
        }

    # The rest is for use while a step is traced.

    @property
    def joins_checks(self) -> bool:
        """Whether to concatenate arrays for the finite check, which saves a GPU launches."""
        return not (self.on_cpu or self.spread)

    def stack(self, state: State) -> list[jax.Array]:
        return self._stacking.stack(self.sharded(state))

    def unstack(self, arrays: Sequence[jax.Array]) -> State:
        state: State = self._stacking.unstack(arrays)
        return state

    def sharded(self, tree: Any) -> Any:
        """Pin what belongs to a parameter to that parameter's sharding, and replicate the rest."""
        spread = {name: c.peek() for name, c in self.cells.items() if is_spread(c.peek())}
        if not spread:
            return tree

        def pin(path: Path, leaf: jax.Array) -> Any:
            name = owner(path, spread)
            sharding: Any = spread[name or next(iter(spread))].sharding
            if not name or leaf.shape != spread[name].shape:
                sharding = jax.NamedSharding(sharding.mesh, jax.P())
            return jax.lax.with_sharding_constraint(leaf, sharding)

        return jax.tree.map_with_path(pin, tree)

    def either(self, condition: jax.Array, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """A branch is cheapest on a CPU, but would make the host wait for an accelerator."""
        if self.on_cpu:
            return jax.lax.cond(condition, yes, no)
        return self.select(condition, yes(), no())

    def select(self, condition: jax.Array, yes: Any, no: Any) -> Any:
        """Every array of the pytree ``yes``, or else of ``no``."""
        if not self.joins_checks:
            return jax.tree.map(partial(jax.lax.select, condition), yes, no)
        # On a GPU, XLA gives loops of one size one launch if they read a common vector. It copies
        # a moment that is not written in the same launch as its parameter, so each run of
        # parameters gets a vector of its own. Moments come in the order of their parameters.
        sizes, seen = Counter(cell.size for cell in self.cells.values()), Counter[int]()
        runs = -(-max(sizes.values()) // _MOST_IN_A_LAUNCH)
        vectors = jax.lax.optimization_barrier([jnp.broadcast_to(condition, 2)] * runs)
        flags = [vector[0] for vector in vectors]

        def pick(a: jax.Array, b: jax.Array) -> jax.Array:
            place = seen[a.size] % sizes[a.size] if a.size in sizes else 0
            seen[a.size] += 1
            return jax.lax.select(flags[place // _MOST_IN_A_LAUNCH], a, b)

        return jax.tree.map(pick, yes, no)

    def gradient_point(
        self, params: Sequence[jax.Array], arrays: Sequence[jax.Array]
    ) -> list[jax.Array]:
        """The weights at which gradients are taken: ``params``, for most optimizers."""
        if not self.holds_weights:
            return list(params)
        state, named = self.unstack(arrays), dict(zip(self.cells, params, strict=True))
        point = protocols.training_weights(widened(named, state), state.optimizer)
        return [point[name].astype(param.dtype) for name, param in named.items()]


def _counter_label(cohort: int, counter: str) -> str:
    return f"late/{cohort - 1}/{counter}" if cohort else f"optimizer/{counter}"


def _forms(cells: dict[str, Cell]) -> list[object]:
    return [(cell.shape, cell.dtype, cell.peek().sharding) for cell in cells.values()]
