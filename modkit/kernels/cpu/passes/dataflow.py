"""A traced CPU call as a graph, in which what depends on the weights alone can be told apart."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from jax.core import ShapedArray
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from modkit.kernels.cpu.passes.inline import VIEWS, Inliner, rebind, with_inner

_VIEWS = VIEWS | {"broadcast_in_dim"}
_UNREPEATABLE = {"pure_callback", "rng_uniform"}
"""JAX knows of no effect in these, yet they may answer anew: a callback can read an attribute."""
_LARGEST_CONSTANT = 4096


@dataclass(eq=False)
class Node:
    """An argument of the call, a constant or an operation."""

    fixed: bool = False
    """Whether it depends on weights and constants alone."""
    weighted: bool = False
    """Whether it is fixed, and not by constants alone."""
    worked: bool = False
    """Whether it is weighted, and more than a view of a weight."""
    position: int | None = None
    constant: Any = None
    equation: JaxprEqn | None = None
    inputs: tuple[Value, ...] = ()
    names: Any = field(default_factory=source_info_util.new_name_stack)


class Value(NamedTuple):
    node: Node
    result: int = 0

    @property
    def nbytes(self) -> int:
        assert self.node.equation
        form: Any = self.node.equation.outvars[self.result].aval
        return int(form.size * form.dtype.itemsize)


Pool = WeakValueDictionary[Hashable, Node]
"""Fixed nodes by what they compute, so that the graphs for different inputs share them."""


class Graph(Inliner[Value]):
    """The operations of a jaxpr, with the calls on weights or constants opened up."""

    def __init__(self, closed: Any, weights: Collection[int], pool: Pool) -> None:
        self._pool = pool
        self.nodes: list[Node] = []
        arguments = [
            self._add(Node(True, True, position=position), (position, form))
            if position in weights and form.sharding.mesh.empty
            else self._add(Node(position=position))
            for position, form in enumerate(closed.in_avals)
        ]
        self.results = self.run(closed, list(map(Value, arguments)))

    def prepared(self) -> list[Value]:
        """The work on weights alone that the rest of the call reads."""
        needed = self.needed(self.results, {})
        read = (value for node in needed if not node.fixed for value in node.inputs)
        return list(dict.fromkeys(value for value in read if value.node.worked))

    def needed(self, results: Iterable[Value], known: Collection[Value]) -> list[Node]:
        """In order, the nodes that give ``results``, and those that have effects."""
        effects = (node for node in self.nodes if node.equation and node.equation.effects)
        return sources(self.nodes, [*results, *map(Value, effects)], known)

    def _add(self, node: Node, key: Hashable = None) -> Node:
        node = self._pool.setdefault(key, node) if node.fixed else node
        self.nodes.append(node)
        return node

    def constant(self, constant: Any, form: Any) -> Value:
        numbers = isinstance(form, ShapedArray) and isinstance(form.dtype, np.dtype)
        if not numbers or form.size > _LARGEST_CONSTANT:
            return Value(self._add(Node(constant=constant)))
        key = form, np.asarray(constant).tobytes()
        return Value(self._add(Node(fixed=True, constant=constant), key))

    def body(self, equation: JaxprEqn, inputs: list[Value]) -> Any:
        nodes = [value.node for value in inputs]
        opens = any(node.weighted for node in nodes) or all(node.fixed for node in nodes)
        return super().body(equation, inputs) if opens else None

    def apply(self, equation: JaxprEqn, inputs: list[Value], names: Any) -> list[Value]:
        weighted = any(value.node.weighted for value in inputs)
        fixed = all(value.node.fixed for value in inputs)
        node = Node(equation=equation, inputs=tuple(inputs), names=names)
        node.fixed = fixed and _can_be_kept(equation)
        name = equation.primitive.name
        if weighted and name == "broadcast_in_dim":  # fused into its reader, it costs nothing
            before, after = (_size(each[0]) for each in (equation.invars, equation.outvars))
            node.fixed &= before == after
        node.fixed &= not (node.fixed and weighted and _widens(equation, inputs))
        node.weighted = node.fixed and weighted
        node.worked = node.weighted and (name not in _VIEWS or inputs[0].node.worked)
        key = equation.primitive, tuple(equation.params.items()), equation.ctx, node.inputs
        node = self._add(node, key)
        return [Value(node, index) for index in range(len(equation.outvars))]


def _widens(equation: JaxprEqn, inputs: list[Value]) -> bool:
    """Whether it turns a narrow matrix of weights, such as an int8 one, into a wider one.

    Keeping the result would take the memory that the narrow type was chosen to save.
    """
    pairs = zip(equation.invars, inputs, strict=True)
    source: Any = max((atom for atom, value in pairs if value.node.weighted), key=_size).aval
    forms: list[Any] = [result.aval for result in equation.outvars]
    is_matrix = sum(size > 1 for size in source.shape) > 1 and source.dtype != bool
    return is_matrix and any(form.dtype.itemsize > source.dtype.itemsize for form in forms)


def _can_be_kept(equation: JaxprEqn) -> bool:
    arrays = all(isinstance(result.aval, ShapedArray) for result in equation.outvars)
    hashable = "call_jaxpr" not in equation.params  # a custom derivative's rules may not be
    repeats = _UNREPEATABLE.isdisjoint(each.primitive.name for each in with_inner(equation))
    return arrays and hashable and repeats and not equation.effects


def _size(variable: Any) -> int:
    return int(variable.aval.size)


def sources(
    nodes: Sequence[Node], results: Iterable[Value], known: Collection[Value]
) -> list[Node]:
    """The nodes from which ``results`` are computed, given the ``known`` values."""
    wanted = {value.node for value in results if value not in known}
    for node in reversed(nodes):
        if node in wanted:
            wanted.update(value.node for value in node.inputs if value not in known)
    return [node for node in dict.fromkeys(nodes) if node in wanted]


def evaluate(
    nodes: Iterable[Node], arguments: Sequence[Any], known: dict[Value, Any]
) -> dict[Value, Any]:
    """The ``known`` values and those of ``nodes``."""
    values = dict(known)
    for node in nodes:
        if (equation := node.equation) is None:
            given = node.constant if node.position is None else arguments[node.position]
            values[Value(node)] = given
            continue
        results = rebind(equation, [values[value] for value in node.inputs], node.names)
        for index, result in enumerate(results):
            values.setdefault(Value(node, index), result)
    return values
