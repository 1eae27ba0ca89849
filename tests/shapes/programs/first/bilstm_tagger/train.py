import json
import random
from types import SimpleNamespace

import optax
import torch
from data import PAD_TAG, TaggedSentences, collate
from model import Tagger
from torch.utils.data import DataLoader, random_split

import modkit as mk
from modkit.nn import functional as F


def tagging_loss(model, words, lengths, tags):
    scores = model(words, lengths)
    loss = F.cross_entropy(scores.transpose(0, 2, 1), tags, ignore_index=PAD_TAG)
    real = tags != PAD_TAG
    correct = (scores.argmax(-1) == tags) & real
    return loss, {"token_accuracy": correct.sum() / real.sum()}


if __name__ == "__main__":
    with open("hparams.json") as f:
        hp = SimpleNamespace(**json.load(f))
    random.seed(0)
    torch.manual_seed(0)
    corpus = TaggedSentences(10, hp.vocab_size, hp.num_tags, hp.max_len)
    train_set, dev_set = random_split(corpus, [0.5, 0.5])
    train_loader = DataLoader(train_set, batch_size=hp.batch_size, shuffle=True, collate_fn=collate)
    dev_loader = DataLoader(dev_set, batch_size=hp.batch_size, collate_fn=collate)
    trainer = mk.Trainer(Tagger(hp), optax.adam(1e-2), tagging_loss)
    trainer.fit(train_loader, epochs=hp.epochs, validation=dev_loader)
