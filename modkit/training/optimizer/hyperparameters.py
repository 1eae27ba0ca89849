"""``Trainer.hyperparameters``: the numbers that ``optax.inject_hyperparams`` keeps in the state."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import optax

from modkit.core.state.ownership import LOCK
from modkit.errors import ArgumentError, ArgumentTypeError
from modkit.training.optimizer.paths import Path, label, nodes_of
from modkit.training.optimizer.state import OptimizerState

_INJECTED = optax.InjectHyperparamsState, optax.InjectStatefulHyperparamsState


class Hyperparameters(Mapping[str, Any]):
    """Reads and sets an optimizer's injected hyperparameters, without compiling anything.

    A name that several parts of the optimizer have starts with the part, which is its group under
    ``optax.partition`` or its place in a chain: ``"head/learning_rate"``.
    """

    def __init__(self, optimization: Callable[[], OptimizerState]) -> None:
        self._optimization = optimization

    def _places(self) -> dict[str, tuple[str, bool]]:
        """For each name, the label of its leaf, and whether a schedule sets it."""
        with LOCK:
            found = list(_injected((), self._optimization().outline))
        uses = Counter(name for _, name, _ in found)
        return {
            f"{_part(path)}/{name}" if uses[name] > 1 else name: (
                f"{label(path)}/hyperparams/{name}",
                scheduled,
            )
            for path, name, scheduled in found
        }

    def _place(self, name: str) -> tuple[str, bool]:
        places = self._places()
        if name not in places:
            cure = "Build it as in optax.inject_hyperparams(optax.adam)(learning_rate=1e-3)."
            known = f"It has {list(places)}." if places else cure
            raise KeyError(f"the optimizer exposes no hyperparameter {name!r}. {known}")
        return places[name]

    def __getitem__(self, name: str) -> Any:
        with LOCK:
            value = self._optimization().read(self._place(name)[0])
        return value if value.ndim else value.item()

    def __setitem__(self, name: str, value: Any) -> None:
        with LOCK:
            (where, scheduled), optimization = self._place(name), self._optimization()
            if scheduled:
                raise ArgumentError(
                    f"{name} follows a schedule, which would overwrite it in the next step. Give "
                    "inject_hyperparams a number for it."
                )
            old, new = optimization.read(where), np.asarray(value)
            if new.dtype.kind in "OSU" or new.shape not in ((), old.shape):
                raise ArgumentTypeError(f"{name} takes a number, got {value!r:.60}")
            if np.isnan(new).any() or (old.dtype.kind in "iu" and np.any(new % 1)):
                raise ArgumentError(f"{name} holds {old.dtype}, and cannot be {value}")
            optimization.write(where, new)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places())

    def __len__(self) -> int:
        return len(self._places())

    def __repr__(self) -> str:
        return repr(dict(self))


def _injected(start: Path, state: Any) -> Iterator[tuple[Path, str, bool]]:
    for path, node in nodes_of(state, _INJECTED):
        for name in node.hyperparams:
            yield start + path, name, name in getattr(node, "hyperparams_states", ())
        yield from _injected(
            (*start, *path, jax.tree_util.GetAttrKey("inner_state")), node.inner_state
        )


def _part(path: Path) -> str:
    return label(tuple(key for key in path if not hasattr(key, "name")))
