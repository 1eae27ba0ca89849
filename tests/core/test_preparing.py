"""A holder does its work on the weights alone once, and again when they change."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import kernels, nn
from modkit.core import preparing
from modkit.core.dataflow import Graph, Pool

X = np.linspace(-1, 1, 2 * 3 * 6 * 6, dtype=np.float32).reshape(2, 3, 6, 6)


def network():
    mk.seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(128, 4)
    return mk.ModuleHolder(nn.Sequential(*layers))


def agrees(net, x=X):
    with kernels.forcing("reference"):
        expected = net.get()(x)
    np.testing.assert_allclose(net(x), expected, rtol=1e-4, atol=1e-5)


def test_every_way_to_change_a_weight_reaches_every_shape_of_input():
    net = network()
    trainer = mk.Trainer(net, optax.sgd(0.5), lambda m, x: m(x)[:, 0].mean() ** 2)

    def scale(cell):
        cell.value = cell.value * 2

    changes = [
        lambda: scale(net[3].weight),
        lambda: scale(net[1].running_var),
        lambda: net.train()(X * 3),
        lambda: net.train() and trainer.step(X),
        lambda: net.load_state_dict(network().state_dict()),
        lambda: setattr(net[0], "weight", mk.Parameter(np.ones((8, 3, 3, 3), np.float32))),
        jax.clear_caches,
    ]
    for change in [lambda: None, *changes]:
        change()
        agrees(net.eval())
        agrees(net, X[:1])


def prepared(function, *arrays):
    graph = Graph(jax.make_jaxpr(function)(*arrays), {0}, Pool())
    return [value.node.equation.primitive.name for value in graph.prepared()]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w, x: x @ jax.jit(lambda w: (w * 2).T)(w), ["transpose"]),
        (lambda w, x: jax.jit(lambda w, x: x * jnp.exp(w))(w, x), ["exp"]),
        (lambda w, x: x.ravel() + w.ravel(), []),
        (lambda w, x: x * jnp.exp(jnp.broadcast_to(w, (9, 2, 2))), []),
        (lambda w, x: jnp.exp(x) + jnp.exp(jnp.ones(2)), []),
    ],
)
def test_only_real_work_on_weights_is_prepared(function, expected):
    assert prepared(function, np.eye(2), np.eye(2)) == expected


class Scaled(mk.Module):
    def __init__(self):
        self.weight = mk.Parameter(np.ones((4, 4), np.float32))

    def forward(self, x):
        w = self.weight.value
        jax.debug.callback(SEEN.append, w.sum())
        return x @ (w * 0.0), x / (w * -0.0), x @ (w * len(x))


SEEN = []


def test_like_looking_work_is_kept_apart_and_effects_run_on_every_call():
    net = mk.ModuleHolder(Scaled())
    for rows in (4, 1, 4):
        zero, infinite, scaled = net(jnp.ones((rows, 4)))
        assert (zero[0, 0], infinite[0, 0], scaled[0, 0]) == (0, -np.inf, 4 * rows)
    jax.effects_barrier()
    assert len(SEEN) == 3


def kept_bytes(store, *batches):
    weights = [jnp.ones((16, 16)), jnp.ones((16, 16))]
    call = preparing.Prepared(lambda ws, _, xs: xs[0] @ ws[0].T @ ws[1].T, store)
    for batch in batches:
        assert call(weights, 0, [jnp.ones((batch, 16))])[0, 0] == 256
    arrays = {id(a): a for _, plan in call._plans.values() for a in plan.arrays}
    return sum(array.nbytes for array in arrays.values()), list(map(weakref.ref, arrays.values()))


def test_shapes_of_input_share_what_is_kept_which_is_bounded_and_freed(monkeypatch):
    size, arrays = kept_bytes(preparing.Store(), 1, 2, 3)
    gc.collect()
    assert (size, [array() for array in arrays]) == (2048, [None, None])
    monkeypatch.setattr(preparing, "_MOST_BYTES", 2000)
    assert kept_bytes(preparing.Store(), 1, 2)[0] == 1024
