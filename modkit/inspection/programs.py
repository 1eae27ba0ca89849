"""A model's call on types: the layers that it calls, and the equations that each of them made."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from jax.extend.core import JaxprEqn

from modkit.core.abstract.call import trace_abstractly
from modkit.core.jit.trace_replay import every_call_seen
from modkit.core.module.base import Module
from modkit.tracing import Call, Event


class Program(NamedTuple):
    root: Call
    layers: dict[Call, Module]
    jaxpr: Any


def program_of(
    module: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    function: Callable[..., Any] = operator.call,
) -> Program:
    """Trace ``function(module, *args)``, which calls the module once. Nothing is computed."""
    events: list[Event] = []

    # With named axes it may be traced several times, so each trace returns its record's number.
    def numbered(module: Module, /, *args: Any, **kwargs: Any) -> tuple[Any, int]:
        number = len(events)
        return function(module, *args, **kwargs), number

    with every_call_seen(events) as layers:
        traced = trace_abstractly(module, args, kwargs, numbered)
    _, number = traced.rebuild(traced.outcome.arrays)
    return Program(cast(Call, events[number]), layers, traced.traced.jaxpr)


def scopes_of(equation: JaxprEqn) -> list[str]:
    """The ``scope_of`` each call that an equation is in, within its jaxpr, outermost first."""
    return re.findall(r"\bcall\d+\b", str(equation.source_info.name_stack))
