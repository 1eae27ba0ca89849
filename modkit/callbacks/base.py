"""``Callback``, the base class of what ``fit`` calls as it goes."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from modkit.training import hooks
from modkit.training.trainer import Trainer

Run: TypeAlias = hooks.Run[Trainer[Any]]
"""One call of ``fit``: its ``trainer``, ``step`` and ``epoch``, and ``stop()`` to end it."""


class Callback:
    """Override any of the hooks, and pass an instance in ``fit(callbacks=[...])``.

    To keep state in the run's checkpoints, override ``state_dict`` and ``load_state_dict``.
    """

    def on_start(self, run: Run) -> None:
        """Called when ``fit`` starts, after a resumed run has restored this callback's state."""

    def on_step(self, run: Run, values: Mapping[str, float]) -> None:
        """Called after each step has been started, with its ``"loss"`` and metrics.

        Reading a value waits for the device, and raises if the step failed. A hook that reads none
        waits for nothing, and so may be called for a step that then fails.
        """

    def on_validation(self, run: Run, values: Mapping[str, float]) -> None:
        """Called after each validation, with ``"val_loss"`` and the other ``"val_"`` means."""

    def on_epoch(self, run: Run, values: Mapping[str, float]) -> None:
        """Called after each epoch, with what it added to the history."""

    def on_end(self, run: Run) -> None:
        """Called when ``fit`` returns or raises, after its last checkpoint."""

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs: numbers, strings and arrays, in lists and dicts."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state that ``state_dict`` gave."""
