"""What every layer must do, on one of its generated cases. Its numbers are tested in parity/."""

import pickle
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import modkit as mk
from modkit import nn
from tests.nn.registry import registered
from tests.nn.telling import is_float, telling_case, trace
from tests.nn.ways import QUICK_COMPILE


def test_every_layer_has_cases():
    exported = {name: getattr(nn, name) for name in nn.__all__}
    layers = {
        name for name, it in exported.items() if isinstance(it, type) and hasattr(it, "forward")
    }
    assert layers == set(registered())


def assert_same(got, want, tolerance=1e-4):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def transformed(layer, args, kwargs):
    """Under bare JAX transforms: a batch of two, each by itself, and a derivative both ways."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    inputs = {i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray)}
    floats = {i: x for i, x in inputs.items() if is_float(x)}
    # A lookup has no float input, and would otherwise have no derivative to check.
    weights = {} if floats else {name: p.value for name, p in layer.named_parameters()}

    def call(changed):
        twin = layer.clone()
        for name, parameter in twin.named_parameters():
            parameter.value = changed.get(name, parameter.value)
        args, kwargs = structure.unflatten(changed.get(i, x) for i, x in enumerate(leaves))
        return twin(*args, **kwargs)

    def float_results(floats):
        return [out for out in jax.tree.leaves(call(floats)) if is_float(out)]

    def run(inputs, floats):
        other = inputs | {i: x / 2 for i, x in floats.items()}
        both = jax.tree.map(lambda *pair: jnp.stack(pair), inputs, other)
        floats = floats or weights
        direction = jax.tree.map(jnp.cos, floats)
        outputs, tangents = jax.jvp(float_results, (floats,), (direction,))
        ones = jax.tree.map(jnp.ones_like, outputs)
        (gradient,) = jax.vjp(float_results, floats)[1](ones)
        backward = sum(jnp.vdot(gradient[i], direction[i]) for i in floats)
        return jax.vmap(call)(both), call(other), sum(t.sum() for t in tangents), backward

    return jax.jit(run, compiler_options=QUICK_COMPILE)(inputs, floats)


@pytest.mark.parametrize("name", registered())
def test_layer_works_every_way_that_it_can_be_called(name, seeded):
    case = telling_case(name)
    print(case)
    layer = case.build(nn).eval()
    args, kwargs = case.arguments()
    eager = layer(*args, **kwargs)

    assert_same(mk.ModuleHolder(layer)(*args, **kwargs), eager)
    assert_same(pickle.loads(pickle.dumps(layer))(*args, **kwargs), eager, 0)

    batched, second, forward, backward = transformed(layer, args, kwargs)
    assert_same(jax.tree.map(lambda x: np.asarray(x)[0], batched), eager)
    assert_same(jax.tree.map(lambda x: np.asarray(x)[1], batched), second)
    np.testing.assert_allclose(forward, backward, rtol=1e-3, atol=1e-3)

    halved = case.build(nn).eval()
    halved.load_state_dict(layer.state_dict())
    halved.to(dtype=jnp.bfloat16)
    args, kwargs = jax.tree.map(
        lambda x: x.astype(jnp.bfloat16) if is_float(x) else x, (args, kwargs)
    )
    coarse = jax.jit(lambda: halved(*args, **kwargs), compiler_options=QUICK_COMPILE)()
    for got, want in zip(jax.tree.leaves(coarse), jax.tree.leaves(eager), strict=True):
        assert got.shape == want.shape
        assert got.dtype == (jnp.bfloat16 if is_float(want) else want.dtype)
        if is_float(want):
            want = np.asarray(want)
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(np.asarray(got, np.float32), want, atol=0.1 * scale)


@pytest.mark.sweep
@pytest.mark.parametrize("name", registered())
def test_layer_promotes_no_rank(name):
    @settings(max_examples=6, phases=[Phase.generate])
    @given(registered()[name].strategy, st.booleans())
    def check(case, training):
        args, kwargs = case.arguments()
        with suppress(mk.ModkitError), jax.numpy_rank_promotion("raise"):  # a case may be invalid
            trace(case.build(nn).train(training), args, kwargs)

    check()


@pytest.mark.sweep
@pytest.mark.parametrize("name", registered())
def test_layer_trains_as_it_does_eagerly(name, seeded):
    """Its loss, gradients and buffers in training mode, with the same random numbers."""
    case = telling_case(name, training=True)
    print(case)
    args, kwargs = case.arguments()
    leaves, structure = jax.tree.flatten((args, kwargs))
    # The float inputs are parameters, so that every layer has gradients.
    floats = {str(i): mk.Parameter(x) for i, x in enumerate(leaves) if is_float(x)}
    model = nn.ModuleDict(
        {
            "layer": case.build(nn),
        }
    )
    model.inputs = nn.ParameterDict(floats | {"offset": mk.Parameter(np.float32(0))})

    def loss(model):
        fed = [model.inputs[str(i)].value if str(i) in floats else x for i, x in enumerate(leaves)]
        args, kwargs = structure.unflatten(fed)
        with mk.rng(jax.random.key(0)):
            results = [y for y in jax.tree.leaves(model["layer"](*args, **kwargs)) if is_float(y)]
        return sum(
            (jnp.sin(jnp.where(jnp.isfinite(y), y, 0)).sum() for y in results),
            model.inputs["offset"].value,
        )

    twin = model.clone()
    with jax.numpy_rank_promotion("raise"):
        wanted, slopes = mk.value_and_grad(loss)(twin)
        got = mk.Trainer(model, optax.sgd(1.0), loss).step()
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    steps = {key: np.asarray(slope.value) for key, slope in slopes.named_parameters()}
    after = {key: np.asarray(x) - steps.get(key, 0) for key, x in twin.state_dict().items()}
    for key, array in model.state_dict().items():
        np.testing.assert_allclose(array, after[key], rtol=1e-3, atol=1e-3, err_msg=key)
