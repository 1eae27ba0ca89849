"""Every rule against the real function. ``RULE_CASES=200 pytest ...`` searches harder."""

import os
import re

import pytest

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic
from modkit.shapes.domain.context import Mismatch
from modkit.shapes.domain.values import UNKNOWN, External, Scalar
from tests.shapes.rules import generate_host, generate_transforms  # noqa: F401
from tests.shapes.rules.cases import GENERATORS, INEXACT, RULES, Draw
from tests.shapes.rules.oracle import agrees, blurred, predict, truth, walk

CASES = int(os.environ.get("RULE_CASES", "10"))
INTRICATE = ("__getitem__", "einsum", "reshape", "matmul", "rearrange", "conv_general_dilated")
JUNK = (None, "text", 1.5, -3, 0, (), [], {}, ..., UNKNOWN, Scalar(float), External("os.path"))


def cases(name):
    """Calls with their real outcomes, until there are enough and one of them has run."""
    draw, tried, ran = Draw(name), 0, False
    while tried < CASES * (10 if name.endswith(INTRICATE) else 1) or not ran:
        assert tried < 60 * CASES, "the generator never gives arguments that work"
        case = GENERATORS[name](draw)
        real = truth(name, case)
        tried, ran = tried + 1, ran or not isinstance(real, Exception)
        yield case, real


def test_every_rule_has_a_generator():
    assert GENERATORS.keys() == RULES.keys()
    assert len(RULES) >= 400


@pytest.mark.parametrize("name", sorted(RULES))
def test_rule_agrees_with_the_real_function(name):
    draw = Draw(name)
    for case, real in cases(name):
        predicted = predict(name, case)
        told = f"{case}\npredicted {predicted!r}\nreally {real!r}"
        if isinstance(real, Exception):
            # NumPy's own complaints about types are not modelled.
            assert isinstance(predicted, Mismatch) or name.startswith("numpy."), told
            continue
        on_scalar = name.startswith("numpy.") and getattr(case.args[0], "rank", None) == 0
        assert agrees(predicted, real, exact=name not in INEXACT and not on_scalar), told
        # These sizes work, so knowing less about them must bring no error and nothing untrue.
        for _ in range(4):
            vague, values = blurred(draw, case)
            guess = predict(name, vague)
            assert agrees(guess, real, False, values), f"{told}\n{vague}\n{values}\ngave {guess!r}"


@pytest.mark.parametrize("family", sorted({name.rpartition(".")[0] for name in RULES}))
def test_nonsense_never_crashes_a_rule(family):
    draw = Draw(family)
    junk = (*JUNK, dims.unknown_int(), (Variadic(), 2), Array((0,), dtypes.INT32), Array(()))
    for name in (name for name in RULES if name.rpartition(".")[0] == family):
        for _ in range(2 * CASES):
            case = GENERATORS[name](draw)
            # A test's own function would fail on nonsense by itself.
            case = walk(lambda x: UNKNOWN if callable(x) else x, case)
            spoilt = walk(lambda x: draw.choice(junk) if draw.random() < 0.3 else x, case)
            args = [draw.choice(junk) if draw.random() < 0.15 else x for x in spoilt.args]
            spoilt.args = tuple(args)
            result = predict(name, spoilt)
            assert not isinstance(result, Mismatch) or re.search(
                " (needs|cannot|has) ", str(result)
            )
