from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modkit import kernels
from modkit.kernels.ops.recurrent import Recurrence
from tests.kernels.oracles import FLOAT32, assert_close, normal

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
RECURRENCES = [Recurrence("lstm"), Recurrence("gru"), Recurrence("rnn"), Recurrence("rnn", "relu")]


def sweep(recurrence, steps, batch, features, hidden, weights=WEIGHTS, reverse=False):
    sizes = (hidden,) * (2 if recurrence.kind == "lstm" else 1)
    return kernels.Sweep(recurrence, (steps, batch, features), FLOAT32, sizes, weights, reverse)


def operands(op):
    """The input, the initial state and the weights."""
    rows = op.recurrence.gates * op.sizes[0]
    shapes = [(rows, op.shape[2]), (rows, op.sizes[0]), (rows,), (rows,)][: len(op.weights)]
    initial = tuple(normal(shape, seed) for seed, shape in enumerate(op.out_shape[1:], 1))
    weights = tuple(normal(shape, seed) / shape[-1] ** 0.5 for seed, shape in enumerate(shapes, 3))
    return normal(op.shape), initial, weights


def both_passes(name, op, live, *arrays):
    with kernels.forcing(name, kernels.Sweep), kernels.attributes(derivatives="reverse"):
        results, pull = jax.vjp(lambda *arrays: kernels.dispatch(op, *arrays, live), *arrays)
    return results, pull(tuple(normal(shape, seed) for seed, shape in enumerate(op.out_shape, 7)))


def assert_agree(function, *arrays):
    """``function(name, *arrays)`` gives what the reference does, for each tuned name."""
    names = ("reference", "in_place", "one_tanh")
    wanted, *others = jax.jit(lambda *given: [function(name, *given) for name in names])(*arrays)
    for results in others:
        jax.tree.map(assert_close, results, wanted)


@pytest.fixture(autouse=True, scope="module")
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("recurrence", RECURRENCES, ids=lambda each: each.kind)
@settings(max_examples=2)
@given(
    st.tuples(st.integers(1, 12), st.integers(1, 5), st.integers(1, 9), st.integers(1, 40)),
    st.sampled_from([WEIGHTS, WEIGHTS[:2]]),
    st.booleans(),
    st.booleans(),
)
def test_values_and_gradients_match_the_reference(recurrence, sizes, weights, reverse, masked):
    op = sweep(recurrence, *sizes, weights, reverse)
    live = normal((*sizes[:2], 1)) > -0.5 if masked else None
    assert_agree(lambda name, *arrays: both_passes(name, op, live, *arrays), *operands(op))


@pytest.mark.parametrize("recurrence", RECURRENCES[:2], ids=lambda each: each.kind)
def test_a_masked_reverse_sweep_maps_over_weights(recurrence):
    op = sweep(recurrence, 9, 3, 4, 5, reverse=True)
    xs, initial, weights = operands(op)
    live = normal((9, 3, 1)) > -0.5
    several = tuple(np.stack([each, -each]) for each in weights)
    assert_agree(lambda name: jax.vmap(partial(both_passes, name, op, live, xs, initial))(several))


def test_second_derivatives_work_by_default():
    op = sweep(Recurrence("lstm"), 3, 2, 2, 3)
    xs, *rest = operands(op)

    def curvature(run):
        return jax.jit(jax.hessian(lambda xs: jnp.sum(run(xs, *rest, None)[0] ** 2)))(xs)

    assert_close(curvature(partial(kernels.dispatch, op)), curvature(op.reference))


@pytest.mark.parametrize("recurrence", RECURRENCES[:2], ids=lambda each: each.kind)
def test_no_step_copies_the_whole_sequence(recurrence):
    op = sweep(recurrence, 77, 8, 16, 32)
    live = normal((77, 8, 1)) > 0
    compiled = (
        kernels.jit(partial(both_passes, "in_place", op)).lower(live, *operands(op)).compile()
    )
    loops = compiled.as_text().partition("ENTRY")[0].split("\n\n")
    bodies = [line for loop in loops if "region" in loop[:20] for line in loop.splitlines()]
    assert bodies
    assert not [line for line in bodies if " copy(" in line and ("[77," in line or "[78," in line)]


@pytest.mark.parametrize(
    ("recurrence", "extra"),
    [
        (Recurrence("lstm", cifg=True), ()),
        (Recurrence("lstm", cell_clip=1.0), ()),
        (Recurrence("lstm"), ("weight_ch",)),
        (Recurrence("lstm"), ("weight_hr",)),
    ],
)
def test_other_equations_run_the_reference(recurrence, extra):
    op = sweep(recurrence, 3, 2, 2, 3, WEIGHTS + extra)
    assert kernels.explain(op, kernels.Attributes(derivatives="none"), "cpu").chosen == "reference"
