"""Score the shape checker on mutants of the models in ``models/``.

    python -m tests.shapes.mutation_score [--each N] [--seed N] [--real] [MODEL ...]

A model is any file with a ``main()`` that builds and calls it. Each mutant is run for the truth.
"""

import argparse
import contextlib
import io
import random
import signal
import sys
import types
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import modkit as mk
from tests.shapes.checking import check
from tests.shapes.mutants import mutants

MODELS = Path(__file__).with_name("models")
REQUIRED = 0.95
_CPU_SECONDS = 60
_NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, mk.StateError)


class Endless(BaseException):
    """A mutant that does not finish has no truth."""


@dataclass
class Score:
    caught: int = 0
    ran: int = 0
    missed: list[str] = field(default_factory=list)
    false_alarms: list[str] = field(default_factory=list)

    def __add__(self, other):
        return Score(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def rate(self):
        return self.caught / max(self.caught + len(self.missed), 1)

    def __str__(self):
        failing = self.caught + len(self.missed)
        return (
            f"caught {self.caught} of {failing} that fail ({self.rate:.1%}), "
            f"{len(self.false_alarms)} false alarms in {self.ran} that run"
        )


def failure(source, real=False):
    """What ``main()`` raises, or None.

    Unless ``real``, it runs under `jax.eval_shape`, which compiles nothing, and only code that
    needs values is run again with them. An id that is out of range then goes unseen.
    """
    module = types.ModuleType("mutant")

    def run():
        with mk.rng(jax.random.key(0)):
            exec(compile(source, "mutant.py", "exec"), vars(module))
            module.main()

    def stop(signum, frame):
        raise Endless

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    # Dataclasses look their module up by name.
    sys.modules["mutant"] = module
    # Initialisers refuse to run under a transform, where their values would be drawn only once.
    entropy = mock.patch(
        "modkit.core.state.random._host_entropy", return_value=np.random.SeedSequence(0)
    )
    try:
        with (
            entropy,
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            run() if real else jax.eval_shape(run)
    except Exception as error:
        return (
            failure(source, real=True) if isinstance(error, _NEEDS_VALUES) and not real else error
        )
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
        sys.modules.pop("mutant", None)
    return None


def errors(source):
    """The checker's errors for a module, with the codes that are on by default."""
    return [finding for finding in check(source) if finding.severity == "error"]


def score(path, each=None, seed=0, real=False):
    """Score one model on ``each`` of its mutants, or on all."""
    source = path.read_text()
    real = real or failure(source) is not None
    if real and (error := failure(source, real)):
        raise error
    if found := errors(source):
        # Its mutants would all count as caught.
        return Score(ran=1, false_alarms=[f"{path.stem} as written: {f}" for f in found])
    chosen = mutants(source)
    if each is not None and each < len(chosen):
        chosen = random.Random(f"{path.stem} {seed}").sample(chosen, each)
    result = Score()
    for mutant in sorted(chosen, key=lambda mutant: mutant.line):
        with contextlib.suppress(Endless):
            error, found = failure(mutant.source, real), errors(mutant.source)
            alarms = [f for f in found if f.code == "shape"]
            if alarms and error is None and not real:
                error = failure(mutant.source, real=True)
            if error is None:
                result.ran += 1
                result.false_alarms += [f"{path.stem} {mutant}: {f.message}" for f in alarms[:1]]
            elif found:
                result.caught += 1
            else:
                cause = f"{type(error).__name__}: {error}".splitlines()[0][:160]
                result.missed.append(f"{path.stem} {mutant}: {cause}")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help="names in models/, or paths; all by default")
    parser.add_argument("--each", type=int, help="mutants of each model; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--real", action="store_true", help="compute values too; much slower")
    args = parser.parse_args()
    paths = [Path(m) if m.endswith(".py") else MODELS / f"{m}.py" for m in args.models]
    total = Score()
    for path in paths or sorted(MODELS.glob("*.py")):
        result = score(path, args.each, args.seed, args.real)
        print(f"{path.stem}: {result}", flush=True)
        for label, lines in (("MISSED", result.missed), ("FALSE ALARM", result.false_alarms)):
            for line in lines:
                print(f"  {label} {line}")
        total += result
    print(f"total: {total}")
    return int(total.rate < REQUIRED or bool(total.false_alarms))


if __name__ == "__main__":
    sys.exit(main())
