import re

import jax
import pytest

import modkit as mk
from benchmarks.zoo import CASES, in_modkit, networks
from modkit import kernels

SMALL = [name for name in CASES if name.endswith("small")]
CPU_SOURCE = re.compile(r"modkit/kernels/cpu/[\w/]+\.py")


@pytest.fixture(autouse=True)
def innermost_frames_only():
    """JAX shares the trace of a function like ``jnp.where``, with the callers of its first use."""
    before = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 1)
    yield
    jax.config.update("jax_traceback_in_locations_limit", before)


def cpu_sources(function, arguments, platform):
    """The CPU's files that wrote any operation of the export, by its debug locations."""
    exported = jax.export.export(function, platforms=[platform])(*arguments)
    return set(CPU_SOURCE.findall(exported.mlir_module()))


@pytest.mark.parametrize("name", SMALL)
def test_no_cpu_formulation_reaches_an_accelerator(name):
    case = CASES[name].with_dropout(0.1)
    model, loss = in_modkit.build(case), networks.loss(in_modkit.LIBRARY, case)
    train, params, buffers = mk.functional(model)
    infer, _, _ = mk.functional(model.eval())

    @jax.jit
    def both(params, buffers, key, x, y):
        def objective(params):
            return loss(lambda x: train(params, buffers, key, x)[0], x, y)

        # These let in every kernel that a Trainer and a holder would choose.
        with kernels.attributes(derivatives="reverse"):
            gradients = jax.grad(objective)(params)
        with kernels.attributes(derivatives="none"):
            return gradients, infer(params, buffers, None, x)[0]

    arguments = params, buffers, jax.random.key(0), *case.data(case.batch)
    assert not cpu_sources(both, arguments, "cuda")
    assert not cpu_sources(both, arguments, "tpu")
    assert cpu_sources(both, arguments, "cpu")
