"""Finds the training steps that failed unnoticed, so that a save does not hide their errors."""

import weakref

from modkit.checkpoints.contents import Resumable
from modkit.core.holder import ModuleHolder, module_of
from modkit.core.module.base import Module

TRAINERS: weakref.WeakSet[Resumable] = weakref.WeakSet()
"""Every live Trainer. A step's error waits in its Trainer until ``check()`` raises it."""


def collect(module: Module) -> list[Exception]:
    """The errors of steps on any part of this module, of which nobody has been told yet."""
    parts, failures = set(map(id, module.modules())), []
    for trainer in list(TRAINERS):
        emptied = isinstance(trainer.model, ModuleHolder) and not trainer.model
        if not emptied and not parts.isdisjoint(map(id, module_of(trainer.model).modules())):
            try:
                trainer.check()
            except Exception as error:
                failures.append(error)
    return failures


def mention(failures: list[Exception], error: BaseException) -> None:
    """Add the failures to another error as notes, since a Trainer raises each only once."""
    for failure in failures:
        error.add_note(f"A training step had failed as well: {failure}")
