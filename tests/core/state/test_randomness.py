import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.core.state.random import SOURCE
from modkit.core.transforms.layer_stacks import scan_layers
from modkit.core.transforms.remat import remat
from tests.core.models import Scale

X = jnp.ones(64)


class Noise(Scale):
    def forward(self, x):
        return self.w.value * jax.random.uniform(mk.next_key(), jnp.shape(x))


def distinct(rows):
    return len({np.asarray(row).tobytes() for row in rows}) == len(rows)


def test_every_call_has_another_mask():
    model = nn.Sequential(nn.Dropout(), nn.Dropout(0.1))
    holder, twin = mk.ModuleHolder(model), mk.ModuleHolder(model)
    assert distinct([run(X) for run in (model, holder, twin, remat(model)) for _ in range(2)])


def test_a_seed_gives_the_same_masks_eager_or_compiled():
    model = nn.Sequential(nn.Dropout(), nn.Dropout())
    holder, runs = mk.ModuleHolder(model), []
    for run in holder, holder, model, remat(model):
        mk.seed(0)
        runs.append([run(X).tolist(), run(X).tolist()])
    assert runs == [runs[0]] * 4


def test_a_seed_fixes_the_initial_weights():
    weights = []
    for seed in 1, 1, 2**40:
        mk.seed(seed)
        weights.append([nn.Linear(2, 2).weight.value.tolist() for _ in range(2)])
    assert weights[0] == weights[1] != weights[2]
    assert distinct(weights[0])


@pytest.mark.parametrize(
    "key", [jax.random.key(1), jax.random.PRNGKey(1), jax.random.key(1, impl="rbg")]
)
def test_a_block_draws_from_its_key_and_leaves_the_stream_alone(key):
    holder = mk.ModuleHolder(Noise())

    def draw(key):
        with mk.rng(key):
            return holder(X)

    mk.seed(0)
    np.testing.assert_array_equal(draw(key), jax.jit(draw)(key))
    after = holder(X)
    mk.seed(0)
    np.testing.assert_array_equal(after, holder(X))


def test_each_example_and_each_scanned_layer_draws_its_own():
    class Keeps(mk.Module):
        def __init__(self):
            self.last = mk.Buffer(X)

        def forward(self, x):
            self.last.value = jax.random.uniform(mk.next_key(), x.shape)
            return x

    layers = nn.ModuleList([Keeps(), Keeps()])
    mk.ModuleHolder(layers).compiled(lambda m, x: scan_layers(list(m), x))(X)
    nested = mk.vmap(mk.vmap(Noise()))(jnp.ones((2, 2, 64)))
    assert distinct([*nested.reshape(4, 64), *(layer.last.value for layer in layers)])


def test_a_trainer_has_a_stream_of_its_own():
    def losses(between):
        mk.seed(0)
        trainer = mk.Trainer(Noise(), optax.sgd(0.0), lambda m: m(1.0))
        return [(float(trainer.step()), between())[0] for _ in range(3)]

    assert losses(lambda: None) == losses(mk.next_key)
    assert distinct(losses(lambda: None))


def test_the_stream_does_not_wrap_around():
    mk.seed(0)
    first = Noise()(X)
    for _ in range(2):
        SOURCE.get().stream.advance(2**31 - 1)
    assert distinct([first, *(Noise()(X) for _ in range(3))])


def test_bad_seeds_and_keys_are_named():
    with pytest.raises(ValueError, match="got -1"):
        mk.seed(-1)
    with pytest.raises(TypeError, match="expected one key"), mk.rng(0):
        pass
    apply, params, buffers = mk.functional(Noise())
    with pytest.raises(mk.StateError, match="None for its key"):
        apply(params, buffers, None, X)


def test_draws_differ_with_jit_disabled():
    holder = mk.ModuleHolder(Noise())
    with jax.disable_jit():
        assert holder(1.0) != holder(1.0)
