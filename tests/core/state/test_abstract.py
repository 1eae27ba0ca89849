import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn


class Scaled(mk.Module):
    def __init__(self):
        self.fc = nn.Linear(2, 2)
        self.fc.weight.value *= 0.5
        nn.init.orthogonal_(self.fc.weight)
        self.noise = mk.Parameter(jax.random.normal(mk.next_key(), (2,)))
        self.table = mk.Buffer(np.arange(2.0), persistent=False)

    def forward(self, x):
        return self.fc(x) + self.noise.value * self.table.value


def test_seven_billion_parameters_take_no_memory():
    tracemalloc.start()
    with mk.abstract():
        layer = nn.TransformerEncoderLayer(4096, 32, 18432, batch_first=True, dtype=jnp.bfloat16)
        model = nn.Sequential(
            nn.Embedding(32000, 4096, padding_idx=0), nn.TransformerEncoder(layer, 32)
        ).apply(lambda m: isinstance(m, nn.Linear) and nn.init.trunc_normal_(m.weight))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(p.size for p in model.parameters()) > 7e9
    assert peak < 20e6
    assert all(p.is_abstract for p in model.parameters())


def test_a_filled_model_is_the_real_one_and_nothing_was_drawn():
    mk.seed(0)
    with mk.abstract():
        model = Scaled()
    real = Scaled()
    mk.seed(0)
    np.testing.assert_array_equal(Scaled().noise.value, real.noise.value)
    model.load_state_dict(real.state_dict())
    np.testing.assert_array_equal(model(np.ones(2)), real(np.ones(2)))


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m(np.ones(2)),
        lambda m: mk.ModuleHolder(m)(np.ones(2)),
        lambda m: m.clone().to(jnp.bfloat16).state_dict(),
        lambda m: mk.Trainer(m, optax.sgd(1), lambda m: m(np.ones(2)).sum()).step(),
        lambda m: mk.export(m, np.ones((1, 2))),
        mk.functional,
        jax.tree.leaves,
    ],
)
def test_any_use_before_loading_raises(use):
    with mk.abstract():
        model = Scaled()
        with pytest.raises(mk.StateError, match=r"mk\.abstract.*mk\.load"):
            use(model)
    with pytest.raises(mk.StateError, match=r"mk\.abstract.*mk\.load"):
        use(model)


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm", "orthogonal"])
def test_an_abstract_layer_can_be_parametrized_and_then_loaded(name):
    parametrize = getattr(nn.utils.parametrizations, name)
    real = parametrize(nn.Linear(2, 2)).eval()
    with mk.abstract():
        inside, after = parametrize(nn.Linear(2, 2)), nn.Linear(2, 2)
    for layer in inside, parametrize(after):
        assert all(cell.is_abstract for cell in (*layer.parameters(), *layer.buffers()))
        layer.eval().load_state_dict(real.state_dict())
        np.testing.assert_array_equal(layer.weight.value, real.weight.value)
