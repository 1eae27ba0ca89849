"""Reading and writing all of a module's arrays by name."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.graph.names import named_cells
from modkit.core.objects import ModuleBase
from modkit.core.state import invalidation, shards
from modkit.core.state.cells import Buffer, Cell
from modkit.core.state.host_arrays import as_numpy
from modkit.core.state.ownership import LOCK
from modkit.core.state.shards import Rows
from modkit.devices.storage import is_on_host
from modkit.errors import ArgumentTypeError, CheckpointError, ModkitError
from modkit.types.elements import is_key_dtype

_PARTIAL_LOADS = (
    "To load only a part, as for a new head, pass strict=False and leave out what differs "
    "(in mk.load, rename it to None)."
)
_EXAMPLES = 5
BATCH_COUNTER = "num_batches_tracked"


class UnmatchedKeys(NamedTuple):
    """What a load with ``strict=False`` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def saved_cells(module: ModuleBase) -> dict[str, Cell]:
    cells = named_cells(module, repeats=True).items()
    return {name: c for name, c in cells if not isinstance(c, Buffer) or c.persistent}


def load(
    cells: Mapping[str, Cell], state: Mapping[str, Any], strict: bool, owner: str
) -> UnmatchedKeys:
    """Check all of ``state``, and only then write it to the cells."""
    if isinstance(state, str | os.PathLike):
        raise ArgumentTypeError(
            f"load_state_dict takes arrays by name, got a {type(state).__name__}. To read a file, "
            "use mk.load(model, path)."
        )
    state = dict(state)
    fitting = Fitting(cells, state)
    for name in [name for name in cells if name in state]:
        fitting.add(name, state[name], copy=True)
    fitted, unmatched = fitting.finish(strict, owner)
    write(fitted)
    return unmatched


class Fitting:
    """Gathers each cell's new array, on its devices, and every problem. It changes no cell."""

    def __init__(self, cells: Mapping[str, Cell], names: Collection[str]) -> None:
        self._cells, self._names = cells, names
        self._fitted: dict[Cell, jax.Array] = {}
        self._first_names: dict[Cell, str] = {}
        self._problems: dict[str, str] = {}

    def add(self, name: str, value: Any, copy: bool) -> None:
        """Convert one of the named values. Without ``copy``, its memory may be taken over."""
        cell = self._cells[name]
        try:
            array = _checked(value, cell)
            if cell not in self._fitted:
                self._fitted[cell], self._first_names[cell] = _placed(array, cell, copy), name
            elif not _same(self._fitted[cell], array, cell):
                pair = " and ".join(n for n in self._cells if n in (self._first_names[cell], name))
                self._problems[name] = f"{pair} are tied in the model, but differ in the state"
        except ModkitError as error:
            self._problems[name] = f"{name}: {error}"

    def finish(
        self, strict: bool, owner: str, cause: str = ""
    ) -> tuple[dict[Cell, jax.Array], UnmatchedKeys]:
        """The new arrays, or else one error with every problem.

        ``cause`` says why names would be unmatched, if the caller knows. Given a cause, the error
        has only examples of them.
        """
        cells, names = self._cells, self._names
        given = {cell for name, cell in cells.items() if name in names}
        for name, cell in cells.items():
            # Old versions of PyTorch had no such counter, and PyTorch still loads their files.
            statistics = name.removesuffix(BATCH_COUNTER) + "running_mean"
            if cell not in given and name.endswith(BATCH_COUNTER) and statistics in names:
                given.add(cell)
                if cell.is_abstract:
                    self.add(name, np.zeros(cell.shape, cell.dtype), copy=False)
        unmatched = UnmatchedKeys(
            [name for name, cell in cells.items() if cell not in given],
            [name for name in names if name not in cells],
        )
        problems = [self._problems[name] for name in cells if name in self._problems]
        renaming = _prefix_advice(*unmatched)
        cause = renaming or (cause if unmatched.missing_keys else "")
        # Even a lenient load is a mistake if a prefix keeps it from loading anything.
        if strict or (renaming and not given):
            for label, listed in zip(("missing", "unexpected"), unmatched, strict=True):
                shown = listed[:_EXAMPLES] if cause else listed
                more = f", and {len(listed) - len(shown)} more" if shown != listed else ""
                if listed:
                    problems.append(f"{label}: {', '.join(map(str, shown))}{more}")
        if problems:
            heading = f"the state does not fit {owner}, which is unchanged:"
            listing = "\n  ".join([heading, *problems])
            raise CheckpointError(f"{listing}\n{cause or _PARTIAL_LOADS}")
        return self._fitted, unmatched


def _prefix_advice(missing: list[str], unexpected: list[str]) -> str:
    """How to rename, if one prefix is all that keeps most of these names from matching."""
    unexpected = list(map(str, unexpected))
    for longer, shorter, side, renamed in (
        (unexpected, set(missing), "state's", 'name.removeprefix("{}")'),
        (missing, set(unexpected), "model's", '"{}" + name'),
    ):
        prefixes = Counter(
            name[: at + 1]
            for name in longer
            for at, letter in enumerate(name)
            if letter == "." and name[at + 1 :] in shorter
        )
        for prefix, count in prefixes.most_common(1):
            if 2 * count > min(len(missing), len(unexpected)):
                return (
                    f'The {side} names have "{prefix}" in front. In mk.load, pass '
                    f"rename=lambda name: {renamed.format(prefix)}"
                )
    return ""


def write(fitted: Mapping[Cell, jax.Array]) -> None:
    with LOCK:
        if any(cell.is_abstract for cell in fitted):
            invalidation.structure_changed()
        for cell, array in fitted.items():
            cell.write(array)


def is_key(array: Cell | jax.Array) -> bool:
    return is_key_dtype(array.dtype)


def placement(cell: Cell) -> jax.sharding.Sharding | None:
    """The devices that ``to`` or ``mk.shard`` gave the cell, or None if neither did."""
    return cell.peek().sharding if cell._pinned() else None


def is_split(cell: Cell) -> bool:
    """Whether the cell lies on several devices, so that it is best filled from ``Rows``."""
    sharding = placement(cell)
    several = sharding is not None and len(sharding.device_set) > 1
    return several and cell.ndim > 0 and not is_key(cell) and not is_on_host(cell.peek())


def _checked(value: Any, cell: Cell) -> Any:
    """The value as an array, or ``Rows``, of the cell's shape."""
    array: Any = value
    if not isinstance(value, jax.Array | Rows):
        array = as_numpy(value)
        if array.dtype.kind in "OSUMm" or array.dtype.names:
            raise CheckpointError(f"expected an array of numbers, got a {type(value).__name__}")
    if is_key(cell) and array.dtype == np.uint32:
        array = _as_keys(array, cell)
    if array.shape != cell.shape:
        turned = ", its transpose" if array.shape[::-1] == cell.shape else ""
        raise CheckpointError(f"expected shape {cell.shape}, got {array.shape}{turned}")
    return array


def _placed(array: Any, cell: Cell, copy: bool) -> jax.Array:
    """The array in the cell's dtype, on its devices."""
    if isinstance(array, jax.Array):
        return cell._fitted(_cast_without_loss(array, cell))
    if is_split(cell):
        return shards.split(_rows_for(cell, array), cell.peek().sharding)
    cast = _cast_without_loss(array, cell)
    if copy and cast is array:
        cast = array.copy()  # on a CPU, JAX goes on reading the memory that it is given
    return cell._fitted(jax.device_put(cast, placement(cell)))


def _rows_for(cell: Cell, array: Any) -> Rows:
    read = array.read if isinstance(array, Rows) else array.__getitem__
    return Rows(cell.shape, cell.dtype, lambda rows: _cast_without_loss(read(rows), cell))


def _same(placed: jax.Array, array: Any, cell: Cell) -> bool:
    """Whether a second value for a tied cell equals the first."""
    inexact = jnp.issubdtype(cell.dtype, jnp.inexact)
    if is_split(cell) and not isinstance(array, jax.Array):
        return shards.equal(_rows_for(cell, array), placed, inexact)
    return placed is array or bool(
        jnp.array_equal(placed, _placed(array, cell, copy=False), equal_nan=inexact)
    )


def _as_keys(data: Any, cell: Cell) -> jax.Array:
    kind = jax.random.key_impl(jnp.zeros((), cell.dtype) if cell.is_abstract else cell.peek())
    try:
        keys: jax.Array = jax.random.wrap_key_data(jnp.array(data), impl=kind)
    except TypeError as error:
        raise CheckpointError(f"expected the data of {cell.dtype}: {error}") from None
    return keys


def _cast_without_loss(array: Any, cell: Cell) -> Any:
    """Floats may be rounded, but nothing may overflow, wrap round or lose a part."""
    if array.dtype == cell.dtype:
        return array
    kinds = (jnp.inexact, jnp.complexfloating)
    lossy = any(jnp.issubdtype(array.dtype, k) > jnp.issubdtype(cell.dtype, k) for k in kinds)
    if lossy or is_key(cell) or is_key(array):
        raise CheckpointError(f"expected {cell.dtype}, got {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(cell.dtype)
    if isinstance(array, jax.core.Tracer) or np.can_cast(array.dtype, cell.dtype):
        return cast
    xp: Any = jnp if isinstance(array, jax.Array) else np
    if jnp.issubdtype(cell.dtype, jnp.inexact):
        lost = xp.isfinite(array) & ~xp.isfinite(cast)
    else:
        lost = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
    if lost.any():
        by_jax = (
            array.dtype.kind in "iu" and jax.dtypes.canonicalize_dtype(array.dtype) == cell.dtype
        )
        why = ", in which JAX keeps integers" if by_jax else ""
        raise CheckpointError(f"{array[lost][0]} does not fit {cell.dtype}{why}")
    return cast
