"""One valid case of each layer, for the tests that every layer shares."""

from contextlib import suppress
from functools import cache

import jax
import jax.numpy as jnp
from hypothesis import Phase, find, settings

import modkit as mk
from modkit import nn
from tests.nn.registry import registered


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
            layer = case.build(nn).train(training)
            with suppress(mk.StateError):  # it draws random numbers, so it got past its guards
                jax.eval_shape(lambda: layer.clone()(*args, **kwargs))
        except mk.ModkitError:
            return False
        return True

    search = settings(max_examples=200, phases=[Phase.generate])
    return find(registered()[name].strategy, is_telling, settings=search)


def is_float(leaf):
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
