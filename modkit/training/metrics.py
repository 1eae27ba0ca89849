"""Means of a loss and its metrics over batches of different sizes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from modkit.core.objects import ARRAYS
from modkit.core.state.arguments import tensors_in


def as_arguments(batch: Any) -> tuple[Any, ...]:
    """A batch as the arguments of a loss function."""
    return tuple(batch) if isinstance(batch, tuple | list) else (batch,)


def examples_in(batch: Any) -> int:
    """The length of a batch's first tensor. A sparse one's is not that of its stored values."""
    for item in as_arguments(batch):
        if isinstance(item, ARRAYS) and item.ndim:
            return len(item)
        for tensor in tensors_in(item):
            if shape := np.shape(tensor):
                return int(shape[0])
    return 1


class StepResult(NamedTuple):
    """A step's loss and its one-number metrics, which may still be on the device."""

    number: int
    values: Mapping[str, Any]


@dataclass
class Means:
    sums: dict[str, float] = field(default_factory=dict)
    weight: int = 0
    missed: dict[str, int] = field(default_factory=dict)
    """For a metric that only some batches had, the weight of the others."""

    def add(self, values: Mapping[str, Any], weight: int) -> None:
        for name in self.sums.keys() - values.keys():
            self.missed[name] = self.missed.get(name, 0) + weight
        for name, value in values.items():
            if name not in self.sums and self.weight:
                self.missed[name] = self.weight
            self.sums[name] = self.sums.get(name, 0.0) + weight * np.asarray(value).item()
        self.weight += weight

    def plus(self, result: StepResult, examples: int) -> "Means":
        means = Means.from_json(self.as_json())
        if np.isfinite(result.values["loss"]):
            means.add(result.values, examples)
        return means

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Means":
        return cls(**saved)

    def values(self) -> dict[str, float]:
        weights = {name: self.weight - self.missed.get(name, 0) for name in self.sums}
        return {name: total / weights[name] for name, total in self.sums.items() if weights[name]}
