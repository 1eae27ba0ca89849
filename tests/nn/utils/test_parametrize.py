import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn.utils import parametrizations, parametrize

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)


class Symmetric(mk.Module):
    def forward(self, weight):
        return jnp.triu(weight) + jnp.triu(weight, 1).T


class Exp(mk.Module):
    def forward(self, weight):
        return jnp.exp(weight)

    def right_inverse(self, weight):
        return jnp.log(jnp.abs(weight))


def test_parametrizations_chain_and_come_off_again():
    layer = nn.Linear(3, 3)
    original = layer.weight
    for parametrization in Symmetric(), Exp():
        parametrize.register_parametrization(layer, "weight", parametrization)
    assert list(layer.state_dict()) == ["bias", "parametrizations.weight.original"]
    expected = np.exp(Symmetric()(original.value))
    for twin in layer.clone(), pickle.loads(pickle.dumps(layer)):
        np.testing.assert_allclose(twin(X), X @ expected.T + layer.bias.value, atol=1e-5)
    parametrize.remove_parametrizations(layer, "weight")
    assert layer.weight is original
    assert not parametrize.is_parametrized(layer)
    np.testing.assert_allclose(original.value, expected, rtol=1e-6)


def test_assigning_goes_through_the_right_inverse():
    layer = parametrize.register_parametrization(nn.Linear(3, 3), "bias", Exp())
    layer.bias.value = np.ones(3)
    assert not layer.parametrizations["bias"].original.value.any()
    with pytest.raises(mk.ArgumentTypeError, match="is parametrized"):
        layer.bias = mk.Parameter(np.ones(3))
    parametrize.register_parametrization(layer, "weight", Symmetric())
    with pytest.raises(mk.StateError, match="no right_inverse"):
        layer.weight.value = np.eye(3)


def test_a_parametrization_that_changes_the_shape_changes_nothing():
    layer = nn.Linear(3, 2)
    with pytest.raises(mk.ShapeError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]
    with pytest.raises(mk.ArgumentError, match="no parameter 'wieght'"):
        parametrizations.weight_norm(layer, "wieght")


def test_an_orthogonal_weight_stays_so_under_weight_decay_and_is_saved(seeded, tmp_path):
    layer, loaded = (parametrizations.orthogonal(nn.Linear(3, 2)) for _ in range(2))
    before = layer.weight.value
    mk.Trainer(layer, optax.adamw(0.1, weight_decay=0.1), lambda m, x: (m(x) ** 2).sum()).step(X)
    mk.save(layer, tmp_path / "layer.safetensors")
    mk.load(loaded, tmp_path / "layer.safetensors")
    weight = loaded.weight.value
    assert not np.allclose(weight, before)
    np.testing.assert_array_equal(weight, layer.weight.value)
    np.testing.assert_allclose(weight @ weight.T, np.eye(2), atol=1e-5)


def test_a_cached_weight_is_computed_once():
    layer, calls = parametrize.register_parametrization(nn.Linear(3, 3), "weight", Symmetric()), []
    layer.parametrizations["weight"][0].register_forward_hook(lambda *_: calls.append(1))
    with parametrize.cached():
        layer(layer(X))
    layer(X)
    assert len(calls) == 2
