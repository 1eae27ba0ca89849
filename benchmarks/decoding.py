"""Decoding a token with SmolLM2-135M, against transformers: ``python -m benchmarks.decoding``.

A call reads one token for each row after a short prompt and gives its logits, for which it waits.
Every call starts from the same cache length.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
import transformers
from jax import Array

import modkit as mk
from benchmarks.timing import interleaved
from examples import llama
from modkit import nn

PROMPT = 32
SMALL, LARGE = 64, 2048
Call = Callable[[], Any]


def next_token(
    model: llama.Llama, ids: Array, padding: Array, caches: list[nn.KVCache]
) -> tuple[Array, list[nn.KVCache]]:
    return model.forward_cached(ids, padding, [cache.crop(PROMPT) for cache in caches])


def ours(model: mk.ModuleHolder[llama.Llama], ids: Any, capacity: int) -> Call:
    step, padding = model.compiled(next_token, donate="caches"), jnp.zeros(len(ids), int)
    caches = model.new_cache(len(ids), capacity)
    for position in range(PROMPT):
        _, caches = step(jnp.asarray(ids[:, position, None]), padding, caches)
    last = jnp.asarray(ids[:, PROMPT:])

    def call() -> Any:
        nonlocal caches
        logits, caches = step(last, padding, caches)
        return logits

    return call


def theirs(model: Any, ids: Any) -> Call:
    tokens, cache = torch.tensor(ids), transformers.DynamicCache()
    with torch.inference_mode():
        model(tokens[:, :PROMPT], cache=cache)

    def call() -> Any:
        with torch.inference_mode():
            logits = model(tokens[:, PROMPT:], cache=cache).logits[:, -1]
            cache.crop(-1)
        return logits.float()

    return call


def contenders(folder: Path, dtype: str, batches: list[int]) -> dict[int, dict[str, Call]]:
    """The calls for each batch size, which are known to give the same logits."""
    model = llama.load_model(folder, dtype)
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
    found = {}
    for batch in batches:
        ids = np.random.default_rng(0).integers(model.config.vocab_size, size=(batch, PROMPT + 1))
        calls = {"small": ours(model, ids, SMALL), "large": ours(model, ids, LARGE)}
        found[batch] = calls | {"transformers": theirs(peer, ids)}
        want = found[batch]["transformers"]().numpy()
        for call in calls.values():
            error = np.linalg.norm(np.asarray(call(), np.float32) - want) / np.linalg.norm(want)
            assert error < (1e-4 if dtype == "float32" else 0.2), f"the logits differ by {error}"
    return found


def row(dtype: str, batch: int, calls: dict[str, Call], rounds: int) -> str:
    times = interleaved(calls, rounds, burst=0.15)
    small, large, peer = (1e3 * times[name] for name in ("small", "large", "transformers"))
    figures = f"{small:.1f} | {peer:.1f} | {peer / small:.2f} | {large / small:.2f}"
    return f"| {dtype}, batch {batch} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    print(f"| ms a token | modkit | transformers | speed-up | cache of {LARGE} against {SMALL} |")
    print("|---|---|---|---|---|")
    for dtype in options.dtypes:
        for batch, calls in contenders(llama.download(), dtype, options.batches).items():
            print(row(dtype, batch, calls, options.rounds), flush=True)


if __name__ == "__main__":
    main()
