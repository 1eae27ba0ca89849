import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class TwoTower(mk.Module):
    def __init__(self, users, items, *, user_dim, item_dim, context_dim):
        self.user_table = nn.Embedding(users, user_dim)
        self.history_bag = nn.EmbeddingBag(items, item_dim, mode="mean")
        self.item_table = nn.Embedding(items, item_dim)
        self.query = nn.Linear(user_dim + item_dim + context_dim, item_dim)

    def forward(self, user, history, context, candidates):
        parts = [self.user_table(user), self.history_bag(history), context]
        query = F.normalize(self.query(jnp.concatenate(parts, axis=-1)), dim=-1)
        return jnp.einsum("bd,bkd->bk", query, self.item_table(candidates))


def sampled_softmax(model, user, history, context, candidates):
    scores = model(user, history, context, candidates)
    target = jnp.zeros(scores.shape[0], dtype=jnp.int32)
    return F.cross_entropy(scores, target), {"hit_rate": (scores.argmax(1) == 0).mean()}
