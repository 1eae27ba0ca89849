"""Times whole models in modkit, Flax, Equinox and PyTorch: python -m benchmarks.models

It runs on JAX's default device, and needs Linux and glibc. Most of its time is compiling. To do
that while the machine is still busy, run it with `--cache FOLDER --rounds 0`, which also checks
that the libraries agree, and later with `--cache FOLDER --unchecked`.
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
from benchmarks.contender import STEPS, TASKS, Contender, Remote, import_once, keep_compiled
from benchmarks.zoo.cases import CASES, GPU_CASES, Case, named

PACKAGES = {"Flax": "flax", "Equinox": "equinox", "PyTorch": "torch"}
BURST = 0.08
BFLOAT16 = 3e-2
"""The tolerance for a loss from products in bfloat16, which each library rounds in other places."""


def check_agreement(results: dict[str, dict[str, np.ndarray]], tolerance: float) -> None:
    """Each library against modkit. ``tolerance`` is a fraction of the largest value."""
    for library, theirs in results.items():
        for task, values in theirs.items():
            ours = results["modkit"][task]
            allowed = (BFLOAT16 if task == "mixed step" else tolerance) * np.abs(ours).max()
            if task in STEPS:
                # Adam's first steps follow the gradient's sign, which rounding decides near zero.
                allowed = allowed + 0.05 * np.abs(ours - ours[0])
            error = np.abs(values - ours)
            if not (error <= allowed).all():
                raise AssertionError(f"{library} differs by {error.max():.2g} in {task!r}")


def together(remotes: dict[str, Remote], *question: Any) -> dict[str, Any]:
    """Each one's answer. They work at the same time."""
    futures = {name: remote.ask(*question) for name, remote in remotes.items()}
    return {name: future.result() for name, future in futures.items()}


def measure(
    case: Case, libraries: list[str], rounds: int, tasks: list[str], checked: bool
) -> dict[str, dict[str, float]]:
    """Each figure, for each library."""
    weights, gpu = zoo.runner("modkit").weights(case), jax.default_backend() == "gpu"
    with ExitStack() as stack:
        remotes = {n: stack.enter_context(Remote(n, case, weights)) for n in libraries}
        for remote in remotes.values():
            remote.started.result()
        figures: dict[str, dict[str, float]] = {}
        if "first step" in tasks:
            first = {n: r for n, r in remotes.items() if n != zoo.COMPILED_TORCH}
            figures["first step"] = {
                name: remote.ask(Contender.first_step).result() for name, remote in first.items()
            }
            if not gpu:
                figures["memory"] = together(first, Contender.peak_bytes)
        results = together(remotes, Contender.results, tasks, checked)
        if checked:
            check_agreement(results, 2e-2 if gpu else 2e-4)  # a GPU multiplies in TensorFloat-32
        timers = {
            (task, name): partial(remote.seconds, task)
            for task in (results["modkit"] if rounds else ())
            for name, remote in remotes.items()
            if task in results[name]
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


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only cases named with one of these")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument(
        "--torch-compile",
        nargs="+",
        default=[],
        metavar="WORD",
        help="the cases whose steps are timed under torch.compile too, which is slow to start",
    )
    parser.add_argument("--rounds", type=int, default=5, help="0 compiles and checks, untimed")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--cache", type=Path, help="keeps compiled programs; no first step is timed with it"
    )
    parser.add_argument("--unchecked", action="store_true", help="do not compare the results")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/models.json"),
        help="rewritten after each case; python -m benchmarks.tables prints it",
    )
    options = parser.parse_args()
    if not named(options.words):
        parser.error(f"no case has those words; the cases are {', '.join(CASES | GPU_CASES)}")
    return options


def main() -> int:
    options = arguments()
    tasks, compiled = options.tasks, named(options.torch_compile)
    if options.cache:
        keep_compiled(options.cache)
        tasks = [task for task in tasks if task != "first step"]
    import_once(["modkit", *options.peers])
    versions = [f"JAX {jax.__version__}", *(f"{n} {version(PACKAGES[n])}" for n in options.peers)]
    setting = f"{', '.join(versions)} on {jax.devices()[0].device_kind}"
    cases: dict[str, Any] = {}
    failed = False
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name, case in named(options.words).items():
        libraries = ["modkit", *options.peers, *[zoo.COMPILED_TORCH] * (name in compiled)]
        try:
            figures = measure(case, libraries, options.rounds, tasks, not options.unchecked)
            if "step" in figures and jax.default_backend() == "cpu":
                figures["share"] = {"modkit": share_of_peak(case, figures["step"]["modkit"])}
        except Exception:  # the other cases are still worth their time
            print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
            failed = True
            continue
        print(tables.line(name, figures), file=sys.stderr)
        if figures:
            cases[name] = figures
            options.output.write_text(json.dumps({"setting": setting, "cases": cases}, indent=1))
    if cases:
        print(tables.report(setting, cases))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
