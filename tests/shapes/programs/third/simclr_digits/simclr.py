import jax.numpy as jnp

import modkit as mk
import modkit.nn.functional as F
from modkit import nn


class SimCLR(mk.Module):
    def __init__(self, channels, feature_dim, projection_dim):
        self.backbone = nn.Sequential(
            nn.Conv2d(1, channels, 3, padding=1),
            nn.GroupNorm(2, channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(channels * 3 * 3, feature_dim),
        )
        self.projector = nn.Sequential(nn.ReLU(), nn.Linear(feature_dim, projection_dim))

    def forward(self, x):
        return F.normalize(self.projector(self.backbone(x)), dim=1)


def nt_xent(model, first, second, temperature):
    n = first.shape[0]
    z = model(jnp.concatenate([first, second], axis=0))
    similarity = z @ z.T / temperature
    similarity = jnp.where(jnp.eye(2 * n, dtype=bool), -1e9, similarity)
    positives = jnp.concatenate([jnp.arange(n) + n, jnp.arange(n)])
    return F.cross_entropy(similarity, positives)
