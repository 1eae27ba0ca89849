"""Any two features together train as the same work by hand does."""

import pytest

from tests.training import pairs, runs

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize("pair", pairs.PAIRS, ids="+".join)
def test_two_features(pair, tmp_path):
    pairs.check(pair, tmp_path / "run")


def test_the_features_on_a_mesh(tmp_path):
    code = f"from tests.training import pairs; pairs.on_a_mesh({str(tmp_path)!r})"
    assert runs.start(code, devices=4).wait() == 0
