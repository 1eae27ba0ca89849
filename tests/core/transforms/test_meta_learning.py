"""Transforms of transforms: MAML, ensembles, and weights that a forward writes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn

TASKS = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)


def network():
    return nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2, affine=False))


def error(model, x):
    return ((model(x) - x) ** 2).mean()


def error_by_hand(weight, x):
    y = x @ weight.T
    return (((y - y.mean(0)) / jnp.sqrt(y.var(0) + 1e-5) - x) ** 2).mean()


def descend(fast, x):
    grads = mk.grad(error)(fast, x)
    return jax.tree.map(lambda p, g: p if g is None else p - 0.5 * g, fast, grads)


def looped(model, x):
    return descend(descend(model.clone(), x), x)


def scanned(model, x):
    return mk.fori_loop(0, 2, lambda _, fast: descend(fast, x), model)


def written(model, x):
    fast = model.clone()
    for _ in range(2):
        fast[0].weight.value -= 0.5 * mk.grad(error)(fast, x)[0].weight.value
    return fast


@pytest.mark.parametrize("adapt", [looped, scanned, written])
def test_maml_through_a_batch_norm_has_the_second_order_gradient(adapt, seeded):
    def loss(model, tasks):
        return mk.vmap(lambda x: error(adapt(model, x), x**2))(tasks).mean()

    def by_hand(weight, x):
        for _ in range(2):
            weight = weight - 0.5 * jax.grad(error_by_hand)(weight, x)
        return error_by_hand(weight, x**2)

    model = network()
    slopes = jax.jit(jax.vmap(jax.grad(by_hand), (None, 0)))(model[0].weight.value, TASKS)
    got = mk.Trainer(model, optax.sgd(1), loss).gradients(TASKS)["0.weight"]
    np.testing.assert_allclose(got, slopes.mean(0), rtol=1e-3, atol=1e-5)


def test_an_ensemble_trains_as_its_members_would(seeded):
    members = [network(), network()]
    ensemble = jax.tree.map(lambda *arrays: jnp.stack(arrays), *members)
    mk.Trainer(ensemble, optax.sgd(1), lambda m, x: mk.vmap(error)(m, x).sum()).step(TASKS)
    for index, member in enumerate(members):
        mk.Trainer(member, optax.sgd(1), error).step(TASKS[index])
        for name, array in member.state_dict().items():
            np.testing.assert_allclose(ensemble.state_dict()[name][index], array, atol=1e-5)


class Averaging(mk.Module):
    """Renormalises its weight, and keeps a frozen average of it."""

    def __init__(self):
        self.w = mk.Parameter(np.array([3.0, 4.0]))
        self.average = mk.Parameter(np.zeros(2), frozen=True)

    def forward(self):
        self.w.value = self.w.value / jnp.linalg.norm(self.w.value)
        self.average.value = (self.average.value + self.w.value) / 2
        return self.w.value[0] + self.average.value[1]


@pytest.mark.parametrize(
    "loss", [lambda m: m(), lambda m: m.forward(), lambda m: mk.cond(True, m, lambda: 0.0)]
)
def test_a_weight_written_in_forward_is_not_differentiated_through(loss):
    model = Averaging()
    assert mk.Trainer(model, optax.sgd(1), loss).gradients()["w"].tolist() == [1, 0]
    assert mk.grad(loss)(model).w.value.tolist() == [1, 0]
    np.testing.assert_allclose(model.average.value, [0.3, 0.4])


class Clipped(nn.Linear):
    def forward(self, x):
        self.weight.value = jnp.clip(self.weight.value, -0.1, 0.1)
        return super().forward(x)


@pytest.mark.parametrize(
    "run",
    [
        lambda m: mk.fori_loop(0, 2, lambda _, x: m(x), TASKS),
        lambda m: mk.vmap(m)(TASKS),
        lambda m: nn.Remat(m)(TASKS),
    ],
)
def test_a_step_starts_from_the_weight_that_a_transformed_forward_wrote(run, seeded):
    clipped, plain = Clipped(2, 2), nn.Linear(2, 2)
    plain.load_state_dict(clipped.state_dict())
    plain.weight.value = np.clip(plain.weight.value, -0.1, 0.1)
    for layer in clipped, plain:
        mk.Trainer(layer, optax.sgd(0.1), lambda m: jnp.sin(run(m)).sum()).step()
    np.testing.assert_allclose(clipped.weight.value, plain.weight.value, atol=1e-6)
