import jax

import modkit as mk
from modkit import nn


class Forecaster(mk.Module):
    def __init__(self, n_features: int, hidden_size: int, num_layers: int, horizon: int):
        self.gru = nn.GRU(n_features, hidden_size, num_layers, batch_first=True)
        self.out = nn.Linear(hidden_size, horizon)

    def forward(self, past: jax.Array) -> jax.Array:
        _, h_n = self.gru(past)
        last_load = past[:, -1, :1]
        return last_load + self.out(h_n[-1])
