"""PyTorch's own objects where modkit's belong. tests/test_mistakes.py has the other mistakes."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import modkit as mk
from modkit import nn
from tests.test_mistakes import Net, X, Y, assert_says, classify, every_way, table, trainer


@every_way
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_tensor_gives_pytorchs_result(call, dtype):
    theirs, ours = torch.nn.Linear(4, 3), nn.Linear(4, 3)
    ours.load_state_dict(theirs.state_dict())
    expected = theirs(torch.tensor(X)).sum().item()
    assert call(ours, torch.tensor(X, dtype=dtype)) == pytest.approx(expected, abs=1e-4)


def test_a_data_loader_of_tensors_trains_as_its_arrays_do():
    model = Net()
    expected = trainer(model=model.clone()).fit([(X, Y)], 2, progress=False)
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), batch_size=2)
    history = trainer(model=model).fit(loader, 2, progress=False)
    np.testing.assert_array_equal(history["loss"], expected["loss"])


@every_way
@table(
    ("forward", "x", "words"),
    {
        "a tensor with a graph": (Net().run, torch.ones(2, 4, requires_grad=True), "detach()"),
        "a function": (lambda m, x: torch.relu(m.fc(x)), X, "PyTorch's functions|jax.numpy"),
    },
)
def test_pytorch_in_a_call(call, forward, x, words):
    assert_says(lambda: call(Net(forward), x), words)


@table(
    ("action", "words"),
    {
        "a child": (lambda: Net(head=torch.nn.Linear(3, 3)), "Net.head is PyTorch's|modkit.nn"),
        "an attribute": (lambda: Net(mask=torch.ones(3)), "PyTorch's Tensor|mk.Buffer"),
        "in a Sequential": (lambda: nn.Sequential(torch.nn.ReLU()), "PyTorch's ReLU|modkit.nn"),
        "in a holder": (lambda: mk.ModuleHolder(torch.nn.ReLU()), "PyTorch's ReLU|modkit.nn"),
        "in a Trainer": (lambda: trainer(model=torch.nn.ReLU()), "PyTorch's ReLU|modkit.nn"),
        "a criterion": (lambda: trainer(torch.nn.MSELoss()), "lambda model, x, y"),
        "an optimizer": (
            lambda: mk.Trainer(Net(), torch.optim.SGD([torch.ones(1)]), classify),
            "optax.adam(1e-3), got SGD",
        ),
    },
)
def test_pytorch_in_a_model_or_a_trainer(action, words):
    assert_says(action, words)
