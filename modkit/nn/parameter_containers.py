"""Modules that hold parameters, in order or by name."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, Self, SupportsIndex, TypeAlias, overload

import numpy as np
from jax import Array

from modkit.core.state.cells import Parameter
from modkit.errors import ArgumentTypeError
from modkit.nn.containers import Keyed, Ordered

ParameterLike: TypeAlias = Parameter | Array | np.ndarray[Any, Any]


def _as_parameter(value: object, *, op: str) -> Parameter:
    if isinstance(value, Parameter):
        return value
    if not isinstance(value, (Array, np.ndarray)):
        raise ArgumentTypeError(f"takes parameters or arrays, got {type(value).__name__}", op=op)
    return Parameter(value)


def _listing(parameters: Mapping[str, Parameter]) -> str:
    return ", ".join(f"{name}: {parameter!r}" for name, parameter in parameters.items())


class ParameterList(Ordered[Parameter]):
    """A list of parameters, named ``0``, ``1``, ... An array that is added becomes a parameter."""

    def __init__(self, values: Iterable[ParameterLike] | None = None) -> None:
        if values is not None:
            self.extend(values)

    def append(self, value: ParameterLike) -> Self:
        """Add a parameter at the end."""
        return self.extend([value])

    def extend(self, values: Iterable[ParameterLike]) -> Self:
        """Add parameters at the end."""
        if isinstance(values, (Parameter, Array, np.ndarray)):
            raise ArgumentTypeError("takes a list of parameters, got one", op="ParameterList")
        return super().extend([self._checked(value) for value in values])

    @overload
    def __getitem__(self, index: SupportsIndex) -> Parameter: ...
    @overload
    def __getitem__(self, index: slice) -> "ParameterList": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "Parameter | ParameterList":
        if isinstance(index, slice):
            return ParameterList(list(self._layers.values())[index])
        return self._layers[self._name_at(index)]

    def extra_repr(self) -> str:
        """Each parameter's position and type."""
        return _listing(self._layers)

    def _checked(self, layer: object) -> Parameter:
        return _as_parameter(layer, op="ParameterList")


class ParameterDict(Keyed[Parameter]):
    """Parameters by name. An array that is added becomes a parameter.

    They are in the order of insertion. As in PyTorch, a plain dict's items go in sorted by name.
    """

    def __init__(
        self,
        parameters: Mapping[str, ParameterLike] | Iterable[tuple[str, ParameterLike]] | None = None,
    ) -> None:
        if parameters is not None:
            self.update(parameters)

    def update(
        self,
        parameters: Mapping[str, ParameterLike]
        | Iterable[tuple[str, ParameterLike]]
        | Keyed[Parameter],
    ) -> None:
        """Add or replace the given parameters."""
        given = dict(parameters)
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for name in sorted(given, key=str) if unordered else given:
            self[name] = given[name]

    def get(self, key: str, default: Parameter | None = None) -> Parameter | None:
        """The parameter called ``key``, or else ``default``."""
        return self._layers.get(key, default)

    def setdefault(self, key: str, default: ParameterLike) -> Parameter:
        """The parameter called ``key``, which is first set to ``default`` if there is none."""
        if key not in self._layers:
            self[key] = default
        return self._layers[key]

    def __setitem__(self, key: str, value: ParameterLike) -> None:
        self.add_module(key, self._checked(value))

    def extra_repr(self) -> str:
        """Each parameter's name and type."""
        return _listing(self._layers)

    def _checked(self, layer: object) -> Parameter:
        return _as_parameter(layer, op="ParameterDict")
