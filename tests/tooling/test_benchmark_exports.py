import re

import jax
import pytest

import modkit as mk
from benchmarks.zoo import CASES, in_modkit, networks
from modkit import kernels

SMALL = [name for name in CASES if name.endswith("small")]
LOCATION = re.compile(r"#loc\d+")
CPU_SOURCE = re.compile(r"modkit/kernels/cpu/[\w/]+\.py")


def cpu_sources(function, arguments, platform):
    """The CPU's files that wrote any operation of the export, by its debug locations."""
    text = jax.export.export(function, platforms=[platform])(*arguments).mlir_module()
    places = dict(re.findall(r"^(#loc\d+) = (.*)", text, re.MULTILINE))
    # All engines share one trace of jnp.where, which keeps the location of its first use.
    code = re.sub(r"^#loc.*|^  func.func private @_where(?s:.*?)^  }.*", "", text, flags=re.M)
    found, pending = set(), set(LOCATION.findall(code))
    while pending:
        found |= pending
        pending = {each for name in pending for each in LOCATION.findall(places[name])} - found
    return {source for name in found for source in CPU_SOURCE.findall(places[name])}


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
