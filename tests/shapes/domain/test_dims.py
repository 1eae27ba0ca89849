"""Symbolic sizes against Python's integers."""

import itertools
import operator
import random
import weakref

import pytest

from modkit.shapes.domain import dims

A, B, C = (dims.symbol(name) for name in "abc")
OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (dims.minimum, min),
    (dims.maximum, max),
]
POINTS = [dict(zip((A, B, C), p, strict=True)) for p in itertools.product((1, 2, 7, 12), repeat=3)]


def expression(draw, depth):
    """A size, and its value at each of the points."""
    if depth == 0:
        leaf = draw.choice([A, A, B, C, 1, 2, 3, 4, -2])
        return leaf, [point.get(leaf, leaf) for point in POINTS]
    (a, m), (b, n) = expression(draw, depth - 1), expression(draw, draw.randrange(depth))
    symbolic, plain = draw.choice(OPERATIONS)
    if 0 in n and plain in (operator.floordiv, operator.mod):
        return a, m
    return symbolic(a, b), list(map(plain, m, n))


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_and_comparisons_hold_at_every_point(seed):
    draw = random.Random(seed)
    for _ in range(100):
        (a, m), (b, n) = expression(draw, draw.randint(1, 4)), expression(draw, draw.randint(0, 2))
        for point, value in list(zip(POINTS, m, strict=True))[::7]:
            assert dims.substitute(a, point) == value, (a, point)
        low, high = dims.lower_bound(a), dims.upper_bound(a)
        assert low is None or low <= min(m), a
        assert high is None or high >= max(m), a
        for symbolic, plain in ((dims.equal, operator.eq), (dims.less, operator.lt)):
            answer = symbolic(a, b)
            assert answer is None or set(map(plain, m, n)) == {answer}, (a, b)


def test_a_constant_is_a_plain_integer():
    assert type((A + 3) - A) is int
    assert (A * B) // (B * A) == 1
    assert (2 * A + 1) % 2 == 1


def test_equal_sizes_have_one_form():
    assert (A + 2 * 1 - 3) // 2 + 1 == (A + 1) // 2
    assert A // 2 // 2 == A // 4
    assert (A * B * C) // (A * 2) == (B * C) // 2
    assert (A * B + B) // (A + 1) == B


def test_comparisons_know_that_sizes_are_positive():
    assert dims.equal(3 * A, A) is False
    assert dims.equal(2 * A, 2 * B + 1) is False
    assert dims.equal(A * B, A) is None
    assert dims.less_equal(A, A * B) is True
    assert dims.minimum(A // 2, A) == A // 2
    assert dims.less(0, dims.unknown_size()) is None


def test_symbols_of_one_name_are_distinct():
    assert dims.equal(dims.symbol("a"), A) is None
    assert dims.symbols(A // B + 1) == {A, B}


def test_solving_needs_an_exact_linear_answer():
    assert dims.solve(2 * A + 1, 7, A) == 3
    assert dims.solve(A * B, B * C, A) == C
    assert dims.solve(2 * A, 7, A) is None
    assert dims.solve(A * A, 4, A) is None
    assert dims.solve(A // 2, 4, A) is None


def test_expressions_stop_growing():
    size = A + B
    for _ in range(40):
        size = size * size + size // 3
    assert len(str(size)) < 10_000


def test_sizes_read_as_python():
    assert str(3 * A - 1) == "3*a-1"
    assert str(B * ((A + 1) // 2)) == "b*((a+1)//2)"


def test_a_size_that_nothing_uses_is_not_kept():
    size = (dims.symbol("n") + 1) * dims.symbol("m")
    alive = weakref.ref(size)
    del size
    assert alive() is None
