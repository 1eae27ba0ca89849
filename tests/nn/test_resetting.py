from functools import partial

import numpy as np
import pytest

import modkit as mk
from modkit import nn

LAYERS = [
    partial(nn.Linear, 3, 2),
    partial(nn.Linear, 3, 2, bias=False, dtype="bfloat16"),
    partial(nn.Bilinear, 3, 4, 2),
    partial(nn.Conv2d, 4, 6, 3, groups=2),
    partial(nn.ConvTranspose1d, 4, 6, 3, groups=2),
    partial(nn.Embedding, 5, 2, padding_idx=1),
    partial(nn.EmbeddingBag, 5, 2),
    partial(nn.PReLU, 2, 0.1),
    partial(nn.BatchNorm1d, 2),
    partial(nn.InstanceNorm1d, 2, track_running_stats=True),
    partial(nn.GroupNorm, 1, 2),
    partial(nn.LayerNorm, 2, bias=False),
    partial(nn.RMSNorm, 2),
    partial(nn.GRUCell, 2, 3),
    partial(nn.LSTMCell, 2, 3, proj_size=2, peephole=True, layer_norm=True),
    partial(nn.LSTM, 2, 3, 2, batch_first=True, bidirectional=True, proj_size=1),
]


@pytest.mark.parametrize("build", LAYERS, ids=lambda build: build.func.__name__)
def test_resetting_gives_what_the_constructor_draws_also_in_an_abstract_layer(build):
    mk.seed(0)
    expected, used = build().state_dict(), build()
    used.load_state_dict({name: np.full(a.shape, 7) for name, a in expected.items()})
    with mk.abstract():
        unfilled = build()
    for layer in used, unfilled:
        mk.seed(0)
        layer.reset_parameters()
        for name, array in layer.state_dict().items():
            np.testing.assert_array_equal(array, expected[name], name, strict=True)


@pytest.mark.parametrize("order", [list, reversed])
def test_a_reset_adapter_changes_nothing(order):
    model = nn.utils.lora(nn.Sequential(nn.Linear(2, 2)), "0", rank=1, alpha=1)
    before = model.state_dict()
    for layer in order(list(model.modules())):
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    assert not np.any(model[0].lora_B.weight.value)
    assert not np.array_equal(model.state_dict()["0.weight"], before["0.weight"])
