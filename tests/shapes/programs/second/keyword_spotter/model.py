import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class Spotter(mk.Module):
    def __init__(self, n_mels, filters, kernel, dilations, keywords):
        self.front = nn.Conv1d(n_mels, filters, 1)
        self.convs = nn.ModuleList()
        for d in dilations:
            pad = d * (kernel - 1) // 2
            self.convs.append(nn.Conv1d(filters, filters, kernel, padding=pad, dilation=d))
        self.out = nn.Linear(2 * filters, keywords)

    def forward(self, mel):
        h = self.front(mel)
        for conv in self.convs:
            h = h + F.relu(conv(h))
        stats = jnp.concatenate([h.mean(axis=2), h.max(axis=2)], axis=1)
        return F.log_softmax(self.out(stats), dim=1)
