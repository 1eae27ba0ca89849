"""What ``Trainer(ema=)`` adds to a step: ``python -m benchmarks.averaging [case ...]``."""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

import modkit as mk
from benchmarks import tables
from benchmarks.timing import interleaved
from benchmarks.zoo import in_modkit, networks
from benchmarks.zoo.cases import CASES, RATE, Case


def stepping(case: Case, ema: float | None) -> Callable[[], jax.Array]:
    loss = networks.loss(in_modkit.LIBRARY, case)
    trainer = mk.Trainer(in_modkit.build(case), optax.adam(RATE), loss, ema=ema)
    x, y = map(jnp.asarray, case.data(case.batch))
    return lambda: trainer.step(x, y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    print(tables.markdown(["case", "step, ms", "with an EMA", "ratio"], []))
    for name in options.cases:
        calls = {"plain": stepping(CASES[name], None), "ema": stepping(CASES[name], 0.999)}
        plain, ema = interleaved(calls, options.rounds, queued=True).values()
        times = [tables.number(1e3 * seconds) for seconds in (plain, ema)]
        print(tables.row([name, *times, f"{ema / plain:.3f}"]), flush=True)


if __name__ == "__main__":
    main()
