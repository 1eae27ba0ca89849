"""Keeps JAX's copies of NumPy constants equal to their originals.

JAX narrows a float64 or int64 array once, and answers with that copy for as long as any trace holds
it. So after an edit in place, even a new trace would get the old contents.
"""

import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

_Array: TypeAlias = np.ndarray[Any, Any]

_copies: dict[int, tuple[weakref.ref[_Array], weakref.ref[_Array]]] = {}
"""Each original and its copy, by the copy's id."""


def track(nodes: Iterable[object]) -> bool:
    """Keep the copies of the NumPy arrays among these fresh. Return whether any was stale."""
    stale = False
    for node in nodes:
        if type(node) is np.ndarray and (copy := _narrowed(node)) is not None:
            _copies[id(copy)] = weakref.ref(node), weakref.ref(copy)
            stale |= _update(node, copy)
    return stale


def refresh() -> None:
    """Bring every tracked copy up to date."""
    for key, references in list(_copies.items()):
        original, copy = (reference() for reference in references)
        if original is None or copy is None:
            _copies.pop(key, None)
        else:
            _update(original, copy)


def _update(original: _Array, copy: _Array) -> bool:
    """Write the original's contents into the copy, and return whether they differed."""
    now = original.astype(copy.dtype)
    differs = now.shape == copy.shape and now.tobytes() != copy.tobytes()
    if differs:
        np.asarray(copy)[...] = now
    return differs


def _narrowed(array: _Array) -> _Array | None:
    """The copy that a trace gets in place of the array, or None if it gets the array's memory."""
    if array.dtype.kind not in "iufc" or not array.dtype.isnative:
        return None
    if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return None
    try:
        closed = jax.make_jaxpr(lambda: array)()
    except TypeError:  # a dtype that JAX lacks, such as longdouble
        return None
    (copy,) = closed.consts or [getattr(closed.jaxpr.outvars[0], "val", None)]
    return copy if isinstance(copy, np.ndarray) and copy.flags.writeable else None
