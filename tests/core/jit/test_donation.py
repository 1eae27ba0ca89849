"""``holder.compiled(method, donate=...)`` updates arguments in place."""

import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from tests.core.models import Scale


def write(model, x, cache, *, extra=None):
    return model(x), {"keys": cache["keys"].at[0].set(model(x))}, extra


def fresh():
    return {"keys": jnp.asarray(np.zeros(64, np.float32)) + 0}


@pytest.mark.parametrize("by_name", [False, True])
def test_a_donated_argument_gives_its_memory_to_the_result(by_name):
    step = mk.ModuleHolder(Scale(2.0)).compiled(write, donate="cache")
    x, cache = jnp.float32(3), fresh()
    address = cache["keys"].unsafe_buffer_pointer()
    _, new, _ = step(x, cache=cache) if by_name else step(x, cache)
    assert new["keys"].unsafe_buffer_pointer() == address
    assert (new["keys"][0], x) == (6, 3)
    with pytest.raises(mk.StateError, match="donated to an earlier call"):
        step(x, cache)


def test_without_donate_the_same_method_leaves_its_arguments_alone():
    holder, cache = mk.ModuleHolder(Scale()), fresh()
    holder.compiled(write, donate="cache")(jnp.float32(1), fresh())
    holder.compiled(write)(jnp.float32(1), cache)
    assert not cache["keys"].any()


def test_an_array_that_is_also_a_weight_or_another_argument_survives():
    holder, cache = mk.ModuleHolder(Scale(2.0)), fresh()
    *_, extra = holder.compiled(write, "cache")(jnp.float32(1), cache, extra=cache["keys"])
    assert not extra.any()
    assert not cache["keys"].any()
    assert holder.compiled(lambda m, x: m(x), "x")(holder.w.value) == 4
    assert holder.w.value == 2


def test_an_unknown_name_is_refused():
    with pytest.raises(mk.ArgumentError, match=r"\['x', 'cache', 'extra'\], got 'caches'"):
        mk.ModuleHolder(Scale()).compiled(write, donate="caches")
