"""What every layer must do, on one of its generated cases. Its numbers are tested in parity/."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, find, settings

import modkit as mk
from modkit import nn
from tests.nn.registry import registered
from tests.nn.ways import QUICK_COMPILE


def test_every_layer_has_cases():
    exported = {name: getattr(nn, name) for name in nn.__all__}
    layers = {
        name for name, it in exported.items() if isinstance(it, type) and hasattr(it, "forward")
    }
    assert layers == set(registered())


def telling_case(name):
    """A case that is valid, and past the simplest ones, in which every size is 1."""
    seen = []

    def is_telling(case):
        seen.append(case)
        if len(seen) < 4 or case.stricter:
            return False
        args, kwargs = case.arguments()
        try:
            layer = case.build(nn).eval()
            jax.eval_shape(lambda: layer(*args, **kwargs))
        except mk.ModkitError:
            return False
        return True

    search = settings(max_examples=200, phases=[Phase.generate])
    return find(registered()[name].strategy, is_telling, settings=search)


def is_float(leaf):
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)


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
