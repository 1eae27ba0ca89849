"""The shape checker's data loaders, scikit-learn and tokenizers, against the real ones."""

import pytest

from modkit.shapes.dialects.sklearn import BUNDLED, GENERATED, SCALERS
from tests.parity.shape_oracle import assert_agrees, compare

LOADERS = """
import collections, numpy as np, torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset
from torch.utils.data import TensorDataset, default_collate, random_split

Pair = collections.namedtuple("Pair", "x y")

class Made(Dataset):
    def __init__(self, make):
        self.make = make
    def __len__(self):
        return 20
    def __getitem__(self, index):
        return self.make(index)

class Stream(IterableDataset):
    def __iter__(self):
        for step in range(100):
            yield np.zeros((3, 2), np.float32), step

def first(dataset, *args, **options):
    return next(iter(DataLoader(dataset, *args, **options)))

def stacked(batch):
    xs, ys = zip(*batch)
    return np.stack(xs), np.array(ys)

def padded(batch):
    xs = [x for x, _ in batch]
    return pad_sequence(xs, batch_first=True), torch.tensor([y for _, y in batch])

def flat(batch):
    return torch.cat([x for x, _ in batch]).view(8, -1)

text = torch.arange(len(str(np.zeros(90))))
pairs = TensorDataset(torch.zeros(30, 4), torch.zeros(30, dtype=torch.long))
"""


def test_a_loader_gives_batches_of_its_samples():
    assert_agrees(
        LOADERS,
        [
            "first(pairs, 8)",
            "first(pairs)",
            "first(pairs, batch_size=64, shuffle=True)",
            "TensorDataset(torch.zeros(30, 4), torch.zeros(29))",
            "first(Subset(pairs, range(5)), 8)",
            "first(random_split(pairs, [24, 6])[1], 8)",
            "first(random_split(pairs, [0.5, 0.5])[0], 8)",
            "first(ConcatDataset([pairs, pairs]), 8)",
            "first(pairs + pairs, 8)",
            "first(Stream(), 5)",
            "first(list(zip(np.zeros((9, 2)), np.ones(9))), 4)",
            "first(Made(lambda i: (np.zeros(3, np.uint8), i, 0.5, True)), 4)",
            "first(Made(lambda i: {'x': torch.ones(2, 2), 'name': 'a'}), 4)['x']",
            "first(Made(lambda i: Pair(torch.ones(2), 1)), 4).y",
            "first(Made(lambda i: [1, 2, 3]), 4)",
            "first(Made(lambda i: (text[i : i + 16], text[i + 1 : i + 17])), 4)",
            "first(Made(lambda i: torch.ones(6).view(4, -1)), 4)",
            "first(Made(lambda i: (np.zeros((2, 3)), i)), 8, collate_fn=stacked)",
            "first(Made(lambda i: (torch.ones(5, 2), i)), 8, collate_fn=padded)",
            "first(Made(lambda i: (torch.ones(5), i)), 8, collate_fn=flat)",
            "first(pairs, 8, collate_fn=lambda batch: [x.numpy() for x in default_collate(batch)])",
            "np.asarray(first(pairs, 8)[0]).transpose(1, 0)",
            "pad_sequence([torch.ones(2, 3), torch.ones(4, 3)])",
            "pad_sequence([torch.ones(2, 3), torch.ones(4, 2)])",
        ],
    )


def test_sizes_that_the_data_decides_are_not_guessed():
    ragged = "Made(lambda i: (torch.ones(i + 1), i))"
    for outcome in compare(
        LOADERS,
        [
            f"first({ragged}, 8, collate_fn=padded)[0][:, :8] @ torch.ones(8)",
            "first(pairs, batch_sampler=[[0, 1, 2]])[0].view(3, 4)",
            "first(pairs, batch_size=None)[0].view(4)",
        ],
    ):
        assert outcome.error is None
        assert not outcome.is_wrong, outcome


SKLEARN = """
import numpy as np
from sklearn import datasets, decomposition, preprocessing as p, utils
from sklearn.model_selection import KFold, train_test_split
X, y = datasets.load_wine(return_X_y=True)
"""


def test_scikit_learn_gives_the_shapes_in_the_tables():
    bundled = [name for name in BUNDLED if name.startswith("load_")]
    assert_agrees(
        SKLEARN,
        [
            *(f"datasets.{name}(return_X_y=True)" for name in bundled),
            *(f"datasets.{name}().target_names" for name in bundled if BUNDLED[name][1]),
            "datasets.load_digits()['images']",
            *(f"datasets.{name}({given})" for name in GENERATED for given in ("", "30")),
            "datasets.make_regression(30, 5, n_targets=2)",
            "datasets.make_classification(n_samples=30, n_features=7)",
            *(
                f"train_test_split(X, y, {given})"
                for given in ("", "test_size=0.2", "train_size=0.7", "test_size=9, train_size=0.5")
            ),
            "train_test_split(X, y[1:])",
            "utils.shuffle(X, y)",
            *(f"p.{name}().fit(X).transform(X[:5])" for name in SCALERS.split()),
            "p.StandardScaler().fit_transform(X.astype(np.float32))",
            "p.StandardScaler().fit(X).mean_",
            "p.StandardScaler().fit_transform(y)",
            "p.StandardScaler().fit(X).transform(X.T)",
            "p.OrdinalEncoder().fit_transform(X)",
            "p.OneHotEncoder().fit_transform(y)",
            "p.LabelEncoder().fit_transform(y)",
            "decomposition.PCA(3).fit_transform(X)",
            "X[next(KFold().split(X))[0]].sum(0)",
            "p.OneHotEncoder(sparse_output=False).fit_transform(y[:, None]).sum(1)",
        ],
    )


TOKENIZERS = """
import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
def plain():
    made = Tokenizer(models.WordLevel({"a": 0, "?": 1}, "?"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    return made
fixed = plain()
fixed.enable_padding(length=6)
fixed.enable_truncation(6)
fast = PreTrainedTokenizerFast(tokenizer_object=plain(), pad_token="?")
options = dict(padding="max_length", truncation=True, max_length=5)
"""


@pytest.mark.parametrize("kind", ["pt", "np"])
def test_tokenizers_pad_and_cut_to_a_length(kind):
    assert_agrees(
        TOKENIZERS,
        [
            "np.array(fixed.encode('a a').ids)",
            "np.array([each.attention_mask for each in fixed.encode_batch(['a', 'a a'])])",
            f"fast(['a', 'a a'], return_tensors='{kind}', **options)['input_ids']",
            f"fast('a', return_tensors='{kind}', **options)['attention_mask']",
            f"fast(['a', 'a a'], return_tensors='{kind}', padding=True)['input_ids'].sum(1)",
            "np.array(fast(['a', 'a a'], **options)['input_ids'])",
            "np.array(fast.encode('a', **options))",
        ],
    )


PRETRAINED = """
import numpy as np, transformers as t
def saved(made, name):
    made.save_pretrained(name)
saved(t.WhisperFeatureExtractor(feature_size=8, chunk_length=1), "speech")
saved(t.GPT2Config(n_embd=24, n_head=2), "gpt")
saved(t.CLIPConfig(vision_config={"hidden_size": 36}), "clip")
speech = t.AutoFeatureExtractor.from_pretrained("speech")
sound = np.zeros(900)
"""


def test_pretrained_configs_and_processors_have_the_sizes_in_their_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(PRETRAINED, {})
    assert_agrees(
        PRETRAINED,
        [
            "speech([sound, sound], sampling_rate=16000, return_tensors='pt').input_features",
            "speech(sound, sampling_rate=16000, return_tensors='np')['input_features']",
            "np.zeros(t.AutoConfig.from_pretrained('gpt').n_embd)",
            "np.zeros(t.GPT2Config.from_pretrained('gpt', n_embd=4).n_embd)",
            "np.zeros(t.CLIPConfig.from_pretrained('clip').vision_config.hidden_size)",
        ],
    )
    left_open = [
        "np.zeros(t.GPT2Config.from_pretrained('gpt', hidden_size=4).n_embd)",
        "np.zeros(t.CLIPVisionConfig.from_pretrained('clip').hidden_size)",
        "speech(sound, padding='longest', return_tensors='np')['input_features']",
    ]
    assert [each for each in compare(PRETRAINED, left_open) if each.is_wrong or each.error] == []
