import jax.numpy as jnp

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class Attention(mk.Module):
    def __init__(self, p):
        self.head_dim = p.dim // p.n_heads
        self.groups = p.n_heads // p.n_kv_heads
        self.wq = nn.Linear(p.dim, p.n_heads * self.head_dim, bias=False)
        self.wkv = nn.Linear(p.dim, 2 * p.n_kv_heads * self.head_dim, bias=False)
        self.wo = nn.Linear(p.dim, p.dim, bias=False)
        self.rope = nn.RotaryEmbedding(self.head_dim)

    def heads(self, x):
        return x.reshape(*x.shape[:2], -1, self.head_dim).transpose(0, 2, 1, 3)

    def forward(self, x):
        q = self.heads(self.wq(x))
        k, v = jnp.split(self.heads(self.wkv(x)), 2, axis=1)
        k, v = jnp.repeat(k, self.groups, axis=1), jnp.repeat(v, self.groups, axis=1)
        scores = self.rope(q) @ self.rope(k).swapaxes(-1, -2) * self.head_dim**-0.5
        causal = jnp.tril(jnp.ones((x.shape[1], x.shape[1]), dtype=bool))
        out = F.softmax(jnp.where(causal, scores, -jnp.inf), dim=-1) @ v
        return self.wo(out.transpose(0, 2, 1, 3).reshape(x.shape))


class Decoder(mk.Module):
    def __init__(self, p):
        self.embed = nn.Embedding(256, p.dim)
        self.norm = nn.RMSNorm(p.dim)
        self.attention = Attention(p)
        self.ffn = nn.Sequential(
            nn.Linear(p.dim, 2 * p.ffn_dim), nn.GLU(), nn.Linear(p.ffn_dim, p.dim)
        )
        self.output = nn.Linear(p.dim, 256)

    def forward(self, tokens):
        h = self.embed(tokens)
        h += self.attention(self.norm(h))
        return self.output(h + self.ffn(h))
