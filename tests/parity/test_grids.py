"""``grid_sample`` and ``affine_grid`` against PyTorch, with the gradients of all their arrays."""

import jax
import numpy as np
import pytest
import torch

from modkit.nn import functional as F
from tests.parity.compare import QUICK_COMPILE, assert_close


def assert_same(name, arrays, *options):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    want = getattr(torch.nn.functional, name)(*tensors, *options)
    weights = np.random.default_rng(1).standard_normal(want.shape, np.float32)
    want.backward(torch.tensor(weights))

    def run(*arrays):
        result, backward = jax.vjp(lambda *arrays: getattr(F, name)(*arrays, *options), *arrays)
        return result, *backward(weights)

    with jax.numpy_rank_promotion("raise"):
        found = jax.jit(run, compiler_options=QUICK_COMPILE)(*arrays)
    for got, expected in zip(found, [want, *(each.grad for each in tensors)], strict=True):
        assert_close(got, expected)


@pytest.mark.sweep
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "sizes"),
    [("bilinear", (4, 5)), ("nearest", (4, 5)), ("bicubic", (4, 5)), ("bilinear", (3, 1, 4))],
)
def test_grid_sample_matches_pytorch(mode, sizes, padding_mode, align_corners):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 3, *sizes), np.float32)
    grid = 2 * rng.standard_normal((2, *[5] * len(sizes), len(sizes)), np.float32)
    grid.flat[:6] = [-1, -1, 1, 1, 0, 0]
    assert_same("grid_sample", (x, grid), mode, padding_mode, align_corners)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (1, 1, 3, 1, 2)])
def test_affine_grid_matches_pytorch(size, align_corners):
    theta = np.random.default_rng(0).random((size[0], len(size) - 2, len(size) - 1), np.float32)
    assert_same("affine_grid", (theta,), size, align_corners)
