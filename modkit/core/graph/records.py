"""Keeps what the traces of a program have run, from which its dependencies are found."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any

from modkit.core.graph.functions import bound_parts, with_nested
from modkit.core.graph.recording import Recording
from modkit.core.graph.walk import Ignored, Same
from modkit.core.objects import code_origin


@dataclass(frozen=True)
class Record:
    """The starting points of a ``Dependencies`` walk, besides the model and the function."""

    codes: tuple[tuple[CodeType, Same], ...] = ()
    """The code that ran, with its globals."""
    hidden: tuple[weakref.ref[Any], ...] = ()
    """Functions that ran, and modules that were used, to which the walk may not find its way."""
    variables: tuple[str | None, ...] = ()
    """The environment variables that were read."""
    imports: tuple[str, ...] = ()
    """The modules that were asked for by ``importlib.import_module``."""
    ignored: Ignored = field(default_factory=dict)
    """What the code itself changes each time that it is traced, such as a counter."""
    guessed: bool = False
    """Whether ``codes`` is what is about to run, and not what was seen to."""

    @classmethod
    def of_functions(cls, roots: Iterable[object]) -> Record:
        """The record to start from, before any trace: these functions and their inner ones."""
        codes: dict[int, tuple[CodeType, Same]] = {}
        for root in roots:
            while parts := bound_parts(root):
                root = parts[0]
            if isinstance(root, FunctionType) and code_origin(root.__module__) != "trusted":
                space = Same(root.__globals__)
                codes.update({id(code): (code, space) for code in with_nested(root.__code__)})
        return cls(tuple(codes.values()), guessed=True)

    def identity(self) -> Hashable:
        """A key that is equal for two records that lead to the same walk."""
        codes = tuple(id(code) for code, _ in self.codes)
        hidden = tuple(id(entry()) for entry in self.hidden)
        return codes, hidden, self.variables, self.imports, tuple(self.ignored)

    def using(self, nodes: Iterable[object]) -> Record:
        """The record with further functions or modules that a trace used."""
        known = {id(entry()) for entry in self.hidden}
        new = [weakref.ref(node) for node in nodes if id(node) not in known]
        return replace(self, hidden=(*self.hidden, *new))

    def after(self, seen: Recording) -> Record:
        """The record with what one more trace ran.

        Earlier traces still count, since JAX does not run a function whose trace it has cached.
        """
        codes = {} if self.guessed else {id(code): (code, space) for code, space in self.codes}
        for key, (code, space) in seen.codes.items():
            codes.setdefault(key, (code, Same(space)))
        # A function that the trace itself defined holds tracers, and is covered by its parent.
        inner = {id(c) for code, _ in codes.values() for c in list(with_nested(code))[1:]}
        return replace(
            self.using(f for f in seen.functions if id(f.__code__) not in inner),
            codes=tuple(codes.values()),
            variables=tuple({**dict.fromkeys(self.variables), **seen.variables}),
            imports=tuple({**dict.fromkeys(self.imports), **seen.imports}),
            guessed=False,
        )
