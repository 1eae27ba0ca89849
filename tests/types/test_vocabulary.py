import json
import pickle

import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file

import modkit as mk
from modkit import nn

pytestmark = pytest.mark.usefixtures("seeded")


class Tagger(mk.Module):
    def __init__(self, words=("a", "b", "c"), unknown=None):
        self.vocabulary = mk.Vocabulary(words, unknown)
        self.table = nn.Embedding(4, 2)

    def forward(self, words):
        return self.table(self.vocabulary(words))


class Applying(mk.Module):
    def __init__(self, function):
        self.vocabulary, self.function = mk.Vocabulary(["a", "b"]), function

    def forward(self, words):
        return self.function(self.vocabulary, words)


@pytest.mark.parametrize("dtype", ["U", "S", "T", object])
def test_every_array_of_strings_gives_the_positions(dtype):
    vocabulary, words = mk.Vocabulary(["a", "bb"]), np.array([["bb", "a", "bb"]], dtype)
    for call in vocabulary, mk.ModuleHolder(vocabulary):
        assert (call(words).tolist(), call(words).dtype) == ([[1, 0, 1]], np.int32)


def test_lists_and_single_words_are_looked_up_too():
    vocabulary = mk.Vocabulary(["a", "b"])
    assert [vocabulary(each).tolist() for each in ("b", [["b"], ["a"]], [])] == [1, [[1], [0]], []]
    assert (len(vocabulary), "a" in vocabulary, "z" in vocabulary) == (2, True, False)


def test_new_words_compile_nothing():
    net = mk.ModuleHolder(Tagger())
    net(np.array(["a", "b"]))
    with mk.trace() as log:
        rows = net(np.array(["c", "a"]))
    assert "compiling" not in str(log)
    np.testing.assert_array_equal(rows, np.asarray(net.table.weight.value)[[2, 0]])


def test_an_unknown_word_is_named_or_has_the_id_that_was_asked_for():
    words = np.array(["a", "żółw", "other"])
    for call in Tagger(), mk.ModuleHolder(Tagger()):
        with pytest.raises(mk.IndexRangeError, match=r"\(Vocabulary\) has no id for 'żółw'"):
            call(words)
    assert mk.Vocabulary(["?", "a"], unknown="?")(words).tolist() == [1, 0, 0]
    assert mk.ModuleHolder(mk.Vocabulary(["a"], unknown="?"))(words).tolist() == [0, 1, 1]


def test_a_trainer_takes_strings_for_two_vocabularies():
    model, tags = Tagger(), mk.Vocabulary(["noun", "verb"])
    twin = model.clone()

    def on_strings(m, words, labels):
        return nn.functional.cross_entropy(m(words), tags(labels))

    def on_ids(m, ids, labels):
        return nn.functional.cross_entropy(m.table(ids), labels)

    trainer = mk.Trainer(model, optax.sgd(1.0), on_strings)
    trainer.fit([(np.array(["c", "a"]), np.array(["verb", "noun"]))], progress=False)
    mk.Trainer(twin, optax.sgd(1.0), on_ids).step(np.array([2, 0]), np.array([1, 0]))
    trainer.step(np.array(["c", "a"]), np.array(["verb", "a"]))
    with pytest.raises(mk.IndexRangeError, match=r"no id for 'a'.*in step 2"):
        trainer.check()
    np.testing.assert_allclose(model.table.weight.value, twin.table.weight.value, rtol=1e-6)


def test_compiled_code_may_rearrange_strings():
    net = mk.ModuleHolder(Applying(lambda lookup, words: lookup(words.T[1:].reshape(-1))))
    assert net(np.array([["ignored", "b"], ["too", "a"]])).tolist() == [1, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda lookup, words: lookup(np.strings.lower(words)),
        lambda lookup, words: lookup(words) * (words != "a"),
        lambda lookup, words: words,
    ],
)
def test_compiled_code_may_not_read_strings(function):
    with pytest.raises(mk.ArgumentTypeError, match="cannot read, compare or return the strings"):
        mk.ModuleHolder(Applying(function))(np.array(["a"]))


def test_a_holder_follows_a_vocabulary_that_is_replaced_or_loaded(tmp_path):
    net, words = mk.ModuleHolder(Applying(mk.Vocabulary.__call__)), np.array(["a"])
    mk.save(net, tmp_path / "file")
    assert net(words).tolist() == [0]
    net.vocabulary = mk.Vocabulary(["z", "y", "a"])
    assert net(words).tolist() == [2]
    mk.load(net, tmp_path / "file")
    assert net(words).tolist() == [0]


@settings(max_examples=8)
@given(st.lists(st.text(), unique=True, max_size=4))
def test_any_words_come_back_from_a_file(tmp_path_factory, words):
    path, loaded = tmp_path_factory.mktemp("words") / "file", Tagger()
    mk.save(Tagger(words, unknown='"\0🙂'), path)
    mk.load(loaded, path)
    assert (loaded.vocabulary.words, loaded.vocabulary.unknown) == ((*words, '"\0🙂'), '"\0🙂')
    assert loaded.vocabulary.decode(np.arange(len(words))).tolist() == words


def test_the_words_are_metadata_that_any_reader_finds(tmp_path):
    mk.save(Tagger(), tmp_path / "file")
    with safe_open(tmp_path / "file", "numpy") as file:
        assert file.keys() == ["table.weight"]
        saved = json.loads(file.metadata()["modkit.vocabularies"])
    assert saved == {"vocabulary.words": {"words": ["a", "b", "c"], "unknown": None}}


def test_a_vocabulary_is_matched_by_name_like_a_weight(tmp_path):
    model, without = Tagger(["x"]), nn.ModuleDict({"table": nn.Embedding(4, 2)})
    mk.save(Tagger(), tmp_path / "with")
    mk.save(without, tmp_path / "without")
    with pytest.raises(mk.CheckpointError, match=r"unexpected: vocabulary\.words"):
        mk.load(without, tmp_path / "with")
    with pytest.raises(mk.CheckpointError, match=r"missing: vocabulary\.words"):
        mk.load(model, tmp_path / "without")
    assert mk.load(model, tmp_path / "without", strict=False) == (["vocabulary.words"], [])
    outer = nn.ModuleDict({"inner": model})
    mk.load(outer, tmp_path / "with", rename=lambda name: f"inner.{name}")
    assert model.vocabulary.words == ("a", "b", "c")


def test_a_load_that_fails_keeps_the_words(tmp_path):
    mk.save(Tagger(), tmp_path / "file")
    model = Tagger(["x"])
    model.table = nn.Embedding(1, 2)
    with pytest.raises(mk.CheckpointError, match="expected shape"):
        mk.load(model, tmp_path / "file")
    with pytest.raises(mk.CheckpointError, match="expected 1 words, got 3"):
        mk.load(model, tmp_path / "file", strict=False, rename=lambda n: n.replace("table", "old"))
    assert model.vocabulary.words == ("x",)


def test_another_librarys_file_leaves_the_words_alone(tmp_path):
    save_file({"table.weight": np.ones((4, 2), np.float32)}, tmp_path / "file")
    model = Tagger()
    assert mk.load(model, tmp_path / "file") == ([], [])
    assert model.vocabulary.words == ("a", "b", "c")


def test_copies_have_the_words():
    model = Tagger()
    for twin in model.clone(), pickle.loads(pickle.dumps(model)):
        assert twin.vocabulary(["c"]).tolist() == [2]


def test_the_type_of_a_model_on_strings():
    expected = mk.TensorType(float, ("batch", 5, 2))
    assert mk.return_type_of_forward(Tagger(), mk.TensorType(str, ("batch", 5))) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mk.Vocabulary("a text"), "takes a list of words .* got a str"),
        (lambda: mk.Vocabulary({"a", "b"}), "got a set"),
        (lambda: mk.Vocabulary(["a", "b", "a"]), "got 'a' 2 times"),
        (lambda: mk.Vocabulary(["a"], unknown=0), "words are strings, got 0"),
        (lambda: mk.Vocabulary(["a"])(np.zeros(2, np.int32)), r"StringTensor.* got int32\[2\]"),
        (lambda: mk.Vocabulary(["a"])([["a"], ["a", "a"]]), "equally long"),
        (lambda: mk.Vocabulary(["a"]).decode([0, -1]), "ids from 0 to 0, got -1"),
        (lambda: mk.ModuleHolder(nn.Embedding(2, 2))(np.array(["a"])), "StringTensor.*Vocabulary"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(mk.ModkitError, match=message):
        mistake()
