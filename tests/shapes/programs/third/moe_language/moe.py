import jax
import jax.numpy as jnp
from einops import rearrange

import modkit as mk
from modkit import nn
from modkit.nn import functional as F


class SelfAttention(mk.Module):
    def __init__(self, cfg):
        self.n_head = cfg.n_head
        self.qkv = nn.Linear(cfg.n_embd, 3 * cfg.n_embd)
        self.proj = nn.Linear(cfg.n_embd, cfg.n_embd)

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = (
            t.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
            for t in jnp.split(self.qkv(x), 3, axis=-1)
        )
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.proj(rearrange(y, "b h t d -> b t (h d)"))


class Experts(mk.Module):
    def __init__(self, cfg):
        self.n_expert, self.top_k = cfg.n_expert, cfg.top_k
        self.router = nn.Linear(cfg.n_embd, cfg.n_expert, bias=False)
        self.w_in = mk.Parameter(nn.init.normal((cfg.n_expert, cfg.n_embd, cfg.expert_dim)))
        self.w_out = mk.Parameter(nn.init.zeros((cfg.n_expert, cfg.expert_dim, cfg.n_embd)))

    def forward(self, x):
        tokens = x.reshape(-1, x.shape[-1])
        probs = jax.nn.softmax(self.router(tokens))
        weights, chosen = jax.lax.top_k(probs, self.top_k)
        weights = weights / weights.sum(-1, keepdims=True)
        gates = (jax.nn.one_hot(chosen, self.n_expert) * weights[..., None]).sum(1)
        hidden = F.gelu(jnp.einsum("nd,edf->nef", tokens, self.w_in.value))
        mixed = jnp.einsum("nef,efd,ne->nd", hidden, self.w_out.value, gates)
        balance = self.n_expert * jnp.dot(probs.mean(0), gates.mean(0))
        return mixed.reshape(x.shape), balance


class MoELanguageModel(mk.Module):
    def __init__(self, cfg):
        self.wte = nn.Embedding(cfg.vocab_size, cfg.n_embd)
        self.wpe = mk.Parameter(nn.init.normal((cfg.block_size, cfg.n_embd), std=0.02))
        self.ln_1, self.ln_2 = nn.RMSNorm(cfg.n_embd), nn.RMSNorm(cfg.n_embd)
        self.attn = SelfAttention(cfg)
        self.experts = Experts(cfg)

    def forward(self, idx):
        x = self.wte(idx) + self.wpe.value[: idx.shape[1]]
        x = x + self.attn(self.ln_1(x))
        update, balance = self.experts(self.ln_2(x))
        return (x + update) @ self.wte.weight.value.T, balance
