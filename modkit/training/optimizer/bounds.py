"""Proves that an update is finite without reading the weights or the moments.

On a CPU, computing an update only to check it takes a tenth of an MLP's step. So a step hands the
next an upper bound on the size of the weights, and one on the moments. Interval arithmetic over the
optimizer's operations takes those, and the gradients' norm, to new bounds. If everything on the way
stays far from overflow, the update is finite. Only otherwise is each element checked, which also
sets the bounds afresh.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from modkit.training import finite_check
from modkit.training.dataflow import Operation, Value
from modkit.training.optimizer.protocols import Named
from modkit.training.optimizer.update import Twice, Watched, check_terms, watched
from modkit.training.status import UNBOUNDED

_FRESH = 1e9
"""The bound after a check of each element, if none is larger."""
_NEVER_NEGATIVE = {"nu", "nu_max", "sum_of_squares", "e_g", "e_x"}
"""The fields of Optax's states that hold squares. The check of each element confirms it."""


class Bounds(NamedTuple):
    """The most that the size of any weight, and of any moment, can be."""

    weights: Any
    moments: Any


class _Range(NamedTuple):
    low: jax.Array
    high: jax.Array


def _hull(*numbers: jax.Array) -> _Range:
    return _Range(reduce(jnp.minimum, numbers), reduce(jnp.maximum, numbers))


def _sizes(a: _Range) -> _Range:
    return _Range(jnp.maximum(jnp.maximum(a.low, -a.high), 0), jnp.maximum(-a.low, a.high))


def _inverse(a: _Range) -> _Range:
    apart = _sizes(a).low > 1 / UNBOUNDED
    return _Range(*(jnp.where(apart, 1 / end, UNBOUNDED) for end in reversed(a)))


def _root(a: _Range) -> _Range:
    return _Range(*(jnp.where(a.low >= 0, jnp.sqrt(abs(end)), UNBOUNDED) for end in a))


_RULES: dict[str, Callable[..., _Range]] = {
    "add": lambda a, b: _Range(a.low + b.low, a.high + b.high),
    "sub": lambda a, b: _Range(a.low - b.high, a.high - b.low),
    "neg": lambda a: _Range(-a.high, -a.low),
    "mul": lambda a, b: _hull(*(x * y for x in a for y in b)),
    "square": lambda a: _Range(*map(jnp.square, _sizes(a))),
    "abs": _sizes,
    "sqrt": _root,
    "sign": lambda a: _Range(*map(jnp.sign, a)),
    "max": lambda a, b: _Range(*map(jnp.maximum, a, b)),
    "min": lambda a, b: _Range(*map(jnp.minimum, a, b)),
    "select_n": lambda *cases: _hull(*(end for case in cases for end in case)),
    "inverse": _inverse,
}
_SAME = {"broadcast_in_dim", "reshape", "copy", "convert_element_type"}


class _Ranges(dict[Value, _Range]):
    """The range of each array's elements. Alike parameters share their ranges, and so the work."""

    def __init__(self, number: Callable[[Value], Any]) -> None:
        self._number = number
        self.made: dict[tuple[Any, ...], _Range] = {}

    def assume(self, values: Iterable[Value], given: _Range) -> None:
        """Give these arrays a range. A single number needs none, since it is computed anyway."""
        self.made["assumed", id(given)] = given
        self.update({value: given for value in values if value.shape})

    def __missing__(self, value: Value) -> _Range:
        if not value.shape:
            number = self._number(value)
            key = ("traced", id(number)) if value.constant is None else ("constant", float(number))
            self[value] = self.made.setdefault(key, _Range(*[jnp.float32(number)] * 2))
        elif value.source is not None and value.dtype == np.float32:
            self[value] = self._result(value.source)
        else:
            raise NotImplementedError
        return self[value]

    def _result(self, operation: Operation) -> _Range:
        name, inputs = operation.name, operation.inputs
        ranges = [self[value] for value in (inputs[1:] if name == "select_n" else inputs)]
        power = operation.equation.params["y"] if name == "integer_pow" else None
        if name in _SAME or power == 1:
            return ranges[0]
        if name == "div":
            return self._apply("mul", ranges[0], self._apply("inverse", ranges[1]))
        if name == "rsqrt":
            return self._apply("inverse", self._apply("sqrt", *ranges))
        if power == 2 or (name == "mul" and inputs[0] is inputs[1]):
            return self._apply("square", ranges[0])
        if name not in _RULES:
            raise NotImplementedError
        return self._apply(name, *ranges)

    def _apply(self, name: str, *ranges: _Range) -> _Range:
        key = (name, *map(id, ranges))
        if key not in self.made:
            self.made[key] = _RULES[name](*ranges)
        return self.made[key]


def check(twice: Twice, grads: Named, known: Bounds) -> tuple[jax.Array, Bounds]:
    """The total of the finite check's terms, and the bounds after the update.

    Raises ``NotImplementedError`` if the optimizer has an operation or a dtype with no rule here.
    """
    leaves = watched(*twice.values)
    if any(leaf.old.dtype != np.float32 for leaf in leaves):
        raise NotImplementedError
    squares = finite_check.verdict([grad * grad for grad in grads.values()], join=False).total
    norm = jnp.sqrt(squares) + 1e-15  # the squares of less are rounded to 0
    ranges, zero = _Ranges(twice.number), jnp.float32(0)
    ranges.assume(twice.gradients, _Range(-norm, norm))
    weights = [leaf for leaf in leaves if leaf.field is None]
    moments = [leaf for leaf in leaves if leaf.field is not None and leaf.is_elementwise]
    squared = [leaf for leaf in moments if leaf.field in _NEVER_NEGATIVE]
    ranges.assume((leaf.old for leaf in weights), _Range(-known.weights, known.weights))
    ranges.assume((leaf.old for leaf in moments), _Range(-known.moments, known.moments))
    ranges.assume((leaf.old for leaf in squared), _Range(zero, known.moments))

    def after(group: list[Watched]) -> list[_Range]:
        return list({id(found := ranges[leaf.new]): found for leaf in group}.values())

    def largest(group: list[Watched]) -> Any:
        return reduce(jnp.maximum, (_sizes(each).high for each in after(group)), zero)

    proved = Bounds(largest(weights), largest(moments))
    after(leaves)  # the rest must stay in range too
    holds = [abs(end) < UNBOUNDED for each in ranges.made.values() for end in each]
    holds += [each.low >= 0 for each in after(squared)]
    result: tuple[jax.Array, Bounds] = jax.lax.cond(
        reduce(jnp.logical_and, holds),
        lambda: (squares, proved),
        lambda: _check_each(twice, grads, squares),
    )
    return result


def _check_each(twice: Twice, grads: Named, squares: jax.Array) -> tuple[jax.Array, Bounds]:
    """``check`` by one sum, in which an element that is outside of the fresh bounds counts 1."""
    before, after = twice.again()
    outside = dict.fromkeys(before[0], jnp.zeros((), bool))
    for leaf in watched(before, after):
        if leaf.is_elementwise:
            least = 0 if leaf.field in _NEVER_NEGATIVE else -_FRESH
            outside[leaf.name] |= ~((least <= leaf.new) & (leaf.new <= _FRESH))
    terms = check_terms(grads, before, after, {})
    for index, marks in enumerate(outside.values()):
        terms[index] = jnp.where(terms[index] >= 0, marks, terms[index])
    total = finite_check.verdict(terms, join=False).total
    bound = jnp.where(total == 0, np.float32(_FRESH), np.float32(UNBOUNDED))
    return jnp.where(total >= 0, squares, total), Bounds(bound, bound)
