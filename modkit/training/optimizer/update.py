"""An Optax optimizer over the trainable parameters, whose set may change between steps."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from modkit.core.state.cells import Cell
from modkit.training.optimizer.stacking import Stacking
from modkit.training.sharding import is_spread, placed_like
from modkit.types import SelectedRows

Named = dict[str, jax.Array]


class State(NamedTuple):
    """Its field names are in checkpoints."""

    optimizer: Any
    master: Named
    """A float32 copy of each narrower parameter, in which small updates are not rounded away."""


class Loss(NamedTuple):
    """For optimizers that look at the loss, such as those with a line search."""

    value: jax.Array
    at: Callable[[Named], jax.Array]


def taking_extras(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    """The optimizer in a form that may be given the loss, whether it needs it or not."""
    takes = isinstance(optimizer, optax.GradientTransformationExtraArgs | optax.MultiSteps)

    def update(updates: Any, state: Any, params: Any = None, **extras: Any) -> Any:
        return optimizer.update(updates, state, params, **(extras if takes else {}))

    return optax.GradientTransformationExtraArgs(optimizer.init, update)


def _is_narrow(array: jax.Array) -> bool:
    return array.dtype.itemsize < 4


def _bits(array: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(array, np.dtype(f"uint{8 * array.dtype.itemsize}"))


def initial_state(optimizer: optax.GradientTransformationExtraArgs, params: Named) -> State:
    master = {name: p.astype(np.float32) for name, p in params.items() if _is_narrow(p)}
    return State(optimizer.init(params | master), master)


def updated(
    optimizer: optax.GradientTransformationExtraArgs,
    params: Named,
    grads: Named,
    state: State,
    loss: Loss,
) -> tuple[Named, State]:
    """The parameters and the state after one update."""
    # Where the user has written a weight since the last step, its master copy follows.
    wide: Any = params | {
        name: jnp.where(
            _bits(copy.astype(params[name].dtype)) == _bits(params[name]), copy, params[name]
        )
        for name, copy in state.master.items()
    }
    slopes = {name: grad.astype(wide[name].dtype) for name, grad in grads.items()}
    updates, moments = optimizer.update(
        slopes, state.optimizer, wide, value=loss.value, grad=slopes, value_fn=loss.at
    )
    wide = optax.apply_updates(wide, updates)
    moved = {name: wide[name].astype(param.dtype) for name, param in params.items()}
    fresh = State(moments, {name: wide[name] for name in state.master})
    return moved, jax.tree.map(lambda new, old: new.astype(old.dtype), fresh, state)


def map_owned(function: Callable[[str, Any], Any], tree: Any, shapes: Mapping[str, Any]) -> Any:
    """Replace each leaf that stands under one of these parameters' names and has its shape."""

    def visit(path: tuple[Any, ...], leaf: Any) -> Any:
        name = owner(path, shapes)
        return function(name, leaf) if name and leaf.shape == shapes[name].shape else leaf

    return jax.tree.map_with_path(visit, tree)


def label(path: tuple[Any, ...]) -> str:
    """The name of a leaf of the state, in checkpoints too."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def owner(path: tuple[Any, ...], names: Mapping[str, Any] | set[str]) -> str | None:
    """Which of these parameters a leaf of the state belongs to."""
    keys = (getattr(key, "key", None) for key in reversed(path))
    return next((key for key in keys if key in names), None)


class OptimizerState:
    """The optimizer's state for one set of named parameters."""

    arrays: list[jax.Array]
    """The state, stacked. Call ``start`` first."""

    def __init__(
        self, optimizer: optax.GradientTransformationExtraArgs, cells: dict[str, Cell]
    ) -> None:
        self.cells, self.optimizer = cells, optimizer
        self._forms = _forms(cells)
        self.outline = jax.eval_shape(lambda p: initial_state(optimizer, p), self._params())
        self.on_cpu = next(iter(next(iter(self._params().values())).devices())).platform == "cpu"
        # A stack has no one parameter whose sharding it could take.
        self.spread = any(map(is_spread, self._params().values()))
        self._stacking = Stacking(self.outline, enabled=not self.spread)

    def _params(self) -> Named:
        return {name: cell.peek() for name, cell in self.cells.items()}

    def start(self, inherited: Mapping[str, jax.Array]) -> None:
        """Set the state: a leaf whose label is in ``inherited`` from there, and the rest afresh."""
        home, kept = next(iter(self._params().values())), {}
        for index, (path, form) in enumerate(jax.tree.leaves_with_path(self.outline)):
            old = inherited.get(label(path))
            if old is not None and old.shape == form.shape:
                elsewhere = old.committed and old.devices() != home.devices()
                kept[index] = placed_like(old, home) if elsewhere else old
        # Compiled, so that each array is a buffer of its own, which can be donated.
        self.arrays = self._start(self._params(), kept)

    @cached_property
    def _start(self) -> Callable[..., list[jax.Array]]:
        this = weakref.proxy(self)

        def start(params: Named, kept: dict[int, jax.Array]) -> list[jax.Array]:
            fresh, structure = jax.tree.flatten(initial_state(this.optimizer, params))
            leaves = [kept[i].astype(a.dtype) if i in kept else a for i, a in enumerate(fresh)]
            stacks: list[jax.Array] = this._stacking.stack(
                this._sharded(jax.tree.unflatten(structure, leaves))
            )
            return stacks

        return jax.jit(start)

    def serves(self, cells: dict[str, Cell]) -> bool:
        return list(cells.items()) == list(self.cells.items()) and _forms(cells) == self._forms

    @property
    def state(self) -> State:
        """Until the next step, which reuses its memory."""
        state: State = self._stacking.unstack(self.arrays)
        return state

    @state.setter
    def state(self, state: State) -> None:
        self.arrays = self._stacking.stack(state)

    def _sharded(self, tree: Any) -> Any:
        """Pin what belongs to a parameter to that parameter's sharding, and replicate the rest."""
        spread = {name: c.peek() for name, c in self.cells.items() if is_spread(c.peek())}
        if not spread:
            return tree

        def pin(path: tuple[Any, ...], leaf: jax.Array) -> Any:
            name = owner(path, spread)
            sharding: Any = spread[name or next(iter(spread))].sharding
            if not name or leaf.shape != spread[name].shape:
                sharding = jax.NamedSharding(sharding.mesh, jax.P())
            return jax.lax.with_sharding_constraint(leaf, sharding)

        return jax.tree.map_with_path(pin, tree)

    def update(
        self,
        ok: jax.Array,
        loss: Loss,
        old: Sequence[jax.Array],
        params: Sequence[jax.Array],
        grads: Sequence[Any],
        arrays: Sequence[jax.Array],
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """The traced update of ``params`` and the state. Unless ``ok``, ``old`` and that state."""
        before, named, slopes = (
            dict(zip(self.cells, g, strict=True)) for g in (old, params, grads)
        )
        stack, unstack = self._stacking.stack, self._stacking.unstack

        def dense() -> tuple[Named, list[jax.Array]]:
            moved, state = self._sharded(
                updated(self.optimizer, named, slopes, unstack(arrays), loss)
            )
            return moved, stack(state)

        if any(isinstance(grad, SelectedRows) for grad in grads):
            moved, state = self._sharded(
                self._on_rows(ok, loss, before, named, slopes, unstack(arrays))
            )
            arrays = stack(state)
        else:
            moved, arrays = self._either(ok, dense, lambda: (before, list(arrays)))
        return [moved[name] for name in self.cells], list(arrays)

    def _either(self, ok: jax.Array, new: Callable[[], Any], old: Callable[[], Any]) -> Any:
        """A branch is cheapest on a CPU, but would make the host wait for an accelerator."""
        if self.on_cpu:
            return jax.lax.cond(ok, new, old)
        return jax.tree.map(lambda a, b: jax.lax.select(ok, a, b), new(), old())

    def _on_rows(
        self,
        ok: jax.Array,
        loss: Loss,
        before: Named,
        params: Named,
        grads: dict[str, Any],
        state: State,
    ) -> Any:
        """Update only the selected rows of each sparse table, and their state, in place."""
        sparse = {name: grad for name, grad in grads.items() if isinstance(grad, SelectedRows)}

        def take(name: str, table: jax.Array) -> jax.Array:
            return table.at[sparse[name].rows].get(mode="fill", fill_value=0)

        def put(path: tuple[Any, ...], whole: jax.Array, part: jax.Array) -> jax.Array:
            name = owner(path, sparse)
            if not name or whole.shape != sparse[name].shape:
                return part
            return whole.at[sparse[name].rows].set(part, mode="drop")

        old, start, part = map_owned(take, (before, params, state), sparse)
        slopes = grads | {name: grad.values for name, grad in sparse.items()}
        new = self._either(
            ok, lambda: updated(self.optimizer, start, slopes, part, loss), lambda: (old, part)
        )
        return jax.tree.map_with_path(put, (before, state), new)


def _forms(cells: dict[str, Cell]) -> list[object]:
    return [(cell.shape, cell.dtype, cell.peek().sharding) for cell in cells.values()]
