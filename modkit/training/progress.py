"""How far ``fit`` has come. A Trainer keeps this between calls, and in its checkpoints."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from modkit.training.feed import Leftover, Place
from modkit.training.metrics import Means


class Owed(NamedTuple):
    """A call of one hook, which some callbacks have yet to get."""

    hook: str
    values: Mapping[str, float]
    callbacks: deque[str]


class Position(NamedTuple):
    """A run's counters. It is replaced whole, so that Ctrl-C cannot leave it half changed."""

    means: Means
    """The means of the epoch under way."""
    history: dict[str, list[float]]
    epochs: int = 0
    """How many epochs this run has finished."""
    batches: int = 0
    """How many batches of the epoch under way are in ``means``."""
    length: int = 0
    """How many batches the loader has in an epoch, or 0 if that is unknown."""
    earlier_epochs: int = 0
    """How many epochs the Trainer's earlier runs began. ``set_epoch`` counts on from there."""
    validated_at: int | None = None
    """The Trainer's step count at the last validation."""
    first_step: int | None = None
    """The Trainer's step count when the run's checkpoint did not exist yet."""
    owed: tuple[Owed, ...] = ()
    counted: int = 0
    """The number of the last step that is in ``means``. It is not saved."""


class Progress:
    """All that a run needs to resume: its counters, its loader's place and callbacks' states."""

    def __init__(self) -> None:
        self.position = Position(Means(), {})
        self.places: dict[str, Place | None] = {}
        """Each process's place in its loader, under a key such as ``"0 of 2"``."""
        self.callbacks: dict[str, Any] = {}
        """Each callback's state, encoded."""
        self.leftover = Leftover()
        self.finished: Callable[[], object] = lambda: None
        """A weak reference to the loader of a run that ended well, which needs no restoring."""
        self.running = False
        """Whether ``fit`` is running, and so has a place in a loader that a load would not move."""
        self.refresh: Callable[[], None] | None = None
        """Set while ``fit`` runs: updates this object to the Trainer's last step."""

    def start_again(self) -> None:
        """Begin a new run, whose epochs are numbered on from the last one's."""
        old = self.position
        begun = old.earlier_epochs + old.epochs + bool(old.batches)
        self.position = Position(Means(), {}, earlier_epochs=begun)
        self.places, self.callbacks, self.leftover = {}, {}, Leftover()

    def as_json(self) -> dict[str, Any]:
        if self.refresh:
            self.refresh()
        position = self.position
        owed = [[o.hook, dict(o.values), list(o.callbacks)] for o in position.owed if o.callbacks]
        fields = position._asdict() | {"means": position.means.as_json(), "owed": owed}
        del fields["counted"]
        return fields | {"places": self.places, "callbacks": self.callbacks}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Restore what ``as_json`` gave. Early format 1 files have only the first four fields."""
        fields = {name: value for name, value in saved.items() if name in Position._fields}
        fields["means"] = Means.from_json(saved["means"])
        fields["owed"] = tuple(Owed(h, v, deque(names)) for h, v, names in saved.get("owed", ()))
        old, new = self.position, Position(**fields)
        if (old.epochs, old.batches) != (new.epochs, new.batches):
            self.leftover = Leftover()
        self.position, self.finished = new, lambda: None
        self.places, self.callbacks = saved.get("places", {}), saved.get("callbacks", {})
