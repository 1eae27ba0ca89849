"""The arguments of a holder's call whose memory its results may take."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from modkit.core.jit.recompile_log import positional_names
from modkit.core.state.arguments import Layout, array_count
from modkit.errors import ArgumentError, StateError


class Donation:
    """Some parameters of ``function(module, ...)``, by name."""

    def __init__(self, function: Callable[..., Any], names: str | Sequence[str]) -> None:
        self.names = (names,) if isinstance(names, str) else tuple(names)
        self._positions: list[int] = []
        if not self.names:
            return
        _, *parameters = inspect.signature(function).parameters.values()
        known = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if unknown := [name for name in self.names if name not in known]:
            raise ArgumentError(
                f"donate takes the names of parameters, which are {known}, got {unknown[0]!r}"
            )
        positional = positional_names(function)[1:]
        self._positions = [at for at, name in enumerate(positional) if name in self.names]

    def indices(self, layout: Layout | None) -> list[int]:
        """Where the donated arguments' arrays are among all the arrays of such a call."""
        if layout is None or not self.names:
            return self._positions
        (_, _, args), (_, keywords, kwargs) = layout[2]
        found: list[int] = []
        start = 0
        for where, part in (*enumerate(args), *zip(keywords, kwargs, strict=True)):
            count = array_count(part)
            if where in self._positions or where in self.names:
                found += range(start, start + count)
            start += count
        return found


def without_aliases(
    arrays: Sequence[Any], donated: Sequence[int], weights: Sequence[jax.Array]
) -> list[Any]:
    """The arrays, with a copy of each donated one that is also a weight or another argument."""
    taken = set(map(id, weights))
    taken.update(id(arrays[index]) for index in set(range(len(arrays))).difference(donated))
    separate = list(arrays)
    for index in donated:
        if index < len(arrays):
            if id(arrays[index]) in taken:
                separate[index] = arrays[index].copy()
            taken.add(id(arrays[index]))
    return separate


def refuse_donated(arrays: Sequence[Any]) -> None:
    """Raise if an earlier call has taken the memory of one of these."""
    if any(isinstance(array, jax.Array) and array.is_deleted() for array in arrays):
        raise StateError(
            "an argument was donated to an earlier call, whose results have taken its memory. "
            "Pass what that call returned, or leave `donate=` out to keep the old value usable."
        ) from None
