"""Times whole models in modkit, Flax, Equinox and PyTorch: python -m benchmarks.models

It runs on JAX's default device, and needs Linux and glibc.
"""

import argparse
import json
import sys
import traceback
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import tables, timing, zoo
from benchmarks.contender import Contender, Remote, import_once
from benchmarks.zoo.cases import CASES, Case

PACKAGES = {"Flax": "flax", "Equinox": "equinox", "PyTorch": "torch"}
BURST = 0.08


def check_agreement(results: dict[str, dict[str, np.ndarray]], tolerance: float) -> None:
    """Each library against modkit. ``tolerance`` is a fraction of the largest value."""
    for library, theirs in results.items():
        for task, ours in results["modkit"].items():
            allowed = tolerance * np.abs(ours).max()
            if task == "step":
                # Adam's first steps follow the gradient's sign, which rounding decides near zero.
                allowed = allowed + 0.05 * np.abs(ours - ours[0])
            error = np.abs(theirs[task] - ours)
            if not (error <= allowed).all():
                raise AssertionError(f"{library} differs by {error.max():.2g} in {task!r}")


def measure(
    case: Case, libraries: list[str], rounds: int, first_step: bool
) -> dict[str, dict[str, float]]:
    """Each figure, for each library."""
    weights, gpu = zoo.runner("modkit").weights(case), jax.default_backend() == "gpu"
    with ExitStack() as stack:
        remotes = {n: stack.enter_context(Remote(n, case, weights)) for n in libraries}

        def together(method: Any) -> dict[str, Any]:
            futures = {name: remote.ask(method) for name, remote in remotes.items()}
            return {name: future.result() for name, future in futures.items()}

        for remote in remotes.values():
            remote.started.result()
        figures = {}
        if first_step:
            in_turn = {n: r.ask(Contender.first_step).result() for n, r in remotes.items()}
            figures["first step"] = in_turn
        else:
            together(Contender.first_step)
        peaks = together(Contender.peak_bytes)
        if not gpu:
            figures["memory"] = peaks
        results = together(Contender.results)
        check_agreement(results, 2e-2 if gpu else 2e-4)  # a GPU multiplies in TensorFloat-32
        for task in results["modkit"]:
            timers = {name: partial(remote.seconds, task) for name, remote in remotes.items()}
            figures[task] = timing.in_turns(timers, rounds, BURST)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only cases named with one of these")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--no-first-step",
        dest="first_step",
        action="store_false",
        help="leave that figure out, so that the libraries can compile at the same time",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/models.json"),
        help="rewritten after each case; python -m benchmarks.tables prints it",
    )
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words)]
    if not names:
        parser.error(f"no case has one of those words; the cases are {', '.join(CASES)}")
    libraries = ["modkit", *options.peers]
    import_once(libraries)
    versions = [f"JAX {jax.__version__}", *(f"{n} {version(PACKAGES[n])}" for n in options.peers)]
    setting = f"{', '.join(versions)} on {jax.devices()[0].device_kind}"
    cases: dict[str, Any] = {}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name in names:
        try:
            cases[name] = measure(CASES[name], libraries, options.rounds, options.first_step)
        except Exception:  # the other cases are still worth their time
            print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
        else:
            options.output.write_text(json.dumps({"setting": setting, "cases": cases}, indent=1))
            print(tables.line(name, cases[name]), file=sys.stderr)
    if cases:
        print(tables.report(setting, cases))
    return int(len(cases) < len(names))


if __name__ == "__main__":
    sys.exit(main())
