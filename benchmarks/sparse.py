"""An Adam step on a table of a million rows, of which a batch uses a few."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

import modkit as mk
from benchmarks.zoo import in_torch
from benchmarks.zoo.cases import RATE
from benchmarks.zoo.jax_calls import ADAM
from modkit import nn

ROWS, WIDTH = 1_000_000, 64


def steps(count: int) -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    table, ids = rng.standard_normal((ROWS, WIDTH), np.float32), rng.integers(ROWS, size=count)

    def loss(model: Any, ids: Any) -> Any:
        return (model(ids) ** 2).mean()

    def ours(sparse: bool) -> Callable[[], Any]:
        model = nn.Embedding.from_pretrained(table, freeze=False, sparse=sparse)
        trainer, batch = mk.Trainer(model, ADAM, loss), jnp.asarray(ids)
        return lambda: trainer.step(batch)

    theirs = torch.nn.Embedding.from_pretrained(in_torch.tensor(table), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(theirs.parameters(), RATE)
    return {
        "modkit": ours(sparse=True),
        "modkit, dense": ours(sparse=False),
        "PyTorch": in_torch.stepping(theirs, loss, (in_torch.tensor(ids),), optimizer),
    }
