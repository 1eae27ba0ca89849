import json
from pathlib import Path

import jax.numpy as jnp
import optax
from data import ring
from networks import Critic, Generator

import modkit as mk
from modkit import nn


def main(path="gan.json"):
    spec = json.loads(Path(path).read_text())
    modes = spec["data"]["modes"]
    G = Generator(modes, **spec["generator"])
    D = Critic(modes, **spec["critic"])
    bce = nn.BCEWithLogitsLoss()

    def d_loss(D, real, labels):
        ones = jnp.ones((real.shape[0], 1))
        return bce(D(real, labels), ones) + bce(D(G(labels), labels), 0 * ones)

    def g_loss(G, labels):
        verdict = D(G(labels), labels)
        return bce(verdict, jnp.ones_like(verdict))

    d_trainer = mk.Trainer(D, optax.adam(2e-4, b1=0.5), d_loss)
    g_trainer = mk.Trainer(G, optax.adam(2e-4, b1=0.5), g_loss)
    for _ in range(spec["epochs"]):
        for real, labels in ring(**spec["data"]):
            print(d_trainer.step(real, labels), g_trainer.step(labels))


if __name__ == "__main__":
    main()
