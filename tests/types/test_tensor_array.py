import jax
import numpy as np
import optax
import pytest
from jax import lax

import modkit as mk
from modkit.types import TensorArray


def scatter(indices, values):
    def step(results, pair):
        return results.write(*pair), None

    return lax.scan(step, TensorArray.zeros(3, (2,)), (indices, values))[0].stack()


class Scatter(mk.Module):
    def __init__(self):
        self.scale = mk.Parameter(np.float32(1))

    def forward(self, indices, values):
        return scatter(indices, values * self.scale.value)


VALUES = np.float32([[1, 2], [3, 4]])
WAYS = {"eager": lambda: scatter, "holder": lambda: mk.ModuleHolder(Scatter())}


@pytest.mark.parametrize("way", WAYS)
def test_it_collects_results_in_a_scan(way):
    np.testing.assert_array_equal(WAYS[way]()(np.array([2, 0]), VALUES), [[3, 4], [0, 0], [1, 2]])


@pytest.mark.parametrize("way", WAYS)
def test_a_bad_index_in_a_scan_is_named(way):
    run = WAYS[way]()
    for indices, first in ([3, 7], 3), ([0, -1], -1), ([5, 1], 5):
        with pytest.raises(mk.IndexRangeError, match=f"indices from 0 to 2, got {first}"):
            run(np.array(indices), VALUES)


def test_a_step_with_a_bad_index_changes_nothing():
    model = Scatter()
    trainer = mk.Trainer(model, optax.sgd(0.5), lambda m, *batch: m(*batch).sum())
    trainer.step(np.array([0, 1]), VALUES)
    trainer.step(np.array([0, 3]), VALUES)
    with pytest.raises(mk.IndexRangeError, match=r"got 3 \(in step 2"):
        trainer.check()
    assert model.scale.value == 1 - 0.5 * VALUES.sum()


def test_where_nothing_can_raise_a_bad_index_gives_no_numbers():
    both = jax.jit(jax.vmap(scatter, (0, None)))(np.array([[0, 1], [0, 3]]), VALUES)
    assert np.isnan(both).all((1, 2)).tolist() == [False, True]
    read = jax.jit(lambda i: TensorArray.zeros(200, dtype=int).read(i))
    assert [read(np.int8(i)) for i in (127, -1)] == [0, -(2**31)]
    assert read(np.uint32(2**32 - 1)) == -(2**31)


def test_a_while_loop_reads_what_it_wrote():
    def extend(state):
        i, series = state
        return i + 1, series.write(i, series.read(i - 1) + series.read(i - 2))

    start = TensorArray.zeros(6, dtype=int).write(1, 1)
    _, series = lax.while_loop(lambda state: state[0] < len(start), extend, (2, start))
    assert list(series) == [0, 1, 1, 2, 3, 5]
    assert start.stack().tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (3, np.zeros(2, int), mk.IndexRangeError, "from 0 to 2, got 3"),
        (2**40, np.zeros(2, int), mk.IndexRangeError, "got 1099511627776"),
        (0.0, np.zeros(2, int), mk.ArgumentTypeError, "index is one integer"),
        (0, 1, mk.ShapeError, r"holds int32\[2\], got int32\[\]"),
        (0, np.zeros(2), mk.ShapeError, r"holds int32\[2\], got float32\[2\]"),
    ],
)
def test_a_write_that_does_not_fit_is_refused(index, value, error, message):
    with pytest.raises(error, match=message):
        TensorArray.zeros(3, (2,), int).write(index, value)


def test_its_length_may_be_a_named_axis():
    class Collect(mk.Module):
        def forward(self, x):
            results = TensorArray.zeros(x.shape[0], (2,))
            return lax.fori_loop(0, x.shape[0], lambda i, r: r.write(i, x[i]), results)

    result = mk.return_type_of_forward(Collect(), mk.TensorType(float, ("time", 2)))
    assert result == mk.TensorType(float, ("time", 2), TensorArray)


def test_a_shape_is_a_tuple():
    with pytest.raises(mk.ArgumentTypeError, match="tuple of sizes, got 3"):
        TensorArray.zeros(2, 3)
