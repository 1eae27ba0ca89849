import jax.numpy as jnp
import optax
from config import RunConfig
from data import PAD, pair_loader
from model import Seq2Seq

import modkit as mk
from modkit.nn import functional as F


def teacher_forced(model, src, tgt_in, tgt_out):
    logits = model(src, tgt_in)
    return F.cross_entropy(F.flatten(logits, 0, 1), tgt_out.ravel(), ignore_index=PAD)


def train(cfg: RunConfig) -> None:
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(2e-3))
    trainer = mk.Trainer(Seq2Seq(cfg.model), optimizer, teacher_forced)
    loader = pair_loader(cfg)
    for _ in range(cfg.epochs):
        for batch in loader:
            print(f"perplexity {jnp.exp(trainer.step(*batch)):.1f}")


if __name__ == "__main__":
    train(RunConfig())
