"""Reading and writing all of a module's arrays by name."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.graph.names import named_cells
from modkit.core.objects import ModuleBase
from modkit.core.state.cells import Buffer, Cell
from modkit.core.state.ownership import LOCK
from modkit.devices.storage import is_on_host
from modkit.errors import (
    ArgumentTypeError,
    CheckpointError,
    ModkitError,
)
from modkit.types.elements import is_key_dtype

_PARTIAL_LOADS = (
    "\nTo load only a part, as for a new head, pass strict=False and leave out what differs "
    "(in mk.load, rename it to None)."
)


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
    fitted, unmatched = fit(cells, dict(state), strict, owner)
    write(fitted)
    return unmatched


def fit(
    cells: Mapping[str, Cell],
    state: dict[str, Any],
    strict: bool,
    owner: str,
    consume: bool = False,
) -> tuple[dict[Cell, jax.Array], UnmatchedKeys]:
    """Each cell's new array, on its devices, or else an error with every problem.

    With ``consume``, the arrays are ours: they are taken out of ``state``, and not copied.
    """
    given = {cell for name, cell in cells.items() if name in state}
    unmatched = UnmatchedKeys(
        [name for name, cell in cells.items() if cell not in given],
        [name for name in state if name not in cells],
    )
    fitted: dict[Cell, jax.Array] = {}
    first_names: dict[Cell, str] = {}
    problems = []
    for name in [name for name in cells if name in state]:
        cell = cells[name]
        try:
            array = _converted(state.pop(name) if consume else state[name], cell, not consume)
        except ModkitError as error:
            problems.append(f"{name}: {error}")
            continue
        first = first_names.setdefault(cell, name)
        if not _same(fitted.setdefault(cell, array), array):
            problems.append(f"{first} and {name} are tied in the model, but differ in the state")
    for label, names in zip(("missing", "unexpected"), unmatched, strict=True):
        if strict and names:
            problems.append(f"{label}: {', '.join(map(str, names))}")
    if problems:
        heading = f"the state does not fit {owner}, which is unchanged:"
        raise CheckpointError("\n  ".join([heading, *problems]) + _PARTIAL_LOADS)
    return fitted, unmatched


def write(fitted: Mapping[Cell, jax.Array]) -> None:
    with LOCK:
        for cell, array in fitted.items():
            cell.value = array


def is_key(array: Cell | jax.Array) -> bool:
    return is_key_dtype(array.dtype)


def _same(a: jax.Array, b: jax.Array) -> bool:
    return a is b or bool(jnp.array_equal(a, b, equal_nan=jnp.issubdtype(a.dtype, jnp.inexact)))


def _converted(value: Any, cell: Cell, copy: bool) -> jax.Array:
    array: Any = value
    if not isinstance(value, jax.Array):
        array = np.asarray(value)
        if array.dtype.kind in "OSUMm" or array.dtype.names:
            raise CheckpointError(f"expected an array of numbers, got a {type(value).__name__}")
    if is_key(cell) and array.dtype == np.uint32:
        array = _as_keys(array, cell)
    if array.shape != cell.shape:
        turned = ", its transpose" if array.shape[::-1] == cell.shape else ""
        raise CheckpointError(f"expected shape {cell.shape}, got {array.shape}{turned}")
    if array.dtype != cell.dtype:
        array = _cast_without_loss(array, cell)
    elif copy and isinstance(array, np.ndarray):
        array = array.copy()  # on a CPU, JAX goes on reading the memory that it is given
    if isinstance(array, jax.Array):
        return cell._fitted(array)
    if not cell._pinned():
        return cell._fitted(jax.device_put(array))
    if is_on_host(cell._array):  # by a callback, its type would not say so
        return cell._fitted(jax.device_put(array, cell._array.sharding))
    # Each device gets only its own part: the whole may not fit on one.
    placed: jax.Array = jax.make_array_from_callback(
        array.shape, cell._array.sharding, array.__getitem__
    )
    return placed


def _as_keys(data: Any, cell: Cell) -> jax.Array:
    kind = jax.random.key_impl(cell._array)
    try:
        keys: jax.Array = jax.random.wrap_key_data(jnp.array(data), impl=kind)
    except TypeError as error:
        raise CheckpointError(f"expected the data of {cell.dtype}: {error}") from None
    return keys


def _cast_without_loss(array: Any, cell: Cell) -> Any:
    """Floats may be rounded, but nothing may overflow, wrap round or lose a part."""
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
