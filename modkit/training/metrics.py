"""Weighted means of a loss and its metrics over batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter, signature
from typing import Any, NamedTuple

import numpy as np

from modkit.core.objects import ARRAYS
from modkit.core.state.arguments import tensors_in
from modkit.training.status import Status, Tally


def as_arguments(batch: Any, loss_fn: Callable[..., Any]) -> tuple[Any, ...]:
    """A batch as the loss's arguments. A named tuple stays whole for ``loss_fn(model, batch)``."""
    if not isinstance(batch, tuple | list):
        return (batch,)
    if len(getattr(batch, "_fields", ())) > 1:
        kinds = [p.kind for p in signature(loss_fn).parameters.values()]
        positional = [kind for kind in kinds if kind <= Parameter.VAR_POSITIONAL]
        if len(positional) == 2 and Parameter.VAR_POSITIONAL not in positional:
            return (batch,)
    return tuple(batch)


def examples_in(batch: Any) -> int:
    """The length of a batch's first tensor, which may be sparse."""
    for item in batch if isinstance(batch, tuple | list) else (batch,):
        if isinstance(item, ARRAYS) and item.ndim:
            return len(item)
        for tensor in tensors_in(item):
            if shape := np.shape(tensor):
                return int(shape[0])
    return 1


class Scores(NamedTuple):
    """What a loss function returned, with each ``Mean`` replaced by its value."""

    loss: Any
    metrics: Mapping[str, Any]
    counts: Mapping[str, Any]
    """The count of each metric that was a ``Mean``."""

    @classmethod
    def of(cls, result: Any) -> Scores:
        """The scores in a program's result, which is the three fields or the loss alone."""
        return cls(*result) if type(result) is tuple else cls(result, {}, {})

    def numbers(self) -> dict[str, Any]:
        """The loss, and the metrics that are one number."""
        single = {name: value for name, value in self.metrics.items() if not np.shape(value)}
        return {"loss": self.loss, **single}


class StepResult(NamedTuple):
    """The results of a step, which the device may still be computing."""

    number: int
    result: Any
    tally: Any

    @property
    def values(self) -> Mapping[str, Any]:
        """The loss, and the metrics that are one number."""
        return Scores.of(self.result).numbers()


@dataclass(frozen=True)
class Means:
    """For each name, the weighted sum of its values and the sum of the weights."""

    sums: dict[str, float] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)

    def plus(self, step: StepResult, examples: int) -> Means:
        """These means with a step added, unless it was skipped. It waits for the step."""
        tally = Tally.read(step.tally)
        if tally.status != Status.OK:
            return self
        return self.plus_batch(Scores.of(step.result), tally.weight, examples)

    def plus_batch(self, scores: Scores, loss_weight: Any, examples: int) -> Means:
        """These means with a batch added. A metric with no count is weighed by ``examples``."""
        sums, weights = dict(self.sums), dict(self.weights)
        counts = {**scores.counts, "loss": loss_weight}
        for name, array in scores.numbers().items():
            value, weight = np.asarray(array).item(), np.asarray(counts.get(name, examples)).item()
            # Where no label counts, an accuracy is 0 / 0.
            if weight and not (math.isnan(value) and loss_weight == 0):
                sums[name] = sums.get(name, 0.0) + weight * value
                weights[name] = weights.get(name, 0.0) + weight
        return Means(sums, weights)

    def values(self) -> dict[str, float]:
        """The mean of each name that has had any weight. Without any, the loss is NaN."""
        means = {name: total / self.weights[name] for name, total in self.sums.items()}
        return {"loss": math.nan} | means

    def as_json(self) -> dict[str, Any]:
        return {"sums": self.sums, "weights": self.weights}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Means:
        sums, weights = saved["sums"], saved.get("weights")
        if weights is None:  # earlier files have one weight, less what each metric missed
            weights = {
                name: saved["weight"] - saved.get("missed", {}).get(name, 0) for name in sums
            }
        return cls({name: total for name, total in sums.items() if weights[name]}, dict(weights))
