"""Puts models and batches on a mesh of devices, which may belong to several processes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from modkit.core.graph import names, patterns
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module
from modkit.core.state import invalidation
from modkit.core.state.abstract import Unfilled
from modkit.core.state.cells import Cell
from modkit.core.state.ownership import LOCK
from modkit.errors import ArgumentError, ArgumentTypeError, ShapeError

Model = TypeVar("Model", bound=Module | ModuleHolder[Module])
_NO_MESH = nullcontext()
_WHOLE = PartitionSpec()


def automatic(mesh: Mesh) -> Mesh:
    """The same mesh with axes that the compiler handles, so that layers need not know of them."""
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise ArgumentTypeError(f"expected a mesh, as from jax.make_mesh, got {mesh!r}")
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def entered(mesh: Mesh | None) -> AbstractContextManager[Any]:
    """Make ``mesh`` the current one, in place of any that the user has set."""
    return _NO_MESH if mesh is None else jax.set_mesh(mesh)


def is_spread(array: jax.Array) -> bool:
    return isinstance(array.sharding, NamedSharding) and array.sharding.mesh.size > 1


def placed_like(array: jax.Array, home: jax.Array) -> jax.Array:
    """Replicate the array on the devices of ``home``."""
    sharding: Any = home.sharding
    where = NamedSharding(sharding.mesh, _WHOLE) if is_spread(home) else sharding
    placed: jax.Array = jax.device_put(array, where)
    return placed


def from_first_process(value: Any, mesh: Mesh) -> Any:
    """The first process's value, since each process builds its own model and random stream."""
    return multihost_utils.broadcast_one_to_all(value) if mesh.is_multi_process else value


def _move(targets: Mapping[Cell, NamedSharding], mesh: Mesh) -> None:
    filled = [cell for cell in targets if not cell.is_abstract]
    local = [cell for cell in filled if cell.peek().is_fully_addressable]
    agreed = from_first_process([cell.value for cell in local], mesh) if local else []
    values = {cell: cell.value for cell in filled} | dict(zip(local, agreed, strict=True))
    moved: dict[Cell, Any] = {
        cell: Unfilled(cell.shape, cell.dtype, sharding=target)
        if cell.is_abstract
        else jax.device_put(values[cell], target)
        for cell, target in targets.items()
    }
    with LOCK:
        for cell, array in moved.items():
            cell.replace(array)
        if moved:
            invalidation.structure_changed()


def replicate(cells: Iterable[Cell], mesh: Mesh) -> None:
    """Replicate on the mesh each cell that is not on it yet."""
    whole = NamedSharding(mesh, _WHOLE)
    absent = [cell for cell in cells if getattr(cell.peek().sharding, "mesh", None) != mesh]
    filled = (cell for cell in absent if not cell.is_abstract)
    if split := next((cell for cell in filled if not cell.peek().is_fully_replicated), None):
        raise ArgumentError(
            f"{split} is split over another mesh than the Trainer's. Give mk.shard the same one."
        )
    _move(dict.fromkeys(absent, whole), mesh)


def shard(
    model: Model,
    mesh: Mesh,
    rules: Mapping[str, PartitionSpec] | Iterable[tuple[str, PartitionSpec]],
) -> Model:
    """Split the model's arrays over ``mesh`` by name, and return the model.

    A rule is a pattern such as ``"blocks.*.weight"`` with a ``PartitionSpec``. An array follows
    the first rule that matches it, and is whole on every device if none does. A Trainer splits
    each parameter's optimizer state as the parameter is. A model from ``mk.abstract`` only notes
    the split, which ``mk.load`` then follows.
    """
    mesh, ordered = automatic(mesh), dict(rules)
    cells = names.named_cells(module_of(model), repeats=True)
    matched = patterns.match(ordered, cells, "array")
    targets: dict[Cell, NamedSharding] = {}
    for spec, chosen in [*zip(ordered.values(), matched.values(), strict=True), (_WHOLE, cells)]:
        for name in chosen:
            if cells[name] not in targets:
                targets[cells[name]] = _fitting(name, cells[name], mesh, spec)
    _move(targets, mesh)
    return model


def _fitting(name: str, cell: Cell, mesh: Mesh, spec: PartitionSpec) -> NamedSharding:
    if not isinstance(spec, PartitionSpec):
        raise ArgumentTypeError(f"a rule needs a PartitionSpec, such as jax.P('x'), got {spec!r}")
    try:
        sharding = NamedSharding(mesh, spec)
        sharding.check_compatible_aval(cell.shape)
        sharding.shard_shape(cell.shape)
    except ValueError as error:
        raise ShapeError(
            f"{name}, of shape {cell.shape}, cannot be split as {spec} over {dict(mesh.shape)}"
        ) from error
    return sharding


class BatchSplitter:
    """Splits the first axis of a batch's arrays over the first axis of a mesh."""

    def __init__(self, mesh: Mesh) -> None:
        rows = mesh.devices.reshape(len(mesh.devices), -1)
        if any(len({device.process_index for device in row}) > 1 for row in rows):
            raise ArgumentError(
                "each process passes its own examples, so no position on the mesh's first axis "
                f"may span two processes, as one does in {dict(mesh.shape)}"
            )
        self._split = NamedSharding(mesh, PartitionSpec(mesh.axis_names[0]))
        self._whole = NamedSharding(mesh, _WHOLE)
        self._ways, self._alone = mesh.local_mesh.devices.shape[0], not mesh.is_multi_process

    def __call__(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(self._place, arrays))

    def _place(self, array: Any) -> Any:
        if np.ndim(array) == 0:
            return array if isinstance(array, float) else jax.device_put(array, self._whole)
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return jax.device_put(array, self._split)
        even = len(array) % self._ways == 0
        if self._alone:  # a batch that does not divide is left to the compiler
            return jax.device_put(array, self._split if even else self._whole)
        if not even:
            raise ShapeError(
                f"each process's part of a batch must divide among its {self._ways} devices, got "
                f"{len(array)} examples in an array of shape {array.shape}"
            )
        return jax.make_array_from_process_local_data(self._split, np.asarray(array))
