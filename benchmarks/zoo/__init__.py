"""Eight models at two sizes, in four libraries.

Each library's module has ``build``, ``load``, ``training``, ``inference`` and ``to_numpy``, and is
imported only when it is asked for.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from benchmarks.zoo.cases import CASES, INFERENCE_BATCHES, Case

MODULES = {
    "modkit": "benchmarks.zoo.in_modkit",
    "Flax": "benchmarks.zoo.in_flax",
    "Equinox": "benchmarks.zoo.in_equinox",
    "PyTorch": "benchmarks.zoo.in_torch",
}
COMPILED_TORCH = "torch.compile"


def module_name(library: str) -> str:
    return "benchmarks.zoo.in_compiled_torch" if library == COMPILED_TORCH else MODULES[library]


def runner(library: str) -> ModuleType:
    return import_module(module_name(library))


def loaded(case: Case, library: str) -> Any:
    """A new model, with the weights that every library starts from."""
    run = runner(library)
    return run.load(run.build(case), runner("modkit").weights(case))


def ready(case: Case | str, library: str = "modkit") -> dict[str, Callable[[], Any]]:
    """A case's calls, for profiling: "step", "batch 1" and "batch 32". None has run yet."""
    case = CASES[case] if isinstance(case, str) else case
    run, trained, fixed = runner(library), loaded(case, library), loaded(case, library)
    inference = {f"batch {n}": run.inference(fixed, case, n) for n in INFERENCE_BATCHES}
    return {"step": run.training(trained, case), **inference}
