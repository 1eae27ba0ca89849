"""Walks a jaxpr with its calls opened up, and runs its equations again."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from modkit.kernels.dispatching.primitive import body_of

VIEWS = frozenset({"reshape", "squeeze", "copy", "name", "stop_gradient"})
"""The primitives that give their operand's memory another shape or name."""

V = TypeVar("V")


class Inliner(ABC, Generic[V]):
    """Interprets a jaxpr over values of the subclass's own type."""

    @abstractmethod
    def constant(self, constant: Any, form: Any) -> V:
        """The value of a literal or a constant with this abstract type."""

    @abstractmethod
    def apply(self, equation: JaxprEqn, inputs: list[V], names: Any) -> list[V]:
        """The results of an equation that is not opened. ``names`` is its whole name stack."""

    def body(self, equation: JaxprEqn, inputs: list[V]) -> Any:
        """The jaxpr to walk in place of the equation, or None."""
        return body_of(equation, "cpu")

    def run(self, program: Any, arguments: Sequence[V], names: Any = None) -> list[V]:
        """The results of a jaxpr, open or closed."""
        jaxpr = getattr(program, "jaxpr", program)
        names = names or source_info_util.new_name_stack()
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
            values[variable] = self.constant(constant, variable.aval)

        def read(atoms: Sequence[Any]) -> list[V]:
            return [
                self.constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]
                for atom in atoms
            ]

        for equation in jaxpr.eqns:
            inputs, place = read(equation.invars), names + equation.source_info.name_stack
            if (body := self.body(equation, inputs)) is not None:
                results = self.run(body, inputs, place)
            else:
                results = self.apply(equation, inputs, place)
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)


def with_inner(equation: JaxprEqn) -> Iterator[JaxprEqn]:
    """The equation, and all those in its calls, loops and branches."""
    yield equation
    for jaxpr in jaxprs_in_params(equation.params):
        for inner in jaxpr.eqns:
            yield from with_inner(inner)


def rebind(equation: JaxprEqn, operands: Sequence[Any], names: Any) -> Sequence[Any]:
    """The equation's results for these operands, traced under its source line and name stack."""
    primitive, place = equation.primitive, equation.source_info.traceback
    with source_info_util.user_context(place, name_stack=names), equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]
