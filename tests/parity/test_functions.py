"""What the layers' cases do not reach: signatures, initial distributions and some functions."""

import inspect
import re

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional as theirs

import modkit as mk
from modkit import nn
from modkit.nn import functional as ours
from tests.parity.compare import QUICK_COMPILE, assert_close

VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 3, 4)).astype(np.float32)
WITH_A_ZERO_ROW = A * np.array([[1], [0], [1]], np.float32)


def shared_names(mine, other):
    return [name for name in mine.__all__ if callable(getattr(other, name, None))]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in found if p.name != "self" and p.kind not in VARIADIC}


@pytest.mark.parametrize("name", shared_names(nn, torch.nn))
def test_a_constructor_has_pytorch_s_arguments_in_order_and_its_defaults(name):
    got, want = parameters(getattr(nn, name).__init__), parameters(getattr(torch.nn, name).__init__)
    assert [key for key in got if key in want] == list(want)
    differing = {key for key in want if got[key] != want[key]}
    # PyTorch's default for one is a function, which modkit spells by name; the other is required.
    assert differing <= {"activation", "batch_first"}


def keywords_of(function):
    """A PyTorch function's argument names, which a built-in has only in its docstring."""
    if inspect.isfunction(function) and parameters(function):
        return [key for key in parameters(function) if key not in ("_stacklevel", "out")]
    listed = re.search(r"\w+\((.*?)\)", function.__doc__, re.DOTALL)[1]
    return re.findall(r"(?:^|,)\s*(\w+)", listed)


@pytest.mark.parametrize("name", shared_names(ours, theirs))
def test_a_function_has_pytorch_s_arguments_in_order(name):
    got, want = list(parameters(getattr(ours, name))), keywords_of(getattr(theirs, name))
    assert got == want + ["training"] * (name == "scaled_dot_product_attention")


@pytest.mark.parametrize(
    ("name", "arrays", "options"),
    [
        ("mse_loss", (A, B), {"weight": np.abs(B)}),
        ("l1_loss", (A, B), {"weight": np.abs(B)}),
        ("huber_loss", (A, B), {"weight": np.abs(B)}),
        ("linear", (A, B[0]), {}),
        ("normalize", (WITH_A_ZERO_ROW,), {"eps": 0.1}),
        ("normalize", (A,), {"p": 1, "dim": 0}),
        ("normalize", (A,), {"p": -np.inf}),
        ("normalize", (A,), {"dim": (0, -1)}),
        ("pairwise_distance", (WITH_A_ZERO_ROW, 0 * B[0]), {"eps": 0.0, "keepdim": True}),
        ("pairwise_distance", (A, B), {"p": 0.5}),
        ("cosine_similarity", (A, B[:1]), {}),
        ("cosine_similarity", (A, B[:, :1]), {}),
        ("binary_cross_entropy", (np.float32([0, 0, 1, 1]), np.float32([0, 1, 0, 1])), {}),
        ("cross_entropy", (A, np.full(3, -100)), {}),
        ("kl_div", (A, np.abs(WITH_A_ZERO_ROW)), {"reduction": "batchmean"}),
        ("margin_ranking_loss", (A, A, np.sign(B)), {}),
        ("pdist", (np.concatenate([A, A[:1]]),), {}),
        ("pdist", (A,), {"p": 1}),
        ("pdist", (A,), {"p": np.inf}),
        ("pdist", (A[:1],), {}),
        ("poisson_nll_loss", (A, np.abs(WITH_A_ZERO_ROW)), {"full": True}),
        ("multi_margin_loss", (A[0], np.array([2])), {"reduction": "none"}),
    ],
)
def test_a_function_has_pytorch_s_value_and_gradient(name, arrays, options):
    first = torch.tensor(arrays[0], requires_grad=True)
    rest, given = jax.tree.map(
        lambda x: torch.tensor(x) if isinstance(x, np.ndarray) else x, (arrays[1:], options)
    )
    want = getattr(theirs, name)(first, *rest, **given)
    want.sum().backward()

    def total(x):
        y = getattr(ours, name)(x, *arrays[1:], **options)
        return y.sum(), y

    differentiate = jax.jit(jax.grad(total, has_aux=True), compiler_options=QUICK_COMPILE)
    gradient, got = differentiate(arrays[0])
    assert_close(got, want)
    assert_close(gradient, first.grad)


def assert_same_distribution(got, want):
    levels = np.linspace(0.01, 0.99, 25)
    got, want = np.asarray(got), want.detach().numpy()
    spread = want.std()
    np.testing.assert_allclose(
        np.quantile(got, levels), np.quantile(want, levels), atol=0.12 * spread
    )
    assert got.std() == pytest.approx(spread, rel=0.03)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("trunc_normal_", {}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "a": 1.5, "b": 4}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 2}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("kaiming_normal_", {"nonlinearity": "tanh"}),
        ("kaiming_uniform_", {"nonlinearity": "selu"}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_an_initialiser_draws_from_pytorch_s_distribution(name, options, seeded):
    torch.manual_seed(0)
    shape = (200, 40, 5)
    got = getattr(nn.init, name)(mk.Parameter(nn.init.zeros(shape)), **options)
    assert_same_distribution(got.value, getattr(torch.nn.init, name)(torch.empty(shape), **options))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("eye_", (2, 3), {}),
        ("dirac_", (6, 2, 4), {"groups": 2}),
        ("dirac_", (2, 3, 3, 2, 1), {}),
        ("ones_", (2,), {}),
        ("zeros_", (2,), {}),
    ],
)
def test_a_fixed_initialiser_gives_pytorch_s_values(name, shape, options):
    got = getattr(nn.init, name)(mk.Parameter(nn.init.constant(shape, 7)), **options)
    assert_close(got.value, getattr(torch.nn.init, name)(torch.empty(shape), **options), 0)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("Linear", (3, 20000)),
        ("Bilinear", (3, 2, 20000)),
        ("Embedding", (200, 200)),
        ("EmbeddingBag", (200, 200)),
    ],
)
def test_a_layer_starts_from_pytorch_s_distribution(name, sizes, seeded):
    torch.manual_seed(0)
    want = getattr(torch.nn, name)(*sizes).state_dict()
    for key, got in getattr(nn, name)(*sizes).state_dict().items():
        assert_same_distribution(got, want[key])
