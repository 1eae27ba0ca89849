"""The kernels under JAX's transforms, and compiled for other platforms."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import lax

from modkit import kernels
from tests.kernels.networks import WEIGHT, X, in_plain_jax, on_kernels
from tests.kernels.oracles import assert_close


def penalised(f):
    return jax.grad(lambda w, x: sum((g**2).sum() for g in jax.grad(f, (0, 1))(w, x)), (0, 1))


def scanned(f):
    return jax.grad(lambda w, x: lax.map(jax.checkpoint(lambda x: f(w, x)), x[:, None]).sum())


TRANSFORMS = {
    "jvp": lambda f: lambda w, x: jax.jvp(f, (w, x), (w, x)),
    "hessian": lambda f: jax.hessian(f, 1),
    "reverse over reverse": penalised,
    "per-example gradients": lambda f: jax.vmap(jax.grad(lambda w, x: f(w, x[None])), (None, 0)),
    "an ensemble": lambda f: lambda w, x: jax.vmap(jax.grad(f), (4, None))(w[..., None], x),
    "remat in a scan": scanned,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_agrees_with_plain_jax(name):
    both = kernels.jit(lambda *a: [TRANSFORMS[name](f)(*a) for f in (on_kernels, in_plain_jax)])
    jax.tree.map(assert_close, *jax.device_get(both(WEIGHT, X)))


def test_it_runs_with_jit_disabled():
    with jax.disable_jit():
        assert_close(on_kernels(WEIGHT, X), np.asarray(jax.jit(in_plain_jax)(WEIGHT, X)))


def exported(*platforms, x=X):
    return jax.export.export(jax.jit(jax.grad(on_kernels)), platforms=platforms)(WEIGHT, x)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "rocm", "tpu"])
def test_the_choice_follows_the_platform_compiled_for(platform):
    text = exported(platform).mlir_module()
    assert ("optimization_barrier" in text) == (platform != "tpu")
    assert ("reduce_window" in text) == (platform != "cpu")


def test_an_export_for_several_platforms_and_any_batch_runs():
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2, 4, 4"), X.dtype)
    got = exported("cpu", "cuda", "tpu", x=batch).call(WEIGHT, X)
    assert_close(got, np.asarray(jax.jit(jax.grad(in_plain_jax))(WEIGHT, X)))


def test_precision_reaches_the_backward_pass():
    step = jax.jit(jax.grad(kernels.attributes(precision="high")(on_kernels), (0, 1)))
    text = jax.export.export(step, platforms=["cuda"])(WEIGHT, X).mlir_module()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert ["precision HIGH>" in line for line in convolutions] == [True] * 3


def test_a_batch_split_over_two_devices():
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-W", "error", "-m", "tests.kernels.on_two_devices"]
    root = Path(__file__).parents[3]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
