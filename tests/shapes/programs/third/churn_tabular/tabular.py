import jax.numpy as jnp

import modkit as mk
from modkit import nn


def embedding_size(cardinality):
    return min(50, (cardinality + 1) // 2)


class TabularModel(mk.Module):
    def __init__(self, cardinalities, n_numeric, hidden, dropout):
        self.embeddings = nn.ModuleList([nn.Embedding(n, embedding_size(n)) for n in cardinalities])
        self.numeric_norm = nn.BatchNorm1d(n_numeric)
        width = sum(e.embedding_dim for e in self.embeddings) + n_numeric
        layers = []
        for size in hidden:
            layers += [nn.Linear(width, size), nn.ReLU(), nn.Dropout(dropout)]
            width = size
        layers.append(nn.Linear(width, 1))
        self.mlp = nn.Sequential(*layers)

    def forward(self, x_cat, x_num):
        parts = [embed(x_cat[:, i]) for i, embed in enumerate(self.embeddings)]
        parts.append(self.numeric_norm(x_num))
        return self.mlp(jnp.concatenate(parts, 1))
