"""Keeps weights that have become NaN or infinite from replacing a file's finite ones."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.checkpoints import contents, reading
from modkit.errors import CheckpointError


def is_finite(array: Any) -> bool:
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        return True
    if isinstance(array, jax.Array):
        return bool(jnp.isfinite(array).all())
    return all(np.isfinite(np.frombuffer(b, array.dtype)).all() for b in contents.blocks(array))


def among(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors that have a NaN or an infinity."""
    return {name: array for name, array in tensors.items() if not is_finite(array)}


def refuse(
    spoilt: Mapping[str, Any], old_names: Collection[str], old_spoilt: Collection[str], path: object
) -> None:
    """Raise if a tensor that is not finite would replace one that is.

    An infinity may be meant, as in a mask. So it passes if the old file has one there too, or has
    no tensor of that name.
    """
    worse = [
        name
        for name, array in spoilt.items()
        if name not in old_spoilt and (name in old_names or (array != array).any())
    ]
    if worse:
        more = f" and {len(worse) - 1} more are" if len(worse) > 1 else " is"
        raise CheckpointError(
            f"{worse[0]}{more} not finite, so {path} was kept as it is. To save such weights, give "
            "another path, or delete that file first."
        )


def protect_file(tensors: Mapping[str, Any], path: Path) -> None:
    """Raise if these tensors must not replace the file at ``path``."""
    if path.is_file() and (spoilt := among(tensors)):
        try:
            with reading.opened(path) as old:
                tensors_there = old.tensors(dict.fromkeys(spoilt))
                old_spoilt = [name for name, array in tensors_there if not is_finite(array)]
        except CheckpointError:
            return  # what cannot be loaded is not worth keeping
        refuse(spoilt, old.names, old_spoilt, path)
