"""A LoRA step of a Llama beside PEFT's: ``python -m benchmarks.lora [--layers 30]``.

The model has SmolLM2-135M's sizes and random float32 weights, which both libraries share, with
adapters of rank 8 on the queries and values. Each step ends with Adam's update.
"""

import argparse
import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import peft
import torch
import transformers

import modkit as mk
from benchmarks.timing import interleaved
from examples.llama import Config, Llama
from modkit import nn


def loss(model: Llama, ids: jax.Array) -> jax.Array:
    logits = model(ids[:, :-1])
    return nn.functional.cross_entropy(logits.reshape(-1, logits.shape[-1]), ids[:, 1:].ravel())


def their_step(model: Any, optimizer: torch.optim.Optimizer, ids: torch.Tensor) -> float:
    logits = model(ids[:, :-1], use_cache=False).logits
    value = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
    optimizer.zero_grad()
    torch.autograd.backward(value)
    optimizer.step()
    return value.item()


def pair(config: Config) -> tuple[Llama, Any]:
    """The same adapted model in modkit and in PEFT."""
    libraries: Any = transformers
    base = libraries.LlamaForCausalLM(libraries.LlamaConfig(**dataclasses.asdict(config)))
    settings = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    theirs = peft.get_peft_model(base, settings)
    with mk.abstract():
        ours = nn.utils.lora(Llama(config), "*.q_proj", "*.v_proj", rank=8, alpha=16)
    ours.load_state_dict(
        {
            name.removeprefix("model.").replace(".base_layer", "").replace(".default", ""): tensor
            for name, tensor in base.state_dict().items()
        }
    )
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--batches", nargs="+", default=["2x128"], help="rows x tokens")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    config = Config(num_hidden_layers=options.layers)
    ours, theirs = pair(config)
    trainer = mk.Trainer(ours, optax.adam(1e-4), loss)
    optimizer = torch.optim.Adam([p for p in theirs.parameters() if p.requires_grad], 1e-4)
    print("| batch | modkit, ms | PEFT, ms | PEFT's time over modkit's |\n|---|---|---|---|")
    for batch in options.batches:
        rows, tokens = map(int, batch.split("x"))
        ids = np.random.default_rng(0).integers(config.vocab_size, size=(rows, tokens + 1))
        steps: dict[str, Any] = {
            "modkit": partial(trainer.step, ids),
            "PEFT": partial(their_step, theirs, optimizer, torch.tensor(ids)),
        }
        np.testing.assert_allclose(steps["modkit"](), steps["PEFT"](), rtol=1e-2)
        mine, other = interleaved(steps, options.rounds).values()
        print(f"| {batch} | {1e3 * mine:.0f} | {1e3 * other:.0f} | {other / mine:.2f} |")


if __name__ == "__main__":
    main()
