import jax
import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class Generator(mk.Module):
    def __init__(self, modes, noise, label_dim, hidden, out):
        self.noise = noise
        self.label = nn.Embedding(modes, label_dim)
        self.net = nn.Sequential(
            nn.Linear(noise + label_dim, hidden), nn.Tanh(), nn.Linear(hidden, out)
        )

    def forward(self, labels):
        z = jax.random.normal(mk.next_key(), (labels.shape[0], self.noise))
        return self.net(jnp.hstack([z, self.label(labels)]))


class Critic(mk.Module):
    def __init__(self, modes, inputs, hidden):
        self.modes = modes
        self.hidden = nn.Linear(inputs, hidden)
        self.score = nn.Linear(hidden, 1)

    def forward(self, points, labels):
        x = jnp.concatenate([points, F.one_hot(labels, self.modes)], axis=1)
        return self.score(F.leaky_relu(self.hidden(x), 0.2))
