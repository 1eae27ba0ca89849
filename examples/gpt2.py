"""GPT-2 with published weights, generating text through a key-value cache.

Needs ``huggingface_hub`` and ``tokenizers``. Run ``python examples/gpt2.py "Once upon a time"``.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import jax.numpy as jnp
from huggingface_hub import hf_hub_download
from jax import Array
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import modkit as mk
from modkit import nn
from modkit.nn import functional as F

REPOSITORY = "distilbert/distilgpt2"


@dataclass(frozen=True)
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_head: int = 12
    n_layer: int = 6
    layer_norm_epsilon: float = 1e-5
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    resid_pdrop: float = 0.1
    eos_token_id: int = 50256


class Attention(mk.Module):
    def __init__(self, config: Config) -> None:
        self.n_head = config.n_head
        self.attn_pdrop = config.attn_pdrop
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)
        self.dropout = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Array) -> Array:
        q, k, v = self.split_heads(x)
        y = F.scaled_dot_product_attention(
            q, k, v, dropout_p=self.attn_pdrop, is_causal=True, training=self.training
        )
        return self.merge_heads(y)

    def forward_cached(self, x: Array, cache: nn.KVCache) -> tuple[Array, nn.KVCache]:
        q, k, v = self.split_heads(x)
        y, cache = F.cached_attention(q, k, v, cache)
        return self.merge_heads(y), cache

    def split_heads(self, x: Array) -> list[Array]:
        batch, time, width = x.shape
        return [
            part.reshape(batch, time, self.n_head, width // self.n_head).swapaxes(1, 2)
            for part in jnp.split(self.c_attn(x), 3, axis=-1)
        ]

    def merge_heads(self, y: Array) -> Array:
        batch, heads, time, head_dim = y.shape
        return self.dropout(self.c_proj(y.swapaxes(1, 2).reshape(batch, time, heads * head_dim)))


class MLP(mk.Module):
    def __init__(self, config: Config) -> None:
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd)
        self.dropout = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Array) -> Array:
        return self.dropout(self.c_proj(F.gelu(self.c_fc(x), approximate="tanh")))


class Block(mk.Module):
    def __init__(self, config: Config) -> None:
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.mlp = MLP(config)

    def forward(self, x: Array) -> Array:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))

    def forward_cached(self, x: Array, cache: nn.KVCache) -> tuple[Array, nn.KVCache]:
        attended, cache = self.attn.forward_cached(self.ln_1(x), cache)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), cache


class GPT2(mk.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList([Block(config) for _ in range(config.n_layer)])
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def forward(self, ids: Array) -> Array:
        """From ``(batch, time)`` ids to ``(batch, time, vocab_size)`` logits."""
        x = self.drop(self.wte(ids) + self.wpe(jnp.arange(ids.shape[1])))
        for block in self.h:
            x = block(x)
        return F.linear(self.ln_f(x), self.wte.weight)

    def new_cache(self, batch_size: int, capacity: int) -> list[nn.KVCache]:
        heads, head_dim = self.config.n_head, self.config.n_embd // self.config.n_head
        dtype = self.wte.weight.dtype
        return [nn.KVCache.empty(batch_size, heads, capacity, head_dim, dtype) for _ in self.h]

    def forward_cached(
        self, ids: Array, caches: Sequence[nn.KVCache]
    ) -> tuple[Array, list[nn.KVCache]]:
        """The logits of the token that follows the cached ones and ``ids``; and the new caches."""
        x = self.drop(self.wte(ids) + self.wpe(caches[0].positions(ids.shape[1])))
        updated = []
        for block, cache in zip(self.h, caches, strict=True):
            x, cache = block.forward_cached(x, cache)
            updated.append(cache)
        return F.linear(self.ln_f(x[:, -1]), self.wte.weight), updated


def load_model(repository: str = REPOSITORY) -> mk.ModuleHolder[GPT2]:
    """The published model, in evaluation mode."""
    settings = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    model = GPT2(Config(**{field.name: settings[field.name] for field in fields(Config)}))
    state = {}
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        # The file keeps each block's causal mask, and its dense weights as (in, out).
        if not name.endswith(".attn.bias"):
            dense = name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight"))
            state[name.removeprefix("transformer.")] = tensor.T if dense else tensor
    model.load_state_dict(state)
    return mk.ModuleHolder(model.eval())


def load_tokenizer(repository: str = REPOSITORY) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def generate(model: mk.ModuleHolder[GPT2], prompt: list[int], max_new_tokens: int) -> list[int]:
    """The likeliest token, again and again. It compiles twice: for the prompt, and for a token."""
    step = model.compiled(GPT2.forward_cached, donate="caches")
    caches = model.new_cache(1, len(prompt) + max_new_tokens)
    generated: list[int] = []
    unread = prompt or [model.config.eos_token_id]
    for _ in range(max_new_tokens):
        logits, caches = step(jnp.array([unread]), caches)
        unread = [int(logits[0].argmax())]
        if unread == [model.config.eos_token_id]:
            break
        generated += unread
    return generated


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The history of the city begins in")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate, at most")
    options = parser.parse_args()
    tokenizer = load_tokenizer()
    generated = generate(load_model(), tokenizer.encode(options.prompt).ids, options.tokens)
    print(options.prompt + tokenizer.decode(generated))


if __name__ == "__main__":
    main()
