import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class TextCNN(mk.Module):
    def __init__(self, vocab, embed, filters, windows, output):
        self.table = nn.Embedding(vocab, embed)
        self.branches = [nn.Conv1d(embed, filters, w) for w in windows]
        self.project = nn.Linear(filters * len(windows), output)

    def forward(self, ids):
        x = jnp.transpose(self.table(ids), (0, 2, 1))
        pooled = [F.relu(branch(x)).max(axis=-1) for branch in self.branches]
        return F.normalize(self.project(jnp.concatenate(pooled, axis=1)), dim=1)
