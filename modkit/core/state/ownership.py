"""JAX's trace levels, and the scopes in which modkit carries state across one.

Each nested JAX transform is one level. A cell or a module may change only at the level where it was
made, its owner. A scope is the inside of one of modkit's transforms: it gives cells tracers as
their values, and collects their writes for the level outside. A bare transform is one of JAX's own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from modkit.trace_level import TOP as TOP
from modkit.trace_level import level as level

if TYPE_CHECKING:
    from modkit.core.state.cells import Cell
    from modkit.core.state.host_reports import Report
    from modkit.core.state.row_lookups import Lookups

Level = object

NOBODY: Level = object()
"""The owner of the module copies that a bare JAX transform makes, where a write would be lost."""

LOCK = threading.RLock()
"""Held from reading cells to writing them back, so that no thread sees a donated array."""


@dataclass(eq=False)
class TraceNotes:
    """What the outermost scope of a compiled call learns while it is traced."""

    known: set[int]
    """The ids of the cells, modules and holders that the call is compiled for."""
    lookups: Lookups | None = None
    reached: dict[int, Any] = field(default_factory=dict)
    """The cells, modules and holders that the trace used, but that were not among its inputs."""
    inbox: list[Callable[[], None]] | None = None
    """Reports that arrive by callback from under a bare transform. None if the trace sends none."""


@dataclass(eq=False)
class Scope:
    """One running modkit transform: the values that it gives cells, and what it collects."""

    parent: Scope | None
    entered_from: Level
    level: Level
    values: dict[Cell, jax.Array]
    trace: TraceNotes | None
    returns_values: bool = False
    """Whether writes to ``values`` go back to the caller, and not to the cells."""
    stand_ins: set[Cell] = field(default_factory=set)
    """This scope's copies of its module arguments' cells. Their writes go back to the originals."""
    written: dict[Cell, jax.Array] = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)


SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


def is_eager() -> bool:
    """Whether no transform of any kind is running."""
    return SCOPE.get() is None and level() == TOP


def current_owner() -> Level:
    """The level that owns a cell or a module that is made now."""
    return TOP if is_eager() else level()


def owner_of_unflattened() -> Level:
    """The owner of a module that JAX rebuilds from its leaves, as in ``jax.tree.map``.

    Under a bare transform it may be that transform's copy of an argument, so nobody owns it.
    """
    scope = SCOPE.get()
    return current_owner() if level() == (scope.level if scope else TOP) else NOBODY


def owns(owner: Level) -> bool:
    """Whether the running code is at the level of ``owner``, and so may change its state."""
    return is_eager() if owner is TOP else owner == level()


def reaches(owner: Level, cell: Cell | None = None) -> bool:
    """Whether only modkit's transforms lie between here and ``owner``, to carry a change there."""
    scope, here = SCOPE.get(), level()
    while scope is not None and (owner is TOP or owner != here):
        if scope.level != here:
            return False
        if scope.returns_values and cell in scope.values:
            return True
        here = scope.entered_from
        scope = scope.parent
    return owner == here


def is_staging() -> bool:
    """Whether code is being recorded (jit, scan), and not run as it goes (an eager grad)."""
    return level() != TOP and isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer)


def advice(need: Literal["write", "draw"]) -> str:
    """The advice for an error about a write or a random draw under a bare JAX transform."""
    by_hand = "mk.functional" if need == "write" else "mk.functional or `with mk.rng(key)`"
    return (
        "Call .eval() first, or use modkit's transform: mk.ModuleHolder or mk.Trainer for "
        "jax.jit, mk.grad for jax.grad, mk.vmap for jax.vmap, nn.Remat for jax.checkpoint, "
        "mk.scan, mk.fori_loop, mk.while_loop and mk.cond for jax.lax's, nn.Repeat for a scan "
        f"over layers. In a hand-written loop, use {by_hand}."
    )
