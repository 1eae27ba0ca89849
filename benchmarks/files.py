"""Saving and loading 1 GiB, against safetensors alone: python -m benchmarks.files

The files go in the temporary folder, which TMPDIR sets. It needs Linux and glibc.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import safetensors.flax
import safetensors.numpy

import modkit as mk
from benchmarks.memory import reset_peak, resident

GIB = 2**30
STATISTICS: dict[str, Callable[[list[float]], float]] = {"best": min, "median": statistics.median}


class Weights(mk.Module):
    def __init__(self, count: int) -> None:
        rng = np.random.default_rng(0)
        for index in range(count):
            setattr(self, f"w{index}", mk.Parameter(rng.random(GIB // 4 // count, np.float32)))


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def measure(call: Callable[[], object]) -> tuple[float, float]:
    """The seconds, and the peak GiB of memory beyond what was in use before."""
    reset_peak()
    before, start = resident("VmRSS"), time.perf_counter()
    result = jax.block_until_ready(call())
    seconds = time.perf_counter() - start
    del result  # freed off the clock
    return seconds, (resident("VmHWM") - before) / GIB


def compare(calls: dict[str, Callable[[], object]], rounds: int) -> None:
    """Print each call's times, over rounds in shuffled order. The first call is modkit's."""
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(calls), len(calls)):
            samples[name].append(measure(calls[name]))
    times = {name: [seconds for seconds, _ in runs] for name, runs in samples.items()}
    ours = next(iter(times.values()))
    for name, runs in samples.items():
        cells = [
            f"{label} {pick(times[name]):.2f} s (modkit {pick(ours) / pick(times[name]):.2f}x)"
            for label, pick in STATISTICS.items()
        ]
        peak = max(peak for _, peak in runs)
        print(f"{name:28}", *cells, f"peak +{peak:.2f} GiB", sep="   ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    model = Weights(options.tensors)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")

        def save_alone() -> None:
            arrays = {name: np.asarray(array) for name, array in model.state_dict().items()}
            safetensors.numpy.save_file(arrays, theirs)
            flush(theirs)
            flush(theirs.parent)

        def load() -> object:
            old = model.state_dict()
            mk.load(model, ours)
            return old, model.state_dict()

        saves: dict[str, Callable[[], object]] = {
            "mk.save": lambda: mk.save(model, ours),
            "safetensors.numpy.save_file": save_alone,
        }
        for save in saves.values():  # so that every timed save replaces a file
            save()
        compare(saves, options.rounds)
        loads: dict[str, Callable[[], object]] = {
            "mk.load": load,
            "safetensors.numpy.load_file": lambda: safetensors.numpy.load_file(theirs),
            "safetensors.flax.load_file": lambda: safetensors.flax.load_file(theirs),
        }
        compare(loads, options.rounds)


if __name__ == "__main__":
    main()
