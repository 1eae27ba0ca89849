"""One valid case of each layer, for the tests that every layer shares."""

from functools import cache

import jax
import jax.numpy as jnp
from hypothesis import Phase, find, settings

import modkit as mk
from modkit import nn
from tests.nn.registry import registered


def trace(layer, args, kwargs):
    """Runs the layer's Python code, and computes nothing."""

    def call():
        with mk.rng(jax.random.key(0)):
            return layer.clone()(*args, **kwargs)

    return jax.eval_shape(call)


@cache
def telling_case(name, training=False):
    """A case that is valid, and past the simplest ones, in which every size is 1."""
    seen = []

    def is_telling(case):
        seen.append(case)
        if len(seen) < 4 or case.stricter:
            return False
        args, kwargs = case.arguments()
        try:
            trace(case.build(nn).train(training), args, kwargs)
        except mk.ModkitError:
            return False
        return True

    search = settings(max_examples=200, phases=[Phase.generate])
    return find(registered()[name].strategy, is_telling, settings=search)


def is_float(leaf):
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
