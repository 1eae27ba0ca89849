"""What the dialects of libraries built on JAX share: their installed source, and their modes."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from modkit.shapes.domain.objects import ABSENT, is_module
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.sources import module_paths
from modkit.shapes.domain.values import Value
from modkit.shapes.state.submodules import named_modules

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def installed(name: str) -> str | None:
    """The source that this interpreter would import for a module. Nothing is imported."""
    return next(filter(os.path.isfile, module_paths(sys.path, name)), None)


def note_missing_source(package: str, m: Machine, name: str) -> Value:
    """A dialect's ``lookup``, which says so if the layers that it reads are not installed."""
    if f"{name}.".startswith(f"{package}.") and installed(package) is None:
        text = f"{package} is not installed here, so its layers are not followed"
        m.settings.problems[package] = Note(m.subject.source.path, 1, text)
    return ABSENT


def set_flags(m: Machine, model: Value, flags: Mapping[str, Value]) -> Value:
    """Set each flag on those of the model's layers that have it, and return the model."""
    for _, layer in named_modules(model) if is_module(model) else ():
        for name in flags.keys() & layer.attrs.keys():
            m.heap.set(layer.attrs, name, flags[name])
    return model
