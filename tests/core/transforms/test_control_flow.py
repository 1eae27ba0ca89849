import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import modkit as mk
from modkit import nn

ROWS = np.arange(12, dtype=np.float32).reshape(3, 2, 2) ** 2


def eager(model, function, *args):
    return function(model, *args)


def held(model, function, *args):
    return mk.ModuleHolder(model).compiled(function)(*args)


both_ways = pytest.mark.parametrize("run", [eager, held])


def by_scan(step, start, count):
    return mk.scan(lambda carry, i: (step(i, carry), None), start, jnp.arange(count))[0]


def by_fori(step, start, count):
    return mk.fori_loop(0, count, step, start)


def by_while(step, start, count):
    return mk.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(*s)), (0, start))[1]


every_loop = pytest.mark.parametrize("loop", [by_scan, by_fori, by_while])


@every_loop
def test_a_loop_writes_buffers_as_a_python_loop_does(loop):
    norm, by_hand = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    expected = sum(by_hand(rows) for rows in ROWS)
    got = held(norm, lambda m, xs: loop(lambda i, y: y + m(xs[i]), jnp.zeros((2, 2)), 3), ROWS)
    np.testing.assert_allclose(got, expected, atol=1e-5)
    for name, array in by_hand.state_dict().items():
        np.testing.assert_allclose(norm.state_dict()[name], array, rtol=1e-5)


@every_loop
def test_each_pass_draws_its_own_mask_and_a_holder_draws_the_same(loop):
    def masks(drop):
        return loop(lambda i, out: out.at[i].set(drop(jnp.ones(64))), jnp.zeros((3, 64)), 3)

    found = []
    for run in eager, held:
        mk.seed(0)
        found.append(np.asarray(run(nn.Dropout(), masks)))
    assert len({row.tobytes() for row in found[0]}) == 3
    np.testing.assert_array_equal(*found)


@every_loop
def test_a_bad_id_in_any_pass_raises_and_changes_nothing(loop):
    model = nn.Sequential(nn.Embedding(3, 2), nn.BatchNorm1d(2))
    ids = jnp.array([[0, 1], [0, 7], [1, 2]])
    with pytest.raises(mk.IndexRangeError, match="got 7"):
        held(model, lambda m, ids: loop(lambda i, y: m(ids[i]), jnp.zeros((2, 2)), 3), ids)
    assert model[1].num_batches_tracked.value == 0


@every_loop
def test_a_hook_sees_each_pass(loop):
    layer, seen = nn.Identity(), []
    layer.register_forward_hook(lambda module, args, output: seen.append(float(output)))
    held(layer, lambda m, x: loop(lambda i, y: m(2 * y), x, 3), jnp.float32(1))
    assert seen == [2, 4, 8]


@every_loop
def test_a_carry_that_changes_shape_is_refused(loop):
    with pytest.raises(mk.ShapeError, match=r"float32\[2\], but its body returns float32\[1\]"):
        loop(lambda i, y: y[:1], jnp.ones(2), 2)


def test_a_fori_loop_takes_traced_bounds_and_empty_ranges():
    total = jax.jit(lambda n: mk.fori_loop(2, n, lambda i, s: s + i, 0))
    assert (total(5), total(0), mk.fori_loop(3, 1, lambda i, s: s + 1, 0)) == (9, 0, 0)


def test_a_scan_in_a_trainer_has_the_gradients_of_a_python_loop(seeded):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Tanh())

    def scanned(m, xs):
        return mk.scan(lambda h, x: (m(h + x), None), xs[0], xs, reverse=True)[0][0, 0]

    def looped(m, xs):
        h = xs[0]
        for x in xs[::-1]:
            h = m(h + x)
        return h[0, 0]

    got, want = (
        mk.Trainer(model, optax.sgd(1), f).gradients(ROWS / 1e4) for f in (scanned, looped)
    )
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-3, atol=1e-4)


def test_each_layer_of_a_scanned_stack_writes_its_own_buffers():
    stack = jax.tree.map(lambda *a: jnp.stack(a), nn.BatchNorm1d(2), nn.BatchNorm1d(2))
    mk.scan(lambda x, layer: (layer(x), None), ROWS[0], stack)
    np.testing.assert_allclose(stack.running_mean.value, [[0.2, 0.5], [0, 0]], atol=1e-6)


@both_ways
def test_only_the_branch_taken_writes_checks_and_is_observed(run):
    model, seen = nn.Sequential(nn.BatchNorm1d(2), nn.Embedding(3, 2)), []
    model[0].register_forward_hook(lambda *_: seen.append(1))

    def choose(m, pred, ids):
        return mk.cond(pred, lambda x: m[0](x), lambda x: x + m[1](ids), ROWS[0])

    run(model, choose, jnp.array(False), jnp.array([0, 1]))
    assert (model[0].num_batches_tracked.value, seen) == (0, [])
    run(model, choose, jnp.array(True), jnp.array([0, 9]))
    assert (model[0].num_batches_tracked.value, seen) == (1, [1])
    with pytest.raises(mk.IndexRangeError, match="got 9"):
        run(model, choose, jnp.array(False), jnp.array([0, 9]))


def test_cond_has_the_gradient_of_the_branch_taken():
    slope = mk.grad(lambda x: mk.cond(x > 0, lambda: x**2, lambda: -x))
    assert (slope(3.0), slope(-3.0)) == (6, -1)


def test_loops_nest_under_vmap():
    def draws(x):
        def inner(carry, _):
            return carry, mk.cond(x > 0, lambda: jax.random.uniform(mk.next_key()), lambda: x)

        return mk.scan(lambda c, _: mk.scan(inner, c, length=2), 0, length=2)[1]

    assert len(np.unique(mk.vmap(draws)(jnp.ones(2)))) == 8


def test_the_errors_name_the_cause():
    with pytest.raises(mk.ShapeError, match=r"float32\[2\] and float32\[3\]"):
        mk.cond(True, lambda: jnp.ones(2), lambda: jnp.ones(3))
    with pytest.raises(mk.ArgumentTypeError, match=r"returns \(carry, y\)"):
        mk.scan(lambda carry, x: carry, 0.0, length=2)
    with pytest.raises(mk.ShapeError, match="one bool"):
        mk.while_loop(lambda x: x < 1, lambda x: x, jnp.ones(2))
    norm = nn.BatchNorm1d(2)
    with pytest.raises(mk.StateError, match="bare JAX transform"):
        jax.jit(lambda xs: mk.scan(lambda c, x: (c, norm(x)), 0, xs))(ROWS)


@pytest.mark.parametrize(
    "run",
    [
        lambda table, ids: mk.scan(lambda _, row: (None, table(row)), None, ids),
        lambda table, ids: mk.fori_loop(0, 1, lambda _, ids: table(ids).argmax(-1), ids),
        lambda table, ids: mk.cond(True, table, table, ids),
        lambda table, ids: mk.vmap(table)(ids),
    ],
)
def test_a_large_int64_does_not_wrap_round_to_another_id(run):
    with pytest.raises(mk.IndexRangeError, match="4294967297 does not fit"):
        run(nn.Embedding(3, 2), np.array([2**32 + 1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.scan(lambda c, x: (c, x), 0, length=-1), "length of 0 or more"),
        (lambda: mk.cond(True, jnp.ones(2), jnp.ones(2)), "takes a function"),
        (lambda: mk.while_loop(True, abs, 0), "takes a function"),
        (lambda: mk.fori_loop(0, "9", max, 0), "integers as bounds"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(mk.ModkitError, match=message):
        call()
