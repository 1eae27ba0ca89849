import numpy as np
import pytest

from benchmarks import tables
from benchmarks.models import check_agreement


def figures(modkit, flax, equinox):
    times = {"modkit": modkit, "Flax": flax, "Equinox": equinox}
    return dict.fromkeys(["step", "batch 1", "batch 32", "first step"], times)


def test_a_table_compares_with_the_faster_peer_and_marks_a_loss():
    cases = {"won": figures(0.001, 0.008, 0.009), "lost": figures(0.2, 0.3, 0.1)}
    assert tables.report("Somewhere", cases).split("\n\n")[1].splitlines() == [
        "| training step, ms | modkit | Flax | Equinox | vs JAX |",
        "|---|---|---|---|---|",
        "| won | 1.00 | 8.00 | 9.00 | 8.00 |",
        "| lost | 200 | 300 | 100 | **0.50** |",
        "| geometric mean |  |  |  | 2.00 |",
    ]


OURS = {"step": np.array([2.0, 1.9, 1.8]), "batch 1": np.array([1.0, -1.0])}


@pytest.mark.parametrize(
    "wrong",
    [
        {"step": np.array([2.0, 2.0, 2.0])},
        {"step": np.array([2.002, 1.9, 1.8])},
        {"batch 1": np.array([1.0, -1.001])},
        {"batch 1": np.array([1.0, np.nan])},
    ],
)
def test_a_peer_that_computes_something_else_is_refused(wrong):
    check_agreement({"modkit": OURS, "Flax": OURS}, 1e-4)
    with pytest.raises(AssertionError, match="Flax differs"):
        check_agreement({"modkit": OURS, "Flax": OURS | wrong}, 1e-4)
