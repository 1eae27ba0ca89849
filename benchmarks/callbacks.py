"""What callbacks add to a step of ``fit``: ``python -m benchmarks.callbacks``."""

import statistics
import tempfile
import time
from collections.abc import Mapping

import jax
import numpy as np
import optax

import modkit as mk
from modkit import nn

STEPS, ROUNDS = 100, 25


class Idle(mk.callbacks.Callback):
    """Is called for every step, and reads nothing."""

    calls = 0

    def on_step(self, run: mk.callbacks.Run, values: Mapping[str, float]) -> None:
        self.calls += 1


class Reading(mk.callbacks.Callback):
    loss = 0.0

    def on_step(self, run: mk.callbacks.Run, values: Mapping[str, float]) -> None:
        self.loss = values["loss"]


def loss(model: nn.Sequential, x: jax.Array, y: jax.Array) -> jax.Array:
    return nn.functional.cross_entropy(model(x), y)


def main() -> None:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    trainer, rng = mk.Trainer(model, optax.adam(1e-4), loss), np.random.default_rng(0)
    batches = [(rng.random((128, 784), np.float32), rng.integers(10, size=128))] * STEPS
    with tempfile.TemporaryDirectory() as folder:
        cases: dict[str, list[mk.callbacks.Callback]] = {
            "none": [],
            "none, again": [],
            "three that read nothing": [Idle(), Idle(), mk.callbacks.EarlyStopping("loss")],
            "TensorBoard": [mk.callbacks.TensorBoard(folder)],
            "one that reads every loss": [Reading()],
        }
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(ROUNDS):
            for name in rng.permutation(list(cases)):
                start = time.perf_counter()
                trainer.fit(batches, callbacks=cases[name], progress=False)
                seconds[name].append((time.perf_counter() - start) / STEPS)
    print("| callbacks | median step, µs | over none |\n|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(times)
        print(
            f"| {name} | {1e6 * median:.0f} | {median / statistics.median(seconds['none']):.3f} |"
        )


if __name__ == "__main__":
    main()
