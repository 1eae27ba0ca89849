import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.nn.utils import lora, merge_lora

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))


def moved(model):
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(parameter)
    return model


def test_an_adapter_starts_as_no_change_and_adds_its_scaled_product(seeded):
    layer = nn.Linear(4, 2)
    before, weight = layer(X), layer.weight.value
    assert lora(layer, "", rank=2, alpha=6) is layer
    np.testing.assert_array_equal(layer(X), before)
    state = moved(layer).state_dict()
    change = 3 * state["lora_B.weight"] @ state["lora_A.weight"]
    np.testing.assert_allclose(layer(X), before + X @ change.T, atol=1e-5)
    np.testing.assert_allclose(layer.weight.value, weight + change, atol=1e-6)
    np.testing.assert_array_equal(state["weight"], weight)


def test_only_adapters_train_and_merging_keeps_the_results(seeded):
    model = network()
    before, holder = model.state_dict(), mk.ModuleHolder(model)
    start = holder(X)
    lora(holder, "0", rank=2, alpha=2, dropout=0.1)
    trainer = mk.Trainer(model, optax.sgd(1.0), lambda m, x: m(x).sum())
    trainer.step(X)
    trained = [name for name, p in model.named_parameters() if not p.frozen]
    assert trained == ["0.lora_A.weight", "0.lora_B.weight"]
    assert all((model.state_dict()[name] == array).all() for name, array in before.items())
    adapted = model.eval()(X)
    assert not np.allclose(adapted, start)
    np.testing.assert_allclose(merge_lora(holder)(X), adapted, atol=1e-5)
    assert list(model.state_dict()) == list(before)
    assert type(model[0]) is nn.Linear


def test_merging_leaves_a_tied_table_alone(seeded):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    adapted = moved(lora(model, "1", rank=1, alpha=1))(np.arange(3))
    np.testing.assert_allclose(merge_lora(model)(np.arange(3)), adapted, atol=1e-5)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * (x @ self.weight.value.T)


def test_a_subclass_keeps_its_forward_through_copies_and_merging(seeded):
    layer = moved(lora(Doubled(4, 2), "", rank=1, alpha=1))
    state = layer.state_dict()
    expected = 2 * X @ (state["weight"] + state["lora_B.weight"] @ state["lora_A.weight"]).T
    for twin in layer.clone(), pickle.loads(pickle.dumps(layer)), merge_lora(layer):
        np.testing.assert_allclose(twin(X), expected, atol=1e-5)
    assert type(layer) is Doubled


def test_the_adapter_of_a_half_precision_layer_is_float32():
    layer = lora(nn.Linear(4, 2, dtype=jnp.bfloat16), "*", rank=1, alpha=1)
    assert layer.lora_A.weight.dtype == jnp.float32
    assert layer(X.astype(jnp.bfloat16)).dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("patterns", "options", "message"),
    [
        (["0", "1"], {}, r"no Linear's name matches \['1'\]"),
        ([], {}, "at least one pattern"),
        (["0"], {"rank": 0}, "rank of at least 1"),
        (["0"], {"dropout": 2}, "dropout of at most 1"),
    ],
)
def test_bad_arguments_change_nothing(patterns, options, message):
    model = network()
    with pytest.raises(mk.ArgumentError, match=message):
        lora(model, *patterns, **{"rank": 1, "alpha": 1} | options)
    assert [p.frozen for p in model.parameters()] == [False] * 4


def test_adapting_twice_and_merging_nothing_are_refused():
    with pytest.raises(mk.ArgumentError, match="has an adapter already"):
        lora(lora(network(), "0", rank=1, alpha=1), "*", rank=1, alpha=1)
    with pytest.raises(mk.ArgumentError, match="no adapter"):
        merge_lora(network())
