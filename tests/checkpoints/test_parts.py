"""Saving and loading a part of a model."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors import safe_open

import modkit as mk
from modkit import nn
from tests.checkpoints.subjects import X, Y, bits, loss


class Tuned(mk.Module):
    def __init__(self, seed=0):
        mk.seed(seed)
        self.body = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5)).freeze().eval()
        self.norm, self.head = nn.BatchNorm1d(5, affine=False), nn.Linear(5, 3)
        self.mask, self.calls = mk.Buffer(np.ones(5)), mk.Buffer(0)

    def forward(self, x):
        self.calls.value += 1
        return self.head(self.norm(self.body(x)) * self.mask.value)


def trainer_of(model):
    return mk.Trainer(model, optax.adam(0.1), loss)


def names_in(path):
    with safe_open(path, "numpy") as file:
        return set(file.keys())


@pytest.fixture(scope="module")
def trained():
    trainer = trainer_of(Tuned())
    trainer.step(X, Y)
    return trainer


def test_the_trainable_part_is_what_training_changed(trained, tmp_path):
    before, after = bits(Tuned()), bits(trained.model)
    mk.save(trained.model, tmp_path / "part", only="trainable")
    assert names_in(tmp_path / "part") == {name for name in before if before[name] != after[name]}

    mk.save(Tuned(), tmp_path / "base")
    mk.load(model := Tuned(seed=1), tmp_path / "base")
    with pytest.raises(mk.CheckpointError, match='Load it with only="trainable"'):
        mk.load(model, tmp_path / "part")
    assert mk.load(model, tmp_path / "part", only="trainable") == ([], [])
    assert bits(model) == after
    mk.save(model, tmp_path / "again", only="trainable")
    assert names_in(tmp_path / "again") == names_in(tmp_path / "part")


@pytest.mark.parametrize("only", ["head.*", ["head.weight", "*d.bias"], "trainable"])
def test_a_part_of_a_whole_file_leaves_the_rest_alone(trained, tmp_path, only):
    mk.save(trained, tmp_path / "whole")
    model = Tuned(seed=1)
    body = bits(model.body)
    mk.load(model, tmp_path / "whole", only=only)
    assert (bits(model.head), bits(model.body)) == (bits(trained.model.head), body)


def test_a_load_is_strict_within_the_part(tmp_path):
    mk.save(Tuned(), tmp_path / "weight", only="head.weight")
    with pytest.raises(mk.CheckpointError, match=r"missing: head\.bias\n"):
        mk.load(Tuned(), tmp_path / "weight", only="head.*")
    mk.save(Tuned(), tmp_path / "part", only="trainable")
    model = Tuned()
    model.head.bias.frozen = True
    with pytest.raises(mk.CheckpointError, match=r"unexpected: head\.bias\n"):
        mk.load(model, tmp_path / "part", only="trainable")
    model.head = nn.Linear(5, 3, bias=False)
    with pytest.raises(mk.CheckpointError, match=r"unexpected: head\.bias\n"):
        mk.load(model, tmp_path / "part", only="head.*")


def test_a_part_that_is_nothing_is_refused(tmp_path):
    with pytest.raises(mk.ArgumentError, match=r"matches \['head'\].*head\.weight"):
        mk.save(Tuned(), tmp_path / "part", only="head")
    with pytest.raises(mk.ArgumentError, match="leaves nothing"):
        mk.save(nn.Linear(1, 1).freeze(), tmp_path / "part", only="trainable")
    with pytest.raises(mk.ArgumentTypeError, match="only is 'trainable'"):
        mk.save(Tuned(), tmp_path / "part", only=True)
    assert list(tmp_path.iterdir()) == []


def test_a_trainers_part_has_no_frozen_weights_and_goes_on(trained, tmp_path):
    mk.save(trained, tmp_path / "run", only="trainable")
    assert not any("body" in name for name in names_in(tmp_path / "run"))
    mk.load(restored := trainer_of(Tuned()), tmp_path / "run", only="trainable")
    assert bits(restored) == bits(trained)


def test_a_tied_weight_is_in_a_part_under_each_name(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    mk.save(model, tmp_path / "part", only="1.weight")
    assert names_in(tmp_path / "part") == {"0.weight", "1.weight"}
    want, model[0].weight.value = model[0].weight.value, jnp.zeros((2, 2))
    mk.load(model, tmp_path / "part", only="0.weight")
    np.testing.assert_array_equal(model[1].weight.value, want)


def test_a_part_does_not_give_other_words_to_a_table_that_stays(tmp_path):
    def tagger(words):
        return nn.Sequential(mk.Vocabulary(words), nn.Embedding(3, 2), nn.Linear(2, 1))

    mk.save(tagger(list("abc")), path := tmp_path / "file")
    with pytest.raises(mk.CheckpointError, match=r"other words, and 1\.weight is not loaded"):
        mk.load(model := tagger(list("xyz")), path, only="2.*")
    assert model[0].words == tuple("xyz")
    mk.load(model, path, only="1.*")
    assert model[0].words == tuple("abc")
