"""What the rules say, what they keep of a partly known array, and what they find suspect."""

import itertools

import jax
import jax.numpy as jnp
import pytest

from modkit.shapes import rules
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic, unknown_array
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.values import UNKNOWN, External
from tests.shapes.rules.oracle import Interpreter, Traced

B, T, H, D = (dims.symbol(name) for name in "bthd")


class Program(Interpreter):
    def array(self, *shape, dtype=dtypes.FLOAT32):
        return Traced(self, Array(shape, dtype))

    def __getitem__(self, name):
        return Traced(self, rules.function(name))


@pytest.fixture
def p():
    return Program()


MESSAGES = {
    "`@` needs equal inner sizes, got 60 and 64 in (8, 60) and (64, 3)": lambda p: (
        p.array(8, 60) @ p.array(64, 3)
    ),
    "`+` needs shapes that broadcast, got 4 and 5 in (b, 4) and (5,)": lambda p: (
        p.array(B, 4) + p.array(5)
    ),
    "reshape cannot turn (b, 48) into (b, 5, -1)": lambda p: p.array(B, 48).reshape(B, 5, -1),
    "reshape needs integer sizes, got 2.0 in (4,)": lambda p: p.array(4).reshape(2, 4 / 2),
    "sum needs an array with an axis 2, got (3, 4)": lambda p: p.array(3, 4).sum(2),
    "squeeze needs a size of 1 at axis -1, got 2 in (3, 2)": lambda p: p.array(3, 2).squeeze(-1),
    "indexing needs at most 1 indices, got 2 in (3,)": lambda p: p.array(3)[:, 0],
    "relu needs an array, got a tuple of 2": lambda p: p["jax.nn.relu"]((p.array(2), None)),
    "concatenate needs equal sizes outside axis 0, got 3 and 4 in (2, 3) and (2, 4)": lambda p: p[
        "jax.numpy.concatenate"
    ]([p.array(2, 3), p.array(2, 4)]),
    "scan needs its carry in and out of one shape, got 1 and 3 in (1,) and (3,)": lambda p: p[
        "jax.lax.scan"
    ](lambda c, x: (c + x, x), p.array(1), p.array(5, 3)),
}


@pytest.mark.parametrize("message", MESSAGES)
def test_an_error_names_the_expected_and_the_actual(p, message):
    with pytest.raises(Mismatch) as error:
        MESSAGES[message](p)
    assert str(error.value) == message


def test_leading_axes_survive(p):
    lead = Variadic("lead")
    x = p.array(lead, 4)
    assert (x @ p.array(4, 6) + p.array(6)).value.shape == (lead, 6)
    assert x.reshape(lead, 2, -1).value.shape == (lead, 2, 2)
    assert x[..., None, ::2].mean(-1).value.shape == (lead, 1)


def test_an_unknown_argument_keeps_what_the_others_fix(p):
    assert (Traced(p, unknown_array()) @ p.array(4, 6)).value.shape[1:] == (6,)
    assert p["jax.numpy.reshape"](UNKNOWN, (2, 3)).value.shape == (2, 3)


def test_a_mask_selects_an_unknown_number_of_rows(p):
    rows, width = p.array(5, 3)[p.array(5, dtype=dtypes.BOOL)].value.shape
    assert (dims.lower_bound(rows), dims.upper_bound(rows), width) == (0, None, 3)
    with pytest.raises(Mismatch, match="a mask with the sizes"):
        p.array(5, 3)[p.array(3, dtype=dtypes.BOOL)]


def test_an_argument_that_a_rule_does_not_know_is_silent(p):
    assert p["jax.numpy.stack"]([p.array(2), p.array(3)], novelty=True).value is UNKNOWN


def test_dtypes_compare_by_name(p):
    half = External("jax.numpy.float16")
    assert rules.binary(p, "==", dtypes.NAMED["float16"], half) is True
    assert rules.binary(p, "!=", dtypes.ANY_INT, half) is True
    assert not isinstance(rules.binary(p, "==", dtypes.ANY_FLOAT, half), bool)
    # The program may have turned on 64 bits.
    assert not isinstance(rules.binary(p, "==", dtypes.FLOAT32, "float64"), bool)


def test_promotion_is_jaxs_for_every_pair():
    weak = {dtypes.WEAK_INT: int, dtypes.WEAK_FLOAT: float, dtypes.WEAK_COMPLEX: complex}
    strong = {d: jnp.dtype(d.name) for d in dtypes.NAMED.values() if d.canonical is d}
    for (a, x), (b, y) in itertools.product((weak | strong).items(), repeat=2):
        dtype, is_weak = jax.dtypes.result_type(x, y, return_weak_type_flag=True)
        result = dtypes.promote(a, b)
        assert (result.name, result.weak) == (dtype.name, is_weak), (a, b)


@pytest.mark.parametrize("n", [8, B])
def test_a_column_against_a_vector_is_suspect(p, n):
    prediction = p["jax.nn.sigmoid"](p.array(n, 4) @ p.array(4, 1) + p.array(1))
    prediction - p.array(n)
    assert p.suspects == [
        f"`-` broadcasts ({n}, 1) against ({n},) to ({n}, {n}); "
        "drop the unit axis, or add it with [:, None] if this is meant"
    ]


def test_a_gathered_column_against_a_vector_is_suspect(p):
    labels = p["jax.numpy.argmax"](p.array(8, 3), 1)
    p["jax.numpy.take_along_axis"](p.array(8, 3), labels[:, None], 1) - p.array(8)
    assert len(p.suspects) == 1


@pytest.mark.parametrize(
    "column",
    [
        lambda p: p.array(8)[:, None],
        lambda p: p.array(8).reshape(-1, 1) * 2.0,
        lambda p: p["jax.numpy.expand_dims"](p.array(8), 1),
        lambda p: p.array(8, 3).sum(1, keepdims=True),
        lambda p: p.array(8, 3)[:, :1],
        lambda p: p.array(8)[None].T,
        lambda p: p.array(7, 1),
    ],
)
def test_an_axis_added_on_purpose_is_not(p, column):
    assert (column(p) - p.array(8)).value.shape[1] == 8
    assert p.suspects == []


def attended(p, b, t, h, d):
    q = p.array(b, t, h * d).reshape(b, t, h, d).swapaxes(1, 2)
    return p["jax.nn.softmax"](q @ q.swapaxes(-1, -2)) @ q


@pytest.mark.parametrize(("b", "t", "h", "d"), [(2, 10, 4, 12), (B, T, H, D)])
def test_heads_merged_in_place_are_suspect(p, b, t, h, d):
    out = attended(p, b, t, h, d)
    out.swapaxes(1, 2).reshape(b, t, h * d)
    out.reshape(b * h, t, d)
    out.reshape(b, h, t * d)
    p.array(b, h, t, d).reshape(b, t, h * d)
    assert p.suspects == []
    out.reshape(b, t, -1)
    assert len(p.suspects) == 1
    assert "mixes positions with heads" in p.suspects[0]


def test_heads_are_followed_through_packing_einsum_and_einops(p):
    packed = p.array(2, 10, 3 * 48).reshape(2, 10, 3, 4, 12).transpose(2, 0, 3, 1, 4)
    packed[2].reshape(2, 10, 48)
    v = p.array(2, 10, 48).reshape(2, 10, 4, 12)
    p["jax.numpy.einsum"]("bhqk,bkhd->bhqd", p.array(2, 4, 10, 10), v).reshape(2, 10, 48)
    p["einops.rearrange"](p.array(2, 10, 48), "b t (h d) -> b h t d", h=4).reshape(2, 10, 48)
    assert len(p.suspects) == 3


def test_one_position_needs_no_transposing(p):
    attended(p, 2, 1, 4, 12).reshape(2, 1, 48)
    assert p.suspects == []
