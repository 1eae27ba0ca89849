"""The memory that ``mk.load`` needs to fill an abstract model on four simulated CPU devices.

    python -m benchmarks.sharded_load [--width 4096] [--layers 8]

On a CPU the shards are in the host's memory too, so the figure is the peak beyond them. It needs
Linux.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import modkit as mk
from benchmarks.memory import reset_peak, resident
from modkit import nn

CASES: dict[str, tuple[jax.sharding.PartitionSpec, Any, bool]] = {
    "by rows": (jax.P("x"), np.float32, False),
    "by columns": (jax.P(None, "x"), np.float32, False),
    "by columns, as bfloat16": (jax.P(None, "x"), jax.numpy.bfloat16, False),
    "by columns, ends tied": (jax.P(None, "x"), np.float32, True),
}


def build(width: int, layers: int, tied: bool) -> nn.ModuleList[nn.Linear]:
    model = nn.ModuleList([nn.Linear(width, width, bias=False) for _ in range(layers)])
    if tied:
        model[-1].weight = model[0].weight
    return model


def beyond_the_shards(path: Path, width: int, layers: int, case: str) -> float:
    """The load's peak memory, less the shards, in units of the file's largest tensor."""
    spec, dtype, tied = CASES[case]
    with mk.abstract():
        model = build(width, layers, tied).to(dtype)
    mk.shard(model, jax.make_mesh((4,), ("x",)), {"*": spec})
    reset_peak()
    before = resident("VmRSS")
    mk.load(model, path)
    shards = sum(weight.value.nbytes for weight in model.parameters())
    return (resident("VmHWM") - before - shards) / (4 * width * width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=8)
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 4)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        mk.save(build(options.width, options.layers, tied=True), path)
        print("| split | peak beyond the shards, in largest tensors |\n|---|---|")
        for case in CASES:
            print(
                f"| {case} | {beyond_the_shards(path, options.width, options.layers, case):.2f} |"
            )


if __name__ == "__main__":
    main()
