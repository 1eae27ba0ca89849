"""Counts the kernels that a training step launches on an H100: python -m benchmarks.launches

It needs no GPU, but XLA's compiler for one: pip install 'jax[cuda13]==0.10.2' flax. A count is not
a time. The steps are in float32, since cuDNN's attention compiles only where there is a GPU.
"""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from benchmarks import tables, zoo
from benchmarks.zoo.cases import Case, named
from modkit.core.jit.runners import Runner

_FREE = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier"}
_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Autotuning needs a GPU, and Triton's products need autotuning."""


class _LoweredError(Exception):
    """Stops a step at its compiled call, which has been lowered and cannot run here."""


def lowered_step(library: str, case: Case) -> jax.stages.Lowered:
    """The library's training step, traced as it would be with its weights on an H100."""
    config = Path(__file__).with_name("h100.txtpb").read_text()
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1")
    h100 = jax.sharding.SingleDeviceSharding(topology.devices[0])
    run, jit, found = zoo.runner(library), jax.jit, []

    def lowering_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        def lower(*arguments: Any) -> None:
            like = jax.eval_shape(lambda arrays: arrays, arguments)
            types = jax.tree.map(lambda each: each.update(sharding=h100), like)
            found.append(jit(function, **options).lower(*types))
            raise _LoweredError

        is_step = options.get("donate_argnums", ()) != ()
        return mock.Mock(side_effect=lower, trace=lower) if is_step else jit(function, **options)

    model = run.build(case)
    with (
        mock.patch("modkit.kernels.dispatching.run.backends", return_value=["cuda"]),
        mock.patch(
            "modkit.training.optimizer.state.OptimizerState.on_cpu",
            mock.PropertyMock(return_value=False),
            create=True,
        ),
        mock.patch("modkit.core.jit.compiler.with_scratch", lambda _, *rest: Runner(*rest)),
        mock.patch("jax.default_backend", return_value="gpu"),
        mock.patch("jax.jit", lowering_jit),
        suppress(_LoweredError),
    ):
        run.training(model, case)()
    return found[0]


def launches(program: str) -> Counter[str]:
    """The operations of an optimised HLO module that do work. A loop's body counts once."""
    called = r" (?!call\()[a-z-]+\(.*?(?:calls|to_apply|select|scatter)=(%[\w.-]+)"
    inner = set(re.findall(called, program))
    computations = re.findall(r"(?ms)^(?:ENTRY )?(%[\w.-]+) [^\n]*\{\n(.*?)^\}", program)
    work = "".join(body for name, body in computations if name not in inner)
    kinds = re.findall(r"(?m)^\s+(?:ROOT )?%\S+ = .*?[\]})] ([a-z-]+)\(", work)
    return Counter(kind for kind in kinds if kind not in _FREE)


def is_within_budget(ours: int, flax: int) -> bool:
    """Whether a step has at most 5% more launches than Flax's, or 4 more."""
    return ours <= max(1.05 * flax, flax + 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only cases named with one of these")
    options = parser.parse_args()
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    os.environ["MODKIT_CACHE"] = "0"
    jax.config.update("jax_platforms", "cpu")
    print(tables.markdown(["launches in a step", "modkit", "Flax", "within budget"], []))
    passed = True
    for name, case in named(options.words).items():
        steps = (lowered_step(n, case) for n in ("modkit", "Flax"))
        ours, flax = (launches(step.compile(_OPTIONS).as_text()).total() for step in steps)
        passed &= (within := is_within_budget(ours, flax))
        print(tables.row([name, str(ours), str(flax), "yes" if within else "**no**"]), flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
