import json
from types import SimpleNamespace

import numpy as np
import optax
from moe import MoELanguageModel

import modkit as mk
from modkit.nn import functional as F

with open("config.json") as f:
    cfg = SimpleNamespace(**json.load(f))
data = np.memmap("train.bin", dtype=np.uint16, mode="r")


def get_batch():
    ix = np.random.randint(len(data) - cfg.block_size - 1, size=cfg.batch_size)
    x = np.stack([data[i : i + cfg.block_size] for i in ix])
    y = np.stack([data[i + 1 : i + 1 + cfg.block_size] for i in ix])
    return x.astype(np.int32), y.astype(np.int32)


def lm_loss(model, x, y):
    logits, balance = model(x)
    return F.cross_entropy(logits.transpose(0, 2, 1), y) + 0.01 * balance


trainer = mk.Trainer(MoELanguageModel(cfg), optax.adamw(3e-4), lm_loss)
iter_num = 0
while iter_num < cfg.max_iters:
    loss = trainer.step(*get_batch())
    print(f"iter {iter_num}: loss {loss.item():.4f}")
    iter_num += 1
