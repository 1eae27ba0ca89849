"""The protocol of ``fit``'s callbacks, and the arguments that their hooks receive."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from modkit.checkpoints import json_state
from modkit.checkpoints.selection import Only
from modkit.errors import ArgumentError, ArgumentTypeError

T = TypeVar("T")


@dataclass
class Run(Generic[T]):
    """One call of ``fit``, as a callback sees it. Reading its attributes waits for nothing."""

    trainer: T
    """The Trainer whose ``fit`` was called."""
    step: int
    """How many steps the Trainer has started, over all its runs."""
    epoch: int
    """The epoch under way or just finished, counted from 1."""
    resume: bool
    """The ``resume`` that ``fit`` was given."""
    validates: bool
    """Whether ``fit`` was given ``validation``."""
    checkpoint: Path | None
    """The file that ``fit`` saves the Trainer to, if any."""
    checkpoint_only: Only
    """The part of the model that is saved there."""
    stopped: bool = False
    """Whether ``stop`` was called."""
    _save: Callable[[], None] = field(default=lambda: None, init=False, repr=False, compare=False)
    """Writes the run's checkpoint now, if it has one."""

    def stop(self) -> None:
        """End the run before its next step. ``fit`` saves its checkpoint and returns."""
        self.stopped = True


@runtime_checkable
class Hooks(Protocol):
    """The methods of ``mk.callbacks.Callback`` that ``fit`` calls."""

    def on_start(self, run: Run[Any]) -> None: ...
    def on_step(self, run: Run[Any], values: Mapping[str, float]) -> None: ...
    def on_validation(self, run: Run[Any], values: Mapping[str, float]) -> None: ...
    def on_epoch(self, run: Run[Any], values: Mapping[str, float]) -> None: ...
    def on_end(self, run: Run[Any]) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class StepValues(Mapping[str, float]):
    """A step's loss and metrics, which stay on the device until one is read."""

    def __init__(self, values: Mapping[str, Any], check: Callable[[], None]) -> None:
        self._values, self._check = values, check

    def __getitem__(self, name: str) -> float:
        self._check()  # nobody is shown the values of a step that failed
        return float(np.asarray(self._values[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def by_key(callbacks: Iterable[Hooks]) -> dict[str, Hooks]:
    """The callbacks under the keys of their states: the class, what it monitors, and a count."""
    keyed: dict[str, Hooks] = {}
    counts = Counter[str]()
    for callback in callbacks:
        if isinstance(callback, type) or not isinstance(callback, Hooks):
            raise ArgumentTypeError(
                "callbacks takes a list of mk.callbacks.Callback objects, such as "
                f"[EarlyStopping('val_loss')], got {callback!r:.60} in it"
            )
        if any(callback is other for other in keyed.values()):
            raise ArgumentError(f"one {type(callback).__name__} is in callbacks twice")
        kind = f"{type(callback).__name__}({getattr(callback, 'monitor', '')})"
        counts[kind] += 1
        keyed[f"{kind} {counts[kind]}"] = callback
    return keyed


def states(callbacks: Mapping[str, Hooks]) -> dict[str, Any]:
    """Each callback's state as JSON."""
    encoded = {}
    for key, callback in callbacks.items():
        try:
            encoded[key] = json_state.encode(callback.state_dict())
        except ArgumentTypeError as error:
            raise ArgumentTypeError(
                f"{type(callback).__name__}.state_dict() may hold numbers, strings and arrays, in "
                f"lists and dicts: {error}"
            ) from None
    return encoded
