"""Times features alone and in pairs, at two sizes: python -m benchmarks.pairs

A pair that costs much more than its two features do alone shows that they get in each other's way.
"""

import argparse
from collections.abc import Callable, Collection
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import modkit as mk
from benchmarks import tables, timing
from modkit import nn

FEATURES = ("accumulate", "ema", "lora", "autocast", "capture", "scan", "sparse", "remat")
SIZES = {"usual": (128, 5_000), "10x parameters": (405, 16_000)}
"""The width, and the rows of the table."""
DEPTH, BATCH, CLASSES, ROUNDS, SHOWN = 4, 256, 10, 5, 5


class Network(mk.Module):
    def __init__(self, on: Collection[str], width: int, rows: int) -> None:
        def block() -> mk.Module:
            layer = nn.Sequential(nn.Linear(width, width), nn.Tanh())
            return nn.Remat(layer) if "remat" in on else layer

        self.table = nn.Embedding(rows, width, sparse="sparse" in on)
        self.blocks, self.head = nn.Repeat(block, DEPTH), nn.Linear(width, CLASSES)
        self.looped = "scan" in on

    def forward(self, ids: jax.Array) -> jax.Array:
        x = self.table(ids)
        if self.looped:
            return self.head(mk.scan(lambda x, _: (self.blocks(x), None), x, None, length=2)[0])
        return self.head(self.blocks(self.blocks(x)))


def calls(on: Collection[str], width: int, rows: int) -> dict[str, Callable[[], Any]]:
    """A call through each interface, with these features on."""
    model = Network(on, width, rows)
    if "lora" in on:
        nn.utils.lora(model, "blocks.*", rank=8, alpha=16).table.unfreeze()
    ids = jnp.asarray(np.random.default_rng(0).integers(rows, size=BATCH))
    labels = ids % CLASSES

    def loss(model: Network, ids: jax.Array, labels: jax.Array) -> jax.Array:
        with mk.autocast(jnp.bfloat16 if "autocast" in on else jnp.float32):
            if "capture" not in on:
                return nn.functional.cross_entropy(model(ids), labels)
            with mk.capture(model, "table") as seen:
                total = nn.functional.cross_entropy(model(ids), labels)
            return total + jnp.square(seen["table"]).mean()

    options = {"accumulate": 4 if "accumulate" in on else 1, "ema": 0.99 if "ema" in on else None}
    trainer = mk.Trainer(model, optax.adam(1e-5), loss, **options)
    held = mk.ModuleHolder(model.clone()).compiled(loss)
    return {
        "eager": lambda: loss(model, ids, labels),
        "holder": lambda: held(ids, labels),
        "step": lambda: trainer.step(ids, labels),
    }


def report(size: str) -> str:
    """Each feature's time, and the pairs that add most beyond what their features add alone."""
    sets = [on for count in range(3) for on in combinations(FEATURES, count)]
    made = {on: calls(on, *SIZES[size]) for on in sets}
    rows: dict[tuple[str, ...], list[str]] = {}
    lines = []
    for way in made[()]:
        rivals = {on: each[way] for on, each in made.items()}
        times = timing.interleaved(rivals, ROUNDS, queued=way == "step")
        for on in sets[: 1 + len(FEATURES)]:
            rows.setdefault(on, [*on] or ["none"]).append(tables.number(1e3 * times[on]))
        expected = {
            (a, b): max(times[a,] + times[b,] - times[()], times[a,], times[b,])
            for a, b in combinations(FEATURES, 2)
        }
        worst = sorted(expected, key=lambda pair: expected[pair] / times[pair])[:SHOWN]
        cells = (f"{' + '.join(pair)} {times[pair] / expected[pair]:.2f}x" for pair in worst)
        lines.append(f"- {way}: {', '.join(cells)}")
    return "\n".join([tables.markdown([f"{size}, ms", *made[()]], rows.values()), "", *lines, ""])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for size in SIZES:
        print(report(size), flush=True)


if __name__ == "__main__":
    main()
