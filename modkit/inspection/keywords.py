"""Keeps a tool's own options apart from keywords of ``forward`` that have the same names."""

import inspect
from collections.abc import Mapping
from typing import Any

from modkit.core.module.base import Module
from modkit.errors import ArgumentError


def for_forward(
    module: Module,
    inputs: tuple[Any, ...],
    named: dict[str, Any],
    kwargs: Mapping[str, Any] | None,
    **options: object,
) -> dict[str, Any]:
    """The keywords for ``forward``. A given option that may be meant for it is refused."""
    named = named | dict(kwargs or {})
    parameters = inspect.signature(getattr(module, "forward", module)).parameters.values()
    for index, parameter in enumerate(parameters):
        given = index < len(inputs) and parameter.kind is not parameter.KEYWORD_ONLY
        if options.get(name := parameter.name) is not None and not given and name not in named:
            raise ArgumentError(
                f"{name}= is an option here, and also a keyword of {type(module).__name__}."
                f"forward. Give forward's as kwargs={{{name!r}: ...}}."
            )
    return named
