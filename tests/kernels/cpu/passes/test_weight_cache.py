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
from modkit.kernels.cpu.passes import weight_cache
from modkit.kernels.cpu.passes.dataflow import Graph, Pool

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


def kept_bytes(*batches):
    """The bytes that a holder keeps for these batch sizes, and weak references to those arrays."""
    before = jax.live_arrays()
    net = mk.ModuleHolder(nn.ParameterList([mk.Parameter(np.ones((16, 16), "f4")) for _ in "ab"]))
    call = net.compiled(lambda weights, x: x @ weights[0].value.T @ weights[1].value.T)
    for batch in batches:
        assert np.asarray(call(np.ones((batch, 16), "f4")))[0, 0] == 256
    known = {*map(id, before), *(id(weight.value) for weight in net)}
    arrays = [a for a in jax.live_arrays() if id(a) not in known and a.shape == (16, 16)]
    return sum(array.nbytes for array in arrays), list(map(weakref.ref, arrays))


def test_shapes_of_input_share_what_is_kept_which_is_bounded_and_freed(monkeypatch):
    size, arrays = kept_bytes(1, 2, 3)
    gc.collect()
    assert (size, [array() for array in arrays]) == (2048, [None, None])
    monkeypatch.setattr(weight_cache, "_MOST_BYTES", 2000)
    assert kept_bytes(1, 2)[0] == 1024


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.bfloat16, jnp.float16])
def test_no_widened_copy_of_a_narrow_matrix_is_kept(dtype):
    weight, scale = jnp.ones((4, 4), dtype), np.ones((4, 1), np.float32)
    assert prepared(lambda w, x: x @ (w.astype("f4") * scale).T, weight, np.eye(4)) == []
    assert prepared(lambda w, x: x @ w.T.astype("f4"), weight, np.eye(4)) == ["transpose"]


class Applying(mk.Module):
    def __init__(self, function):
        self.weight, self.function = mk.Parameter(np.ones(2, np.float32)), function

    def forward(self, x):
        return self.function(self.weight.value, x)


@pytest.mark.parametrize("looped", [False, True])
def test_a_callback_on_the_weights_sees_what_has_changed(looped):
    class OnHost(nn.Linear):
        def scaled(self, weight):
            return np.asarray(weight) * self.factor

        def forward(self, x):
            def ask(weight):
                return jax.pure_callback(self.scaled, jax.eval_shape(jnp.copy, weight), weight)

            return x @ (jax.lax.map(ask, self.weight.value) if looped else ask(self.weight.value))

    net = mk.ModuleHolder(OnHost(2, 2))
    for factor in (1, 2):
        net.factor = factor
        np.testing.assert_allclose(net(jnp.eye(2)), factor * net.weight.value)


def test_a_numpy_weight_may_be_changed_in_place():
    net = mk.ModuleHolder(jax.tree.map(np.array, Applying(lambda w, x: x * (w + 1))))
    assert net(jnp.ones(2)).tolist() == [2, 2]
    net.weight.value[0] = 4
    assert net(jnp.ones(2)).tolist() == [5, 2]


def test_a_replaced_weight_is_freed_before_the_next_call():
    net = mk.ModuleHolder(Applying(lambda w, x: x * (w + 1)))
    net(jnp.ones(2))
    old = weakref.ref(net.weight.value)
    net.to(jnp.bfloat16)
    gc.collect()
    assert old() is None


def test_what_is_no_array_passes_through():
    def with_token(w, x):
        return x * jax.jit(lambda token, w: (token, w + 1))(jax.lax.create_token(), w)[1]

    assert mk.ModuleHolder(Applying(with_token))(jnp.ones(2)).tolist() == [2, 2]
    offset = jax.new_ref(jnp.zeros(2))
    net = mk.ModuleHolder(Applying(lambda w, x: x * (w + 1) + offset[...]))
    assert net(jnp.ones(2)).tolist() == [2, 2]
    offset[0] = 1.0
    assert net(jnp.ones(2)).tolist() == [3, 2]


def test_a_jit_in_forward_keeps_its_shardings():
    split = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:2], "part"), jax.P("part"))
    net = mk.ModuleHolder(Applying(jax.jit(lambda w, x: x * (w + 1), out_shardings=split)))
    assert net(jnp.ones(2)).sharding.is_equivalent_to(split, 1)


def test_a_nan_that_the_call_drops_is_no_fault():
    net = mk.ModuleHolder(Applying(lambda w, x: jnp.where(x > 0, x, jnp.log(-w))))
    with jax.debug_nans():
        assert net(jnp.ones(2)).tolist() == [1, 1]


def test_a_custom_derivative_may_have_static_arguments_that_cannot_be_hashed():
    scaled = jax.custom_jvp(lambda by, x: by[0] * x, nondiff_argnums=(0,))
    scaled.defjvp(lambda by, primals, tangents: (by[0] * primals[0], by[0] * tangents[0]))

    class Thrice(Scaled):
        def forward(self, x):
            return sum(scaled([2.0], each).sum() for each in (x, self.weight.value, jnp.ones(1)))

    net, x = mk.ModuleHolder(Thrice()), jnp.ones(3)
    assert net(x) == mk.Trainer(net, optax.sgd(0.1), lambda m, x: m(x)).step(x) == 40
