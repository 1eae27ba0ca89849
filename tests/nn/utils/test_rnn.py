import jax
import jax.numpy as jnp
import numpy as np
import pytest

import modkit as mk
from modkit.nn.utils.rnn import pad_sequence


def test_sequences_are_padded_on_either_side_and_stacked_on_either_axis():
    assert pad_sequence([[1, 2], [3]]).tolist() == [[1, 3], [2, 0]]
    assert pad_sequence([[1, 2], [3]], True, -1, "left").tolist() == [[1, 2], [-1, 3]]
    assert pad_sequence([[1], []], True).dtype == np.int32


@pytest.mark.parametrize(("longest", "length"), [(3, 4), (4, 4), (5, 8)])
def test_the_length_is_rounded_up_to_a_multiple(longest, length):
    batch = pad_sequence([np.ones((longest, 2)), jnp.ones((1, 2))], multiple=4)
    assert (batch.shape, np.sum(np.asarray(batch))) == ((length, 2, 2), 2 * longest + 2)


def test_it_can_be_differentiated():
    gradient = jax.grad(lambda x: pad_sequence([x, 2 * x[:1]], padding_value=5.0).sum())
    assert gradient(jnp.ones(2)).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("sequences", "options", "error", "message"),
    [
        ([], {}, mk.ArgumentError, "no sequences"),
        ([np.ones((1, 2)), np.ones((1, 3))], {}, mk.ShapeError, "at index 1"),
        ([[1]], {"multiple": 0}, mk.ArgumentError, "positive integer"),
        ([[1]], {"padding_side": "top"}, mk.ArgumentError, "'left' or 'right'"),
        ([np.ones(1, np.uint8)], {"padding_value": -100}, mk.ArgumentError, "cannot be padded"),
    ],
)
def test_bad_input_is_refused(sequences, options, error, message):
    with pytest.raises(error, match=message):
        pad_sequence(sequences, **options)
