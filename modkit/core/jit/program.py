"""``Program``: ``jax.jit`` with executables that modkit holds, bounds and keeps on disk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import starmap
from typing import Any, NoReturn

import jax
import numpy as np

from modkit.core.graph.recording import without_collections
from modkit.core.jit.executables import signature
from modkit.core.jit.runners import Runner, Trace
from modkit.core.state import numpy_constants
from modkit.core.state.invalidation import jax_settings

_MOST_SIGNATURES = 512
_config: Any = jax.config

_Found = tuple[Runner, Callable[..., Any]]


class Program:
    """A function that is compiled for each signature of its arguments. Call it outside of ``jit``.

    Args:
        function: takes and returns pytrees of arrays.
        donate_argnums: the arguments whose memory the results may take.
        tracer: stands in for the constructor of ``Trace``.
        runner: stands in for the constructor of ``Runner``.
        batched: the last argument is a sequence of arrays, and the types of the others rarely
            change, so a call does not look at those unless its executable refuses them.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        donate_argnums: Sequence[int] = (),
        tracer: Callable[[Callable[..., Any], Sequence[Any]], Trace] = Trace,
        runner: Callable[[Trace, Sequence[Any], Sequence[int]], Runner] = Runner,
        batched: bool = False,
    ) -> None:
        self._function, self._donated, self._batched = function, donate_argnums, batched
        self._tracer, self._runner = tracer, runner
        self._by_signature: dict[Hashable, Runner] = {}
        self._by_batch: dict[Hashable, Runner] = {}
        self._last: tuple[list[Any], Runner | None] = [], None
        self._latest: tuple[Hashable, Trace] | None = None
        self.before_donating: Callable[[], None] = lambda: None
        """Called between tracing and compiling for a call that donates. It may raise."""

    def __call__(self, *args: Any, donate: bool = True) -> Any:
        results: list[Any] = []
        self.into(results, args, donate)
        return results[0]

    def into(self, results: list[Any], args: Sequence[Any], donate: bool = True) -> None:
        """Append the result to an empty list, even if Ctrl-C comes once the program has run.

        By then the donated arguments are gone, so the result must not be lost.
        """
        key = [jax_settings(), donate]
        for array in args[-1] if self._batched else ():
            if type(array) is np.ndarray:
                key += array.shape, array.dtype
            elif type(array) is not float:
                key += array.aval, array.sharding
            else:
                key.append(float)
        # Comparing is quicker than hashing, since the parts are mostly the very same objects.
        last_key, runner = self._last
        if key != last_key or runner is None or (call := runner.executable.callable()) is None:
            if _config.jax_disable_jit:  # which is among the settings in the key
                results.append(self._function(*args))
                return
            runner, call = self._find_by_batch(key, args, donate)
        outputs: list[Any] = []
        try:
            outputs.extend(starmap(call, (runner.inputs(args),)))
            results.append(runner.result(outputs[0]))
        except KeyboardInterrupt:
            results[:] = map(runner.result, outputs)
            raise
        except (TypeError, ValueError):  # such as a weight that has moved to another device
            if outputs or self._find(key, args, donate)[0] is runner:
                raise
            self.into(results, args, donate)
        except Exception as error:
            if type(error).__name__ == "InternalFloatingPointError":
                self._find_nan(args, donate)
            raise

    def _find_nan(self, args: Sequence[Any], donate: bool) -> NoReturn:
        """Under ``jax.debug_nans``, run the function uncompiled to find the line, as JAX does."""
        try:
            if not (donate and self._donated):
                self._function(*args)
        except FloatingPointError as error:
            raise error from None
        raise FloatingPointError(
            "compiled code gave a NaN or an infinity. To find the layer, call it inside "
            "`with mk.trace(finite=True):`."
        ) from None

    def _find_by_batch(self, key: list[Any], args: Sequence[Any], donate: bool) -> _Found:
        runner = self._by_batch.get(tuple(key))
        if runner is None or (call := runner.executable.callable()) is None:
            with without_collections():
                return self._find(key, args, donate)
        self._last = key, runner
        return runner, call

    def _find(self, key: list[Any], args: Sequence[Any], donate: bool) -> _Found:
        settings, (structure, *leaves) = jax_settings(), signature(args)
        exact = settings, donate, structure, *leaves
        runner = self._by_signature.get(exact)
        while runner is None or (call := runner.executable.callable()) is None:
            numpy_constants.refresh()
            # Arrays that have only moved to other devices need no new trace.
            types = settings, structure, *(leaf[0] for leaf in leaves)  # type: ignore[index]
            if self._latest is None or self._latest[0] != types:
                self._latest = types, self._tracer(self._function, args)
            if donate:
                self.before_donating()
            runner = self._runner(self._latest[1], args, self._donated if donate else ())
            remember(self._by_signature, exact, runner, _MOST_SIGNATURES)
        if self._batched:
            remember(self._by_batch, tuple(key), runner, _MOST_SIGNATURES)
            self._last = key, runner
        return runner, call

    def look_again(self) -> None:
        """Have the next calls look at the types and devices of all their arguments."""
        self._by_batch.clear()
        self._last = [], None

    def clear(self) -> None:
        """Have the next calls trace the function again."""
        self.look_again()
        self._by_signature.clear()
        self._latest = None


def remember(cache: dict[Any, Any], key: Hashable, value: object, most: int) -> None:
    """Store a value as the newest in a cache, and drop the oldest if there are over ``most``."""
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]
