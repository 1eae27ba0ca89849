"""``mk.abstract``: building a model that has shapes and dtypes, but no arrays yet."""

from __future__ import annotations

import copy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from modkit.core.objects import ModuleBase
from modkit.core.state.random import SOURCE, Source, drawing_from

ABSTRACT: ContextVar[bool] = ContextVar("abstract", default=False)
"""Whether a ``with mk.abstract():`` block is open."""

_EXTENDING: ContextVar[bool] = ContextVar("extending", default=False)


class Unfilled(jax.ShapeDtypeStruct):
    """What an abstract parameter or buffer holds: the shape, dtype and sharding of its array."""

    if TYPE_CHECKING:  # JAX's constructor has no annotations

        def __init__(self, shape: Sequence[int], dtype: Any, *, sharding: Any = None) -> None: ...

    @property
    def committed(self) -> bool:
        """Whether it was given devices, as ``jax.Array.committed`` says of an array."""
        return self.sharding is not None


@contextmanager
def abstract() -> Iterator[None]:
    """Build layers that take no memory and draw no random numbers, for ``mk.load`` to fill.

    ``mk.summary``, ``mk.shard`` and ``to`` work on such a model. Any other use raises
    ``StateError`` until its parameters and buffers are loaded or assigned. A buffer keeps its
    array if it is a single number, or has ``persistent=False`` and so is in no checkpoint.
    """
    token = ABSTRACT.set(True)
    try:
        # A constructor's own draws come from a copy of the stream, which is then dropped.
        with drawing_from(Source(copy.copy(SOURCE.get().stream))):
            yield
    finally:
        ABSTRACT.reset(token)


def undrawn(shape: Sequence[int]) -> NDArray[np.float32]:
    """An initialiser's result under ``mk.abstract``: NaN of that shape, in four bytes."""
    one = np.full(1, np.nan, np.float32)
    return np.lib.stride_tricks.as_strided(one, tuple(shape), (0,) * len(shape))


def is_known(value: Any) -> bool:
    """Whether an array has real contents, and was not computed from an undrawn one."""
    if isinstance(value, np.ndarray) and value.size > 1 and not any(value.strides):
        value = value.flat[0]
    return not np.any(value != value)


@contextmanager
def extending() -> Iterator[None]:
    """Add to an abstract layer as its constructor would, whether or not a block is still open."""
    token = _EXTENDING.set(True)
    try:
        with abstract():
            yield
    finally:
        _EXTENDING.reset(token)


def is_constructing() -> bool:
    """Whether a layer is being built under ``mk.abstract``, and so may read its weights as NaN."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return ABSTRACT.get() and (_EXTENDING.get() or any(map(_is_constructor, frames)))


def _is_constructor(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name not in ("__init__", "__post_init__") or not code.co_argcount:
        return False
    return isinstance(frame.f_locals.get(code.co_varnames[0]), ModuleBase)
