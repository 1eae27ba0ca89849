"""Paths and files as users have them, and what must never replace a file."""

import json
from pathlib import Path
from unittest.mock import MagicMock

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import modkit as mk
from modkit import nn
from modkit.checkpoints import distributed
from tests.checkpoints.subjects import Bag, bits, classifier


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.mark.parametrize("kind", [str, Path])
def test_a_tilde_is_the_home_folder(home, kind):
    mk.save(classifier(0), kind("~/runs/net"))
    mk.load(model := classifier(1), kind("~/runs/net"))
    assert bits(model) == bits(classifier(0))
    assert list(home.parent.iterdir()) == [home]


@pytest.mark.parametrize("url", ["gs://bucket/net", Path("s3://bucket/net"), "hf+x://a/b"])
@pytest.mark.parametrize("action", [mk.save, mk.load])
def test_a_url_is_refused(home, url, action):
    with pytest.raises(mk.CheckpointError, match=r"://.* is a URL"):
        action(classifier(), url)
    assert list(home.parent.iterdir()) == []


@pytest.mark.parametrize("kind", [str, Path])
def test_orbax_is_handed_a_url_as_it_is(home, monkeypatch, kind):
    orbax = MagicMock()
    orbax.CheckpointManager.side_effect = OSError("a mock has no storage")
    monkeypatch.setattr(distributed, "_orbax", lambda: orbax)
    for action in mk.save, mk.load:
        with pytest.raises(mk.CheckpointError, match="a mock has no storage"):
            action(classifier(), kind("gs://bucket/run"), orbax=True)
    assert [call.args for call in orbax.CheckpointManager.mock_calls] == [("gs://bucket/run",)] * 2
    assert list(home.parent.iterdir()) == []


def arrays(model):
    return {name: np.asarray(array) for name, array in model.state_dict().items()}


@pytest.mark.parametrize(
    "name", ["model.safetensors.index.fp16.json", "MODEL.safetensors.index.JSON"]
)
def test_an_index_is_known_by_any_of_its_names(tmp_path, name):
    state, shard = arrays(classifier(0)), "model.fp16-00001-of-00001.safetensors"
    save_file(state, tmp_path / shard)
    (tmp_path / name).write_text(json.dumps({"weight_map": dict.fromkeys(state, shard)}))
    for path in tmp_path / name, tmp_path:
        mk.load(model := classifier(1), path)
        assert bits(model) == bits(classifier(0))


def test_a_folder_may_have_one_file_of_another_name_but_not_two(tmp_path):
    mk.save(classifier(0), tmp_path / "adapter_model.safetensors")
    assert mk.load(classifier(1), tmp_path) == ([], [])
    mk.save(classifier(0), tmp_path / "other.safetensors")
    with pytest.raises(mk.CheckpointError, match=r"one of \['adapter_model"):
        mk.load(classifier(1), tmp_path)


def test_our_own_file_loads_whatever_it_is_called(tmp_path):
    mk.save(classifier(0), tmp_path / "net.json")
    assert mk.load(classifier(1), tmp_path / "net.json") == ([], [])


def test_a_norm_loads_without_its_batch_counter_and_keeps_its_own(tmp_path):
    state = {name: a for name, a in arrays(classifier(0)).items() if "num_batches" not in name}
    save_file(state, tmp_path / "old")
    model = classifier(1)
    model[1].num_batches_tracked.value = 7
    assert mk.load(model, tmp_path / "old") == model.load_state_dict(state) == ([], [])
    assert model[1].num_batches_tracked.value == 7
    with mk.abstract():
        model = classifier()
    mk.load(model, tmp_path / "old")
    assert bits(model) == bits(classifier(0))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.complex64])
@pytest.mark.parametrize("spoilt", [np.nan, np.inf])
def test_weights_that_are_not_finite_never_replace_finite_ones(tmp_path, dtype, spoilt):
    good, bad = (Bag(w=np.array([1, value], dtype)) for value in (2, spoilt))
    mk.save(good, tmp_path / "file")
    before = (tmp_path / "file").read_bytes()
    with pytest.raises(mk.CheckpointError, match=r"w is not finite, so .* was kept"):
        mk.save(bad, tmp_path / "file")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    for model in bad, bad, good:  # for a look at what went wrong
        mk.save(model, tmp_path / "other")


def test_an_infinity_that_is_meant_is_saved_again_and_again(tmp_path):
    mk.save(nn.Linear(1, 1), tmp_path / "file")
    for w in 1.0, 2.0:
        mk.save(Bag(mask=np.array([0, -np.inf]), w=w), tmp_path / "file")
    with pytest.raises(mk.CheckpointError, match="w is not finite"):
        mk.save(Bag(mask=np.array([0, -np.inf]), w=np.nan), tmp_path / "file")


def test_an_abstract_model_is_not_saved_and_stays_abstract_after_a_failed_load(tmp_path):
    with mk.abstract():
        model = nn.Linear(2, 2)
    with pytest.raises(mk.StateError, match=r"weight was built under mk\.abstract"):
        mk.save(model, tmp_path / "file")
    mk.save(Bag(weight=np.ones((2, 2)), bias=np.ones(3)), tmp_path / "file")
    with pytest.raises(mk.CheckpointError, match="bias: expected shape"):
        mk.load(model, tmp_path / "file")
    assert model.weight.is_abstract


def test_a_tilde_is_the_home_folder_for_an_export_and_a_trace(home):
    home.mkdir()
    mk.export(nn.ReLU(), np.ones(1), path="~/relu.stablehlo", platforms=["cpu"])
    with mk.trace() as log:
        nn.Identity()(0)
    log.save("~/trace.json")
    assert sorted(path.name for path in home.iterdir()) == ["relu.stablehlo", "trace.json"]
