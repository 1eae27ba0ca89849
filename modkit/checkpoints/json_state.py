"""Writes the state of a loader or a callback as JSON, and reads it back with its types.

A dict with one key that starts with ``$`` stands for a value that JSON lacks. Nothing is pickled.
"""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modkit.errors import ArgumentTypeError
from modkit.types.elements import is_key_dtype

_COLLECTIONS: dict[str, type] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}


def encode(value: Any) -> Any:
    """A copy of ``value`` that ``json.dumps`` takes, or else ``ArgumentTypeError``."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(encode, value))
    if kind in _COLLECTIONS.values():
        return {f"${kind.__name__}": list(map(encode, value))}
    if kind is deque:
        return {"$deque": [list(map(encode, value)), value.maxlen]}
    if kind is bytes:
        return {"$bytes": b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"$dict": [[encode(key), encode(part)] for key, part in value.items()]}
    if isinstance(value, jax.Array) and is_key_dtype(value.dtype):
        return {"$key": [encode(jax.random.key_data(value)), str(jax.random.key_impl(value))]}
    if isinstance(value, jax.Array):
        return {"$jax": encode(np.asarray(value))}
    if isinstance(value, np.generic):
        return {"$scalar": encode(np.asarray(value))}
    if kind is np.ndarray and not (value.dtype.hasobject or value.dtype.names):
        is_numpys = value.dtype.type.__module__ == "numpy"  # bfloat16 and float8 have only names
        dtype = value.dtype.str if is_numpys else value.dtype.name
        return {"$array": [dtype, list(value.shape), b64encode(value.tobytes()).decode()]}
    if (kind.__module__, kind.__name__) == ("torch", "Tensor"):
        return {"$torch": encode(value.numpy(force=True))}
    raise ArgumentTypeError(f"a checkpoint cannot hold a {kind.__name__}")


def decode(saved: Any) -> Any:
    """The value that ``encode`` was given."""
    if isinstance(saved, list):
        return list(map(decode, saved))
    if not isinstance(saved, dict):
        return saved
    ((tag, body),) = saved.items()
    match tag, decode(body):
        case "$dict", pairs:
            return dict(pairs)
        case "$deque", [items, most]:
            return deque(items, most)
        case "$bytes", text:
            return b64decode(text)
        case "$array", [dtype, shape, text]:
            return np.frombuffer(bytearray(b64decode(text)), dtype).reshape(shape)
        case "$scalar", array:
            return array[()]
        case "$jax", array:
            return jnp.asarray(array)
        case "$key", [data, impl]:
            return jax.random.wrap_key_data(data, impl=impl)
        case "$torch", array:
            return import_module("torch").from_numpy(array)
        case _, items:
            return _COLLECTIONS[tag](items)
