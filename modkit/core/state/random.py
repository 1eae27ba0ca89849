"""The stream of random keys that layers draw from."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from modkit.core.state.ownership import LOCK, TOP, Level, advice, current_owner, is_eager, reaches
from modkit.errors import ArgumentError, ArgumentTypeError, StateError
from modkit.types.elements import is_key_dtype

HostState = np.ndarray[Any, np.dtype[np.uint32]]


class Stream:
    """Two words of key and a counter. Draw ``n`` is that key with ``n`` folded in.

    A compiled call takes the state as an argument and the host moves the counter afterwards, so
    it draws just what the eager call would, and returns no key.
    """

    def __init__(self, state: HostState | jax.Array | None, owner: Level) -> None:
        self.state, self.owner = state, owner
        self.drawn = 0
        """How many keys were drawn while ``state`` is traced, and so cannot be advanced."""

    def advance(self, draws: int) -> None:
        if not isinstance(self.state, np.ndarray):
            self.drawn += draws
            return
        high, low, count = self.state.tolist()
        if count > 2**31:  # go on under a new key, long before the counter wraps
            self.state = _state_from(np.random.SeedSequence([high, low, count]))
        else:
            self.state = np.array([high, low, count + draws], np.uint32)


class Source(NamedTuple):
    stream: Stream
    salts: tuple[jax.Array, ...] = ()
    """The index in each enclosing vmap or scan, whose body is traced only once."""


def _state_from(entropy: np.random.SeedSequence) -> HostState:
    return np.array([*entropy.generate_state(2), 0], np.uint32)


_PROCESS_SOURCE = Source(Stream(_state_from(np.random.SeedSequence()), TOP))
SOURCE: ContextVar[Source] = ContextVar("source", default=_PROCESS_SOURCE)


@contextmanager
def drawing_from(source: Source) -> Iterator[None]:
    token = SOURCE.set(source)
    try:
        yield
    finally:
        SOURCE.reset(token)


def seed(n: int) -> None:
    """Restart the current stream. Until this is called, each process has a stream of its own."""
    if isinstance(n, jax.Array) and (n.ndim or not jnp.issubdtype(n.dtype, jnp.integer)):
        raise ArgumentTypeError(
            "a seed is an integer. To draw from a key, use `with mk.rng(key):`."
        )
    if not 0 <= operator.index(n) < 2**64:
        raise ArgumentError(f"a seed is an integer from 0 to 2**64 - 1, got {n}")
    if not is_eager():
        raise StateError("mk.seed would run only once under a transform. Use `with mk.rng(key):`.")
    SOURCE.get().stream.state = np.array([*divmod(int(n), 2**32), 0], np.uint32)


def stream_of(key: jax.Array) -> Stream:
    """A new stream that starts from a JAX key, owned by the current trace level."""
    typed = isinstance(key, jax.Array) and is_key_dtype(key.dtype)
    raw = getattr(key, "dtype", None) == np.uint32 and key.shape == (2,)
    if not (key.shape == () if typed else raw):
        got = f"{key.dtype} of shape {key.shape}" if hasattr(key, "dtype") else repr(key)
        raise ArgumentTypeError(f"expected one key, as from jax.random.key(0), got {got}")
    words = jax.random.key_data(key) if typed else key
    if words.shape != (2,):
        words = jax.random.bits(key, (2,), np.uint32)
    if isinstance(words, jax.core.Tracer):
        return Stream(jnp.pad(words, (0, 1)), current_owner())
    return Stream(np.pad(np.asarray(words), (0, 1)), current_owner())


@contextmanager
def rng(key: jax.Array) -> Iterator[None]:
    """Draw from ``key`` inside the block. Under a bare JAX transform, the key may be traced."""
    with drawing_from(Source(stream_of(key))):
        yield


@jax.jit
def _derive(state: jax.Array, drawn: jax.Array, *salts: jax.Array) -> jax.Array:
    key: jax.Array = jax.random.wrap_key_data(state[:2], impl="threefry2x32")
    for word in (state[2] + drawn, *salts):
        key = jax.random.fold_in(key, word)
    return key


def next_key() -> jax.Array:
    """A fresh key from the current stream."""
    stream, salts = SOURCE.get()
    if stream.state is None:
        raise StateError("a layer draws random numbers, but apply was given None for its key")
    if not reaches(stream.owner):
        raise StateError(f"a random draw would repeat under a bare JAX transform. {advice('draw')}")
    with LOCK:
        state, drawn = stream.state, stream.drawn
        stream.advance(1)
    key: jax.Array = _derive(state, np.uint32(drawn), *salts)
    return key


def _host_entropy() -> np.random.SeedSequence:
    stream = SOURCE.get().stream
    if not is_eager():
        raise StateError(
            "weights are initialised on the host, which would happen only once under a "
            "transform. Build the layer in __init__, and the model outside of any transform."
        )
    with LOCK:
        state = stream.state
        stream.advance(1)
    return np.random.SeedSequence(np.asarray(state).tolist())


def host_generator() -> np.random.Generator:
    """A fresh NumPy generator from the current stream, for initialisers: it compiles nothing."""
    return np.random.default_rng(_host_entropy())


def split_stream() -> Stream:
    """A stream that is independent of the current one from now on."""
    return Stream(_state_from(_host_entropy()), TOP)
