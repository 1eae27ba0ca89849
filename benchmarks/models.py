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

import modkit as mk
from benchmarks import tables, timing, zoo
from benchmarks.contender import STEPS, TASKS, Contender, Remote, import_once
from benchmarks.zoo.cases import CASES, GPU_CASES, Case

PACKAGES = {"Flax": "flax", "Equinox": "equinox", "PyTorch": "torch", zoo.COMPILED_TORCH: "torch"}
BURST = 0.08
BFLOAT16 = 3e-2
"""The tolerance for a loss from products in bfloat16, which each library rounds in other places."""


def check_agreement(results: dict[str, dict[str, np.ndarray]], tolerance: float) -> None:
    """Each library against modkit. ``tolerance`` is a fraction of the largest value."""
    for library, theirs in results.items():
        for task, ours in results["modkit"].items():
            allowed = (BFLOAT16 if task == "mixed step" else tolerance) * np.abs(ours).max()
            if task in STEPS:
                # Adam's first steps follow the gradient's sign, which rounding decides near zero.
                allowed = allowed + 0.05 * np.abs(ours - ours[0])
            error = np.abs(theirs[task] - ours)
            if not (error <= allowed).all():
                raise AssertionError(f"{library} differs by {error.max():.2g} in {task!r}")


def measure(
    case: Case, libraries: list[str], rounds: int, tasks: list[str]
) -> dict[str, dict[str, float]]:
    """Each figure, for each library."""
    weights, gpu = zoo.runner("modkit").weights(case), jax.default_backend() == "gpu"
    with ExitStack() as stack:
        remotes = {n: stack.enter_context(Remote(n, case, weights)) for n in libraries}

        def together(*question: Any) -> dict[str, Any]:
            futures = {name: remote.ask(*question) for name, remote in remotes.items()}
            return {name: future.result() for name, future in futures.items()}

        for remote in remotes.values():
            remote.started.result()
        figures: dict[str, dict[str, float]] = {}
        if "first step" in tasks:
            in_turn = {n: r.ask(Contender.first_step).result() for n, r in remotes.items()}
            figures["first step"] = in_turn
            if not gpu:
                figures["memory"] = together(Contender.peak_bytes)
        results = together(Contender.results, tasks)
        check_agreement(results, 2e-2 if gpu else 2e-4)  # a GPU multiplies in TensorFloat-32
        timers = {
            (task, name): partial(remote.seconds, task)
            for task in results["modkit"]
            for name, remote in remotes.items()
        }
        for (task, name), seconds in timing.in_turns(timers, rounds, BURST).items():
            figures.setdefault(task, {})[name] = seconds
    return figures


def share_of_peak(case: Case, seconds: float) -> float:
    """The time of a step's float32 products at the rate of one large product, over the step's."""
    model = zoo.runner("modkit").build(case)
    flops = 3 * int(mk.summary(model, case.data(case.batch)[0]).flops)  # two gradients for each
    square, product = jax.numpy.ones((1024, 1024)), jax.jit(jax.numpy.matmul)
    rate = 2 * 1024**3 / timing.interleaved({"": lambda: product(square, square)}, 5)[""]
    return flops / rate / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only cases named with one of these")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(zoo.MODULES)[1:])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/models.json"),
        help="rewritten after each case; python -m benchmarks.tables prints it",
    )
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words)]
    names += [name for name in GPU_CASES if name in options.words]
    if not names:
        parser.error(
            f"no case has one of those words; the cases are {', '.join(CASES | GPU_CASES)}"
        )
    libraries = ["modkit", *options.peers]
    import_once(libraries)
    versions = [f"JAX {jax.__version__}", *(f"{n} {version(PACKAGES[n])}" for n in options.peers)]
    setting = f"{', '.join(versions)} on {jax.devices()[0].device_kind}"
    cases: dict[str, Any] = {}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name in names:
        try:
            cases[name] = measure(
                (CASES | GPU_CASES)[name], libraries, options.rounds, options.tasks
            )
            if "step" in cases[name] and jax.default_backend() == "cpu":
                share = share_of_peak(CASES[name], cases[name]["step"]["modkit"])
                cases[name]["share"] = {"modkit": share}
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
