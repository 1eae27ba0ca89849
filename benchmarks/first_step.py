"""Times the first step with an empty cache and a full one: python -m benchmarks.first_step

A first step counts building the model and its optimizer, compiling, and one step, but no imports.
modkit uses its own cache on disk. The peers get JAX's persistent cache, set to keep every program.
It needs Linux.
"""

import argparse
import os
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import jax
import numpy as np

from benchmarks import zoo
from benchmarks.contender import Contender, Remote, import_once
from benchmarks.zoo.cases import CASES, Case

PEERS = ("Flax", "Equinox")
Times = dict[str, tuple[float, float]]
"""For each library: seconds with an empty cache, and in a second process."""


def first_step(contender: Contender, library: str, cache: str) -> tuple[float, float]:
    """Its seconds and the loss of the step after it, with programs kept in this folder."""
    if library == "modkit":
        os.environ.update(MODKIT_CACHE="1", XDG_CACHE_HOME=cache)
    jax.config.update("jax_compilation_cache_dir", None if library == "modkit" else cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return contender.first_step(), float(contender.calls["step"]())


def measure(case: Case, libraries: list[str]) -> Times:
    weights, times = zoo.runner("modkit").weights(case), {}
    for library in libraries:
        runs = []
        with TemporaryDirectory() as cache:
            for _ in range(2):
                with Remote(library, case, weights) as remote:
                    runs.append(remote.ask(first_step, library, cache).result())
        (empty, loss), (second, again) = runs
        if not case.sizes.get("dropout"):  # the program from the disk must be the same one
            np.testing.assert_allclose(again, loss, rtol=1e-5)
        times[library] = empty, second
    return times


def row(name: str, times: Times) -> str:
    """A line of a Markdown table, with modkit's lead over the faster peer."""
    cells = [name]
    for ours, *theirs in zip(*times.values(), strict=True):
        cells.append(" / ".join(f"{seconds:.2f}" for seconds in (ours, *theirs)))
        cells.append(f"{min(theirs) / ours:.2f}" if theirs else "")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=["small"], help="cases named with one of these")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words)]
    if not names:
        parser.error(f"no case has one of those words; the cases are {', '.join(CASES)}")
    libraries = ["modkit", *options.peers]
    import_once(libraries)
    print(f"| {' / '.join(libraries)} | empty cache, s | vs JAX | second process, s | vs JAX |")
    print("|---|---|---|---|---|")
    rows = []
    for name in names:
        rows.append(measure(CASES[name], libraries))
        print(row(name, rows[-1]), flush=True)
    means: Times = {}
    for library in libraries:
        empty, second = map(geometric_mean, zip(*(times[library] for times in rows), strict=True))
        means[library] = empty, second
    print(row("geometric mean", means))


if __name__ == "__main__":
    main()
