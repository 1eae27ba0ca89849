"""The update that a Trainer traces for a GPU, run on whichever device there is."""

from unittest import mock

import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn
from modkit.training.optimizer.state import OptimizerState


@pytest.mark.sweep
def test_the_update_without_a_branch_is_adams_and_a_failed_one_changes_nothing():
    mk.seed(0)
    slopes = (nn.PReLU() for _ in range(13))  # more of one size than share a launch
    model = nn.Sequential(nn.Linear(70, 61, bias=False), nn.BatchNorm1d(61), *slopes)
    x = np.random.default_rng(0).standard_normal((8, 70), np.float32)
    with mock.patch.object(
        OptimizerState, "on_cpu", mock.PropertyMock(return_value=False), create=True
    ):
        trainer = mk.Trainer(model, optax.adam(0.1, eps=1.0), lambda m, x: (m(x) ** 2).sum())
        start, grads = model.state_dict(), trainer.gradients(x)
        trainer.step(x)
        trainer.check()
        moved, norm = model.state_dict(), trainer.gradient_norm
        trainer.step(x * np.nan)
        with pytest.raises(mk.ModkitError, match="finite"):
            trainer.check()
    np.testing.assert_allclose(norm, optax.tree.norm(grads), rtol=1e-2)
    for name, grad in grads.items():
        np.testing.assert_allclose(moved[name], start[name] - 0.1 * grad / (abs(grad) + 1), 0, 1e-3)
    assert moved["1.num_batches_tracked"] == 1
    for name, array in model.state_dict().items():
        np.testing.assert_array_equal(array, moved[name])
