"""Estimates which arrays XLA will store for a traced function, and for how long."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from modkit.kernels.cpu.passes.inline import VIEWS, Inliner

_CALLS = {"jit", "checkpoint", "remat2"}
"""Opened even where XLA keeps the call, as it does around a barrier."""
_VIEWS = VIEWS | {"transpose"}
_UNFUSED = (
    *("dot_general", "conv_general", "modkit_kernel", "reduce", "scatter", "sort", "cum"),
    *("scan", "while", "cond", "optimization_barrier"),
)
"""The starts of the names of the primitives that read and write memory. The rest are fused."""


@dataclass(eq=False)
class Temporary:
    nbytes: int
    first: int
    last: int


@dataclass(eq=False)
class _Value:
    sources: frozenset[Temporary] = frozenset()
    """The stored arrays from which a fused loop would compute it."""
    stored: bool = True


def temporaries(closed: Any, smallest: int) -> list[Temporary]:
    """A jaxpr's temporaries of ``smallest`` bytes or more, timed by the order of its operations."""
    walk = _Walk(smallest)
    results = walk.run(closed, [_Value() for _ in closed.in_avals])
    outputs = {array for value in results if value.stored for array in value.sources}
    return [array for array in walk.found if array not in outputs]


class _Walk(Inliner[_Value]):
    def __init__(self, smallest: int) -> None:
        self.found: list[Temporary] = []
        self._smallest, self._now = smallest, 0
        self._constant = _Value()
        self._computed: dict[Hashable, list[_Value]] = {}

    def constant(self, constant: Any, form: Any) -> _Value:
        return self._constant

    def body(self, equation: JaxprEqn, inputs: list[_Value]) -> Any:
        if equation.primitive.name in _CALLS:
            return equation.params["jaxpr"]
        return super().body(equation, inputs)

    def apply(self, equation: JaxprEqn, inputs: list[_Value], names: Any) -> list[_Value]:
        # XLA computes equal operations once. Constants are taken to be equal.
        forms = tuple(each.aval for each in equation.outvars)
        # The parameters of a call that stays closed need not be hashable.
        params = object() if "call_jaxpr" in equation.params else (*equation.params.items(),)
        key = equation.primitive, params, tuple(inputs), forms
        if key not in self._computed:
            self._computed[key] = self._results(equation, inputs)
        return self._computed[key]

    def _results(self, equation: JaxprEqn, inputs: list[_Value]) -> list[_Value]:
        name = equation.primitive.name
        if name in _VIEWS:
            return inputs[:1]
        if not name.startswith(_UNFUSED):
            sources = frozenset().union(*(value.sources for value in inputs))
            return [_Value(sources, stored=False) for _ in equation.outvars]
        for value, variable in zip(inputs, equation.invars, strict=True):
            if not value.stored:
                self._use([value])
                value.sources, value.stored = self._store(variable), True
        self._use(inputs)
        if name == "optimization_barrier":
            return inputs
        if name.startswith("scatter") and not inputs[0].sources and inputs[0] is not self._constant:
            return [_Value()]  # a step's arguments are donated, so their rows are written in place
        return [_Value(self._store(variable)) for variable in equation.outvars]

    def _use(self, values: list[_Value]) -> None:
        self._now += 1
        for value in values:
            for array in value.sources:
                array.last = self._now

    def _store(self, variable: Any) -> frozenset[Temporary]:
        form = variable.aval  # which may be a token's
        nbytes = form.size * form.dtype.itemsize if isinstance(form, ShapedArray) else 0
        if nbytes < self._smallest:
            return frozenset()
        self.found.append(Temporary(nbytes, self._now, self._now))
        return frozenset(self.found[-1:])
