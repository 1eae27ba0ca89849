import random

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

PAD_TAG = -100


class TaggedSentences(Dataset):
    """Random sentences in which a word's tag follows from its id."""

    def __init__(self, count, vocab_size, num_tags, max_len):
        self.examples = []
        for _ in range(count):
            words = torch.randint(1, vocab_size, (random.randint(3, max_len),))
            self.examples.append((words, words % num_tags))

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        return self.examples[index]


def collate(batch):
    words, tags = zip(*batch, strict=True)
    lengths = torch.tensor([len(w) for w in words])
    words = pad_sequence(words, batch_first=True)
    tags = pad_sequence(tags, batch_first=True, padding_value=PAD_TAG)
    return words, lengths, tags
