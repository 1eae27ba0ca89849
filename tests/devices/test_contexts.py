import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit import devices, kernels, nn, types
from modkit.errors import ArgumentError, ArgumentTypeError


def test_a_name_a_device_and_a_context_give_the_same_context():
    first = jax.devices("cpu")[0]
    context = devices.device("cpu")
    assert isinstance(context, devices.CPUContext)
    assert context.jax_device == first
    assert context == devices.device("cpu:0") == devices.device(first) == devices.device(context)


def test_every_device_is_found_by_its_own_name():
    for each in jax.local_devices():
        assert devices.device(str(devices.device(each))).jax_device == each


@pytest.mark.parametrize("name", ["cpu:99", "cpu:-1", "cpu:", "abacus", ""])
def test_a_missing_device_lists_those_present(name):
    with pytest.raises(ArgumentError, match=r"there is no device .*; present: .*cpu:0"):
        devices.device(name)


def test_a_number_is_no_device():
    with pytest.raises(ArgumentTypeError, match="got 0"):
        devices.device(0)


def test_a_context_is_of_its_platforms_kind():
    context = mk.device(jax.devices()[0])
    name = {"cpu": "CPUContext", "gpu": "GPUContext", "tpu": "TPUContext"}[jax.default_backend()]
    assert types.type_info(context).name == name
    every = types.kinds(devices.DeviceContext)[1:]
    assert [info.name for info in every if info.kind.classof(context)] == [name]


def test_pinned_memory_has_a_context_of_its_own():
    pinned = mk.device("pinned")
    assert devices.GPUPinnedContext.classof(pinned)
    assert (pinned.jax_device, pinned.memory_kind) == (jax.devices()[0], "pinned_host")
    assert str(pinned) == f"{jax.default_backend()}_pinned:0"
    assert mk.device(str(pinned)) == pinned != mk.device(jax.devices()[0])


def test_contexts_are_the_engines_of_the_kernel_lists():
    op, here = kernels.Linear((3,), (2, 3), np.dtype("float32")), mk.device(jax.devices()[0])
    engines = [here, mk.device("pinned"), devices.TPUContext, devices.XPUContext]
    names = [kernels.explain(op, engine=engine).engine for engine in engines]
    assert names == [jax.default_backend(), jax.default_backend(), "tpu", "other"]


@pytest.mark.parametrize("here", [True, False])
def test_an_implementation_runs_only_on_its_kind_of_device(here):
    engine = type(mk.device(jax.devices()[0])) if here else devices.CustomContext

    def sevens(op, *operands):
        return jnp.full(op.out_shape, 7, op.out_dtype)

    own = kernels.register(kernels.Implementation("sevens", kernels.Linear, sevens, engine=engine))
    try:
        assert nn.functional.linear(np.ones(2), np.ones(2)) == (7 if here else 2)
    finally:
        kernels.unregister(own)
