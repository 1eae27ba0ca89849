"""Times modkit beside Flax, Equinox and PyTorch: ``python -m benchmarks.models [word ...]``.

Words pick the cases whose names contain one of them.
"""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import cnn, mlp, sparse
from benchmarks.timing import interleaved
from modkit import nn

CASES: dict[str, Callable[[], Mapping[str, Callable[[], Any]]]] = {
    "call, MLP of 4 layers": partial(mlp.calls, 4),
    "call, MLP of 24 layers": partial(mlp.calls, 24),
    "step, MLP of 4 layers": partial(mlp.steps, 4),
    "step, MLP of 24 layers": partial(mlp.steps, 24),
    "step, CNN 32-64, batch 64": partial(cnn.steps, (32, 64), 64),
    "step, CNN 16-32-64, batch 32": partial(cnn.steps, (16, 32, 64), 32),
    "step, 4,096 rows of a million": partial(sparse.steps, 4096),
}


def check_agreement(calls: Mapping[str, Callable[[], Any]]) -> None:
    """All start from the same weights, so their first few results must be the same."""
    with jax.default_matmul_precision("highest"):
        results = {
            name: [np.array(call().tolist()) for _ in range(3)] for name, call in calls.items()
        }
    for name, result in results.items():
        np.testing.assert_allclose(result, results["modkit"], rtol=5e-3, atol=1e-5, err_msg=name)


def building() -> float:
    """Seconds to build a model of ten million parameters."""
    start = time.perf_counter()
    model = nn.Sequential(*(nn.Linear(1000, 1000) for _ in range(10)))
    jax.block_until_ready(model.state_dict())
    return time.perf_counter() - start


def main(words: list[str]) -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"building 10 million parameters: {building():.3f} s")
    for title, make in CASES.items():
        if not words or any(word in title for word in words):
            calls = dict(make())
            if jax.default_backend() != "cpu":
                del calls["PyTorch"]  # its tensors are on the CPU
            check_agreement(calls)
            columns = interleaved(calls, queued=True), interleaved(calls)
            print(f"\n{title:30}{'in a loop':>21}{'waiting for each':>21}")
            for name in calls:
                cells = (f"{t[name] * 1e6:10,.0f} µs{t[name] / t['modkit']:7.2f}x" for t in columns)
                print(f"  {name:28}{''.join(cells)}")


if __name__ == "__main__":
    main(sys.argv[1:])
