"""Complex input and weights against PyTorch, with the gradient of the input."""

import jax
import numpy as np
import pytest
import torch

import modkit as mk
from modkit import nn
from tests.parity.compare import QUICK_COMPILE, assert_close

LAYERS = [
    ("Linear", (3, 2), {}, [(2, 3)]),
    ("Conv1d", (2, 4, 2), {"groups": 2}, [(2, 2, 5)]),
    ("Conv2d", (2, 3, 2), {"padding": 1, "padding_mode": "circular"}, [(2, 2, 3, 3)]),
    ("ConvTranspose2d", (2, 3, 2, 2), {}, [(2, 2, 3, 3)]),
    ("RNNCell", (3, 2), {}, [(2, 3)]),
    ("GRU", (3, 2), {"batch_first": True}, [(2, 3, 3)]),
    ("LSTM", (3, 2), {"batch_first": True}, [(2, 3, 3)]),
    ("Softsign", (), {}, [(4,)]),
    ("Unfold", (2,), {}, [(1, 3, 3)]),
    ("Fold", (3, 2), {}, [(4, 4)]),
    ("PairwiseDistance", (), {}, [(2, 3)] * 2),
    ("L1Loss", (), {}, [(2, 3)] * 2),
    ("TripletMarginLoss", (), {}, [(2, 3)] * 3),
]


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "args", "options", "shapes"), LAYERS, ids=[x[0] for x in LAYERS])
def test_a_layer_takes_complex_numbers_as_in_pytorch(name, args, options, shapes):
    torch.manual_seed(0)
    if getattr(nn, name)(*args, **options).state_dict():
        options = options | {"dtype": torch.complex64}
    theirs = getattr(torch.nn, name)(*args, **options)
    inputs = [torch.randn(shape, dtype=torch.complex64).div(2).requires_grad_() for shape in shapes]
    want = jax.tree.leaves(theirs(*inputs))[0]
    want.abs().sum().backward()

    ours = getattr(nn, name)(
        *args, **(options | {"dtype": "complex64"} if "dtype" in options else options)
    )
    ours.load_state_dict(theirs.state_dict())

    def total(*arrays):
        result = jax.tree.leaves(ours(*arrays))[0]
        return abs(result).sum(), result

    differentiate = jax.jit(jax.grad(total, has_aux=True), compiler_options=QUICK_COMPILE)
    gradient, got = differentiate(*(x.detach().numpy() for x in inputs))
    assert_close(got, want)
    assert_close(gradient, inputs[0].grad.conj().resolve_conj())


def test_complex_weights_start_from_pytorch_s_distribution(seeded):
    torch.manual_seed(0)
    got = np.asarray(nn.Linear(100, 100, dtype="complex64").weight.value)
    want = torch.nn.Linear(100, 100, dtype=torch.complex64).weight.detach().numpy()
    for part in np.real, np.imag:
        assert part(got).std() == pytest.approx(part(want).std(), rel=0.05)


def test_silu_takes_complex_numbers():
    x = torch.tensor([1 + 2j, -3 + 0.5j])
    assert_close(nn.SiLU()(x.numpy()), torch.nn.SiLU()(x))


def test_a_rectifier_refuses_complex_numbers():
    with pytest.raises(mk.ShapeError, match="no complex numbers with relu"):
        nn.RNNCell(2, 2, nonlinearity="relu")(np.ones(2, np.complex64))
