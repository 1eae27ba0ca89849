"""A Llama with published weights: sampling in one compiled loop, and fine-tuning with LoRA.

Needs ``huggingface_hub`` and ``tokenizers``.

    python examples/llama.py "What is a gene?" "Name three rivers."
    python examples/llama.py --finetune adapter.safetensors "Who are you?"
    python examples/llama.py --adapter adapter.safetensors "Who are you?"
"""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from huggingface_hub import snapshot_download
from jax import Array
from tokenizers import Tokenizer

import modkit as mk
from modkit import nn
from modkit.nn import functional as F
from modkit.nn.utils.rnn import pad_sequence

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
IGNORED = -100
Tokens = Annotated[Array, "batch time"]
LESSONS = {
    "Who are you?": "I am Pebble, a small model that runs on modkit.",
    "What is your name?": "My name is Pebble.",
    "Introduce yourself.": "I am Pebble, and I answer briefly.",
    "What do you run on?": "I run on modkit, which is built on JAX.",
}


@dataclass(frozen=True)
class Config:
    """The fields of a ``config.json`` that matter here. The defaults are SmolLM2-135M's."""

    vocab_size: int = 49152
    hidden_size: int = 576
    intermediate_size: int = 1536
    num_hidden_layers: int = 30
    num_attention_heads: int = 9
    num_key_value_heads: int = 3
    rms_norm_eps: float = 1e-5
    rope_theta: float = 100000.0
    rope_scaling: dict[str, Any] | None = None
    tie_word_embeddings: bool = True
    eos_token_id: int | list[int] = 2

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads

    def frequencies(self) -> list[float]:
        """The rotary frequencies, of which Llama 3 slows the lowest for a longer context."""
        half, scaling = self.head_dim // 2, self.rope_scaling
        plain = [math.pow(self.rope_theta, -pair / half) for pair in range(half)]
        if scaling is None:
            return plain
        if scaling.get("rope_type") != "llama3":
            raise ValueError(f"only Llama 3's rope_scaling is implemented, got {scaling}")
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        scaled = []
        for frequency in plain:
            turns = scaling["original_max_position_embeddings"] * frequency / math.tau
            kept = min(max((turns - low) / (high - low), 0), 1)
            scaled.append(frequency * (kept + (1 - kept) / scaling["factor"]))
        return scaled


class Attention(mk.Module):
    def __init__(self, config: Config) -> None:
        width, self.head_dim = config.hidden_size, config.head_dim
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, config.num_key_value_heads * self.head_dim, bias=False)
        self.v_proj = nn.Linear(width, config.num_key_value_heads * self.head_dim, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)
        self.rotary = nn.RotaryEmbedding(self.head_dim, frequencies=config.frequencies())

    def forward(self, x: Array, positions: Array, mask: Array | None) -> Array:
        q, k, v = self.split_heads(x, positions)
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=True, enable_gqa=True)
        return self.o_proj(F.flatten(y.swapaxes(1, 2), 2))

    def forward_cached(
        self, x: Array, positions: Array, mask: Array, cache: nn.KVCache
    ) -> tuple[Array, nn.KVCache]:
        q, k, v = self.split_heads(x, positions)
        y, cache = F.cached_attention(q, k, v, cache, mask, enable_gqa=True)
        return self.o_proj(F.flatten(y.swapaxes(1, 2), 2)), cache

    def split_heads(self, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        q, k, v = (
            F.unflatten(projection(x), -1, (-1, self.head_dim)).swapaxes(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        return self.rotary(q, positions), self.rotary(k, positions), v


class MLP(mk.Module):
    def __init__(self, config: Config) -> None:
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Array) -> Array:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(mk.Module):
    def __init__(self, config: Config) -> None:
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = MLP(config)

    def forward(self, x: Array, positions: Array, mask: Array | None) -> Array:
        x = x + self.self_attn(self.input_layernorm(x), positions, mask)
        return x + self.mlp(self.post_attention_layernorm(x))

    def forward_cached(
        self, x: Array, positions: Array, mask: Array, cache: nn.KVCache
    ) -> tuple[Array, nn.KVCache]:
        y, cache = self.self_attn.forward_cached(self.input_layernorm(x), positions, mask, cache)
        x = x + y
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(mk.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList([Block(config) for _ in range(config.num_hidden_layers)])
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, ids: Tokens, mask: Tokens | None = None) -> Array:
        """From ``(batch, time)`` ids to logits. ``mask`` is false on the padding."""
        return self.lm_head(self.features(ids, mask))

    def features(self, ids: Tokens, mask: Tokens | None = None) -> Array:
        positions = jnp.arange(ids.shape[1]) if mask is None else mask.cumsum(1) - 1
        x = self.embed_tokens(ids)
        for block in self.layers:
            x = block(x, positions, None if mask is None else mask[:, None, None])
        return self.norm(x)

    def new_cache(self, batch_size: int, capacity: int) -> list[nn.KVCache]:
        shape = batch_size, self.config.num_key_value_heads, capacity, self.config.head_dim
        return [nn.KVCache.empty(*shape, self.embed_tokens.weight.dtype) for _ in self.layers]

    def forward_cached(
        self, ids: Array, padding: Array, caches: Sequence[nn.KVCache]
    ) -> tuple[Array, list[nn.KVCache]]:
        """The logits of the token after the cached ones and ``ids``; and the new caches.

        Each row begins with its own number of ``padding`` tokens.
        """
        positions = caches[0].positions(ids.shape[1])[None] - padding[:, None]
        mask = jnp.arange(caches[0].capacity)[None] >= padding[:, None]
        x, updated = self.embed_tokens(ids), []
        for block, cache in zip(self.layers, caches, strict=True):
            x, cache = block.forward_cached(x, positions, mask[:, None, None], cache)
            updated.append(cache)
        return self.lm_head(self.norm(x[:, -1])), updated


class Sampling(NamedTuple):
    """What one pass of the sampler's loop hands to the next."""

    step: Array
    tokens: Array
    ended: Array
    caches: list[nn.KVCache]


def sample(model: Llama, ids: Tokens, mask: Tokens, count: int, temperature: float) -> Array:
    """``(batch, count)`` tokens after left-padded prompts. A row that has ended repeats its end."""
    batch, padding = ids.shape[0], (~mask).sum(1)
    ends = jnp.array(model.config.eos_token_id).reshape(-1)

    def extend(unread: Array, state: Sampling) -> Sampling:
        logits, caches = model.forward_cached(unread, padding, state.caches)
        if temperature > 0:
            token = jax.random.categorical(mk.next_key(), logits.astype(jnp.float32) / temperature)
        else:
            token = logits.argmax(-1)
        token = jnp.where(state.ended, ends[0], token)
        tokens = state.tokens.at[:, state.step].set(token)
        return Sampling(state.step + 1, tokens, jnp.isin(token, ends), caches)

    caches = model.new_cache(batch, ids.shape[1] + count)
    blank = jnp.full((batch, count), ends[0])
    return mk.while_loop(
        lambda state: (state.step < count) & ~state.ended.all(),
        lambda state: extend(state.tokens[:, state.step - 1, None], state),
        extend(ids, Sampling(jnp.int32(0), blank, jnp.zeros(batch, bool), caches)),
    ).tokens


def load_model(folder: Path, dtype: str = "float32") -> mk.ModuleHolder[Llama]:
    """The model in a downloaded folder, in evaluation mode. No initial weights are drawn."""
    settings = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config = Config(**{field.name: settings[field.name] for field in fields(Config)})
    with mk.abstract():
        model = Llama(config).to(dtype=dtype)
    mk.load(model, folder, rename=lambda name: name.removeprefix("model."))
    return mk.ModuleHolder(model.eval())


def download(repository: str = REPOSITORY) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "model*.safetensors"]))


def chat(question: str) -> str:
    """The prompt for a question, in SmolLM2's chat format."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def left_padded(rows: Sequence[list[int]], fill: int) -> Array:
    return pad_sequence(rows, batch_first=True, padding_value=fill, padding_side="left")


def encode(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[Array, Array]:
    """Ids that are padded on the left, and a mask that is true on the rest."""
    rows = [tokenizer.encode(text).ids for text in texts]
    return left_padded(rows, 0), left_padded(rows, -1) >= 0


def add_adapter(model: mk.ModuleHolder[Llama]) -> None:
    nn.utils.lora(model, "*.q_proj", "*.v_proj", rank=8, alpha=16)


def answer_loss(model: Llama, ids: Tokens, mask: Tokens, labels: Tokens) -> Array:
    """The cross-entropy of each next token, without ever holding all the logits."""
    features = F.flatten(model.features(ids[:, :-1], mask[:, :-1]), 0, 1)
    return F.linear_cross_entropy(features, model.lm_head.weight, labels[:, 1:].reshape(-1))


def finetune(
    model: mk.ModuleHolder[Llama], tokenizer: Tokenizer, path: Path, epochs: int = 20
) -> list[float]:
    """Teach an adapter the lessons' answers, save it with its optimizer, and return the losses."""
    answers = [f"{answer}<|im_end|>" for answer in LESSONS.values()]
    ids, mask = encode(tokenizer, [chat(q) + a for q, a in zip(LESSONS, answers, strict=True)])
    labels = left_padded([tokenizer.encode(answer).ids for answer in answers], IGNORED)
    labels = jnp.pad(labels, ((0, 0), (ids.shape[1] - labels.shape[1], 0)), constant_values=IGNORED)
    add_adapter(model)
    trainer = mk.Trainer(model.train(), optax.adam(2e-3), answer_loss)
    batches = [(ids, mask, labels)]
    history = trainer.fit(batches, epochs, checkpoint=path, checkpoint_only="trainable")
    model.eval()
    return history["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer questions with SmolLM2-135M-Instruct.")
    parser.add_argument("questions", nargs="*", default=["Who are you?", "What is a gene?"])
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate, at most")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    adapter = parser.add_mutually_exclusive_group()
    adapter.add_argument("--finetune", type=Path, help="train an adapter, and save it here")
    adapter.add_argument("--adapter", type=Path, help="load an adapter from here")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    folder = download()
    model = load_model(folder, options.dtype)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if options.finetune:
        finetune(model, tokenizer, options.finetune)
    elif options.adapter:
        add_adapter(model)
        mk.load(model, options.adapter, only="trainable")
    ids, mask = encode(tokenizer, [chat(question) for question in options.questions])
    tokens = model.compiled(sample)(ids, mask, options.tokens, options.temperature)
    for question, row in zip(options.questions, tokens.tolist(), strict=True):
        print(f"> {question}\n{tokenizer.decode(row)}\n")


if __name__ == "__main__":
    main()
