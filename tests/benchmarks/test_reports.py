import numpy as np
import pytest

from benchmarks import launches, tables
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


def test_a_peer_that_ran_in_only_some_cases_leaves_the_other_cells_empty():
    eager = {"modkit": 0.001, "PyTorch": 0.004}
    cases = {"a": {"step": eager}, "b": {"step": eager | {"torch.compile": 0.002}}}
    assert tables.report("Somewhere", cases).splitlines()[4:6] == [
        "| a | 1.00 | 4.00 |  | 4.00 |",
        "| b | 1.00 | 4.00 | 2.00 | 2.00 |",
    ]


def test_launches_leave_out_what_is_fused_and_what_moves_no_data():
    program = """
%inside (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %e = f32[4]{0} exponential(%p)
}

ENTRY %main (x: f32[4]) -> f32[2,2] {
  %x = f32[4]{0} parameter(0)
  %f = f32[4]{0} fusion(%x), kind=kLoop, calls=%inside
  %c = f32[4]{0} copy(%f)
  ROOT %b = f32[2,2]{1,0} bitcast(%c)
}
"""
    assert launches.launches(program) == {"fusion": 1, "copy": 1}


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
