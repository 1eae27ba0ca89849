"""One library on one model, in a process of its own.

So nothing is compiled or cached beforehand, and its memory is its own.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import memory, timing, zoo
from benchmarks.zoo.cases import INFERENCE_BATCHES, Case

CHECKED_STEPS = 3
STEPS = ("step", "mixed step")
TASKS = (*STEPS, *(f"batch {batch}" for batch in INFERENCE_BATCHES), "first step")
_PROCESSES = multiprocessing.get_context("forkserver")


def import_once(libraries: Sequence[str]) -> None:
    """Every process will start with these libraries imported, and so no clock counts an import."""
    os.environ["EAGER_IMPORT"] = "1"  # modkit imports its parts when they are first used
    os.environ["MODKIT_CACHE"] = "0"  # benchmarks.first_step times the cache on disk
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes share a GPU
    # PyTorch's first optimizer imports this. It may start CUDA, which must not precede a fork.
    lazy = ["torch._dynamo"] if "PyTorch" in libraries and jax.default_backend() == "cpu" else []
    _PROCESSES.set_forkserver_preload(
        [__name__, *(zoo.module_name(name) for name in libraries), *lazy]
    )


def keep_compiled(folder: Path) -> None:
    """Processes that start after this will keep what JAX and PyTorch compile in ``folder``."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder.resolve() / "jax")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder.resolve() / "torch")


class Contender:
    def __init__(self, library: str, case: Case, weights: dict[str, np.ndarray]) -> None:
        self.run, self.case, self.weights = zoo.runner(library), case, weights
        self.calls: dict[str, Callable[[], Any]] = {}
        jax.device_put(0.0).block_until_ready()  # starts the back end
        self.wait = self.run.start() if "torch" in library.lower() else timing.wait_for_jax
        memory.reset_peak()
        self.idle_bytes = memory.resident("RssAnon")

    def first_step(self) -> float:
        """Seconds to build the model and its optimizer, and to finish one step."""
        start = time.perf_counter()
        model = self.run.build(self.case)
        jax.block_until_ready(jax.live_arrays())
        building = time.perf_counter() - start
        model = self.run.load(model, self.weights)
        start = time.perf_counter()
        self.calls["step"] = self.run.training(model, self.case)
        float(self.calls["step"]())
        return building + time.perf_counter() - start

    def peak_bytes(self) -> int:
        """The most memory held during the next steps, beyond the idle process's."""
        memory.reset_peak()
        for _ in range(CHECKED_STEPS - 1):
            float(self.calls["step"]())
        return memory.resident("VmHWM") - memory.resident("RssFile") - self.idle_bytes

    def results(self, tasks: Sequence[str], checked: bool) -> dict[str, np.ndarray]:
        """Makes the tasks ready to time, and gives their first losses and their outputs.

        With ``checked``, the losses are those that must be the same in every library.
        """
        results = {task: self._losses(task, checked) for task in STEPS if task in tasks}
        for batch in INFERENCE_BATCHES:
            if (task := f"batch {batch}") in tasks and hasattr(self.run, "inference"):
                self.calls[task] = self.run.inference(self._loaded(self.case), self.case, batch)
                results[task] = self.run.to_numpy(self.calls[task]())
        return results

    def _losses(self, task: str, checked: bool) -> np.ndarray:
        case = replace(self.case, mixed=task == "mixed step")
        step = self.calls[task] = self.run.training(self._loaded(case), case)
        if not checked:
            return np.array([float(step())])
        if (plain := case.with_dropout(0.0)) != case:
            float(step()), float(step())
            step = self.run.training(self._loaded(plain), plain)
        return np.array([float(step()) for _ in range(CHECKED_STEPS)])

    def seconds(self, task: str, count: int) -> float:
        return timing.seconds(self.calls[task], task in STEPS, count, self.wait)

    def _loaded(self, case: Case) -> Any:
        return self.run.load(self.run.build(case), self.weights)


_contender: Contender


def _begin(*arguments: Any) -> None:
    global _contender
    _contender = Contender(*arguments)


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_contender, *arguments)


class Remote(ProcessPoolExecutor):
    """A ``Contender`` in a new process."""

    def __init__(self, library: str, case: Case, weights: dict[str, np.ndarray]) -> None:
        super().__init__(1, _PROCESSES)
        self.started = self.submit(_begin, library, case, weights)

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self.submit(_call, method, *arguments)

    def seconds(self, task: str, count: int) -> float:
        return self.ask(Contender.seconds, task, count).result()
