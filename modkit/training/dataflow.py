"""A traced function as a flat list of operations, which can be searched and partly run again."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.extend.core import JaxprEqn

from modkit.kernels.cpu.passes.inline import Inliner, rebind, with_inner

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
ELEMENTWISE = frozenset(
    {"add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp"}
    | {"square", "sqrt", "rsqrt", "cbrt", "pow", "integer_pow", "exp", "exp2", "expm1", "log"}
    | {"log1p", "tanh", "logistic", "atan2", "floor", "ceil", "round", "is_finite", "select_n"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "xor", "real", "imag", "conj"}
    | {"complex", "convert_element_type", "bitcast_convert_type", "copy", "stop_gradient"}
)
"""The primitives that compute each element of their result from that element of each operand."""


@dataclass(eq=False)
class Value:
    """An argument, a constant, or a result of ``source``."""

    form: Any
    constant: Any = None
    source: Operation | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.form.shape)

    @property
    def dtype(self) -> Any:
        return self.form.dtype


@dataclass(eq=False)
class Operation:
    """An equation with the values that it takes and gives. ``names`` is its whole name stack."""

    equation: JaxprEqn
    inputs: list[Value]
    names: Any
    outputs: list[Value] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of its primitive."""
        return self.equation.primitive.name


class Dataflow(Inliner[Value]):
    """The operations of a closed jaxpr in order, with calls opened up."""

    def __init__(self, closed: Any) -> None:
        self.operations: list[Operation] = []
        self.arguments = [Value(form) for form in closed.in_avals]
        self.results = self.run(closed, self.arguments)

    def constant(self, constant: Any, form: Any) -> Value:
        return Value(form, constant)

    def body(self, equation: JaxprEqn, inputs: list[Value]) -> Any:
        params = equation.params
        opens = equation.primitive.name in _CALLS
        return params.get("jaxpr", params.get("call_jaxpr")) if opens else None

    def apply(self, equation: JaxprEqn, inputs: list[Value], names: Any) -> list[Value]:
        operation = Operation(equation, inputs, names)
        operation.outputs = [Value(each.aval, source=operation) for each in equation.outvars]
        self.operations.append(operation)
        return operation.outputs

    def upstream(self, values: Iterable[Value], known: Container[Value] = ()) -> list[Operation]:
        """In order, the operations that compute ``values`` when those in ``known`` are given."""
        wanted = {value.source for value in values if value not in known}
        for operation in reversed(self.operations):
            if operation in wanted:
                wanted.update(value.source for value in operation.inputs if value not in known)
        return [operation for operation in self.operations if operation in wanted]

    def needed(self, is_wanted: Callable[[Value], bool]) -> list[Operation]:
        """In order, what computes each effect, and each wanted value that the results need."""
        effects = [operation for operation in self.operations if operation.equation.effects]
        values = [value for each in self.upstream(self.results) for value in each.outputs]
        inputs = [value for operation in effects for value in operation.inputs]
        wanted = {*effects, *self.upstream([*filter(is_wanted, values), *inputs])}
        return [operation for operation in self.operations if operation in wanted]

    def downstream(self, value: Value) -> Iterator[Operation]:
        """In order, the operations that depend on ``value``."""
        reached = {value}
        for operation in self.operations:
            if not reached.isdisjoint(operation.inputs):
                reached.update(operation.outputs)
                yield operation

    def leaves_xla(self) -> bool:
        """Whether it calls Python or foreign code, which may raise while the program runs."""
        equations = (each for outer in self.operations for each in with_inner(outer.equation))
        names = (equation.primitive.name for equation in equations)
        return any(name in ("ffi_call", "debug_print") or "callback" in name for name in names)


def evaluate(operations: Iterable[Operation], known: Mapping[Value, Any]) -> dict[Value, Any]:
    """Run the operations. The result has the ``known`` arrays and the new ones."""
    arrays = dict(known)
    for operation in operations:
        results = rebind(operation.equation, read(operation.inputs, arrays), operation.names)
        arrays.update(zip(operation.outputs, results, strict=True))
    return arrays


def read(values: Sequence[Value], arrays: Mapping[Value, Any]) -> list[Any]:
    """The array of each value, from ``arrays`` unless it is a constant."""
    return [arrays[value] if value.constant is None else value.constant for value in values]
