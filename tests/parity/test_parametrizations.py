from collections import OrderedDict

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

import modkit as mk
from modkit import nn

TALL, WIDE, SQUARE = ("Linear", (3, 5)), ("Linear", (5, 3)), ("Linear", (4, 4))


@pytest.mark.parametrize(
    ("name", "layer", "options"),
    [
        ("weight_norm", ("Conv1d", (2, 3, 2)), {}),
        ("weight_norm", TALL, {"dim": None}),
        ("weight_norm", TALL, {"dim": 1}),
        ("spectral_norm", TALL, {"n_power_iterations": 2}),
        ("spectral_norm", ("ConvTranspose1d", (2, 3, 2)), {}),
        ("spectral_norm", TALL, {"name": "bias"}),
        ("orthogonal", SQUARE, {}),
        ("orthogonal", TALL, {}),
        ("orthogonal", WIDE, {"orthogonal_map": "cayley"}),
        ("orthogonal", WIDE, {"use_trivialization": False}),
    ],
)
def test_results_gradients_and_state_are_pytorchs(name, layer, options):
    torch.manual_seed(0)
    kind, sizes = layer
    theirs, ours = getattr(torch.nn, kind)(*sizes), getattr(nn, kind)(*sizes)
    ours.load_state_dict(theirs.state_dict())
    getattr(torch.nn.utils.parametrizations, name)(theirs, **options)
    getattr(nn.utils.parametrizations, name)(ours, **options)
    if name != "spectral_norm":  # which starts from a random vector
        np.testing.assert_allclose(ours.weight.value, theirs.weight.detach(), atol=1e-5)
    assert list(ours.state_dict()) == list(theirs.state_dict())

    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.3 * torch.randn_like(parameter) * (parameter.abs() != 1)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn((2, sizes[0]) if kind == "Linear" else (2, sizes[0], 4))
    loss = theirs(x).sin().sum()
    loss.backward()
    torch.optim.SGD(theirs.parameters(), 1.0).step()
    trainer = mk.Trainer(ours, optax.sgd(1.0), lambda m, x: jnp.sin(m(x)).sum())
    np.testing.assert_allclose(trainer.step(x), loss.item(), atol=1e-5)
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], expected, atol=1e-4, err_msg=key)


def test_parameter_containers_have_pytorchs_names():
    def build(library, wrap):
        listed = library.ParameterList([wrap(np.ones(2))]).append(wrap(np.ones(3)))
        return library.ModuleList([listed, library.ParameterDict([("b", listed[1])])])

    theirs, ours = build(torch.nn, torch.tensor), build(nn, np.asarray)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for kind in dict, OrderedDict:
        order = list(torch.nn.ParameterDict(kind.fromkeys("zb", torch.ones(1))))
        assert list(nn.ParameterDict(kind.fromkeys("zb", np.ones(1)))) == order
    assert ours[1]["b"] is ours[1].b is ours[0][-1]


def test_half_precision_tensors_are_inputs():
    x = torch.tensor([[1.5, -2.0]], dtype=torch.bfloat16).T
    for call in nn.ReLU(), mk.ModuleHolder(nn.ReLU()):
        assert call(x).dtype == jnp.bfloat16
        assert call(x).tolist() == [[1.5], [0]]
    assert mk.Buffer(x.to(torch.float8_e4m3fn)).value.tolist() == [[1.5], [-2]]


def test_every_layer_that_pytorch_can_reset_can_be_reset():
    theirs = [n for n in nn.__all__ if hasattr(getattr(torch.nn, n, None), "reset_parameters")]
    assert len(theirs) > 20
    assert [name for name in theirs if not hasattr(getattr(nn, name), "reset_parameters")] == []
