import json
from argparse import Namespace
from itertools import islice

import jax.numpy as jnp
import optax
from data import stream
from model import Decoder

import modkit as mk
from modkit.nn import functional as F


def bits_per_byte(model, inputs, targets):
    logp = F.log_softmax(model(inputs), dim=-1)
    return -jnp.take_along_axis(logp, targets[..., None], axis=-1).mean() / jnp.log(2)


def main():
    with open("params.json", encoding="utf-8") as file:
        p = Namespace(**json.load(file))
    trainer = mk.Trainer(Decoder(p), optax.lion(3e-4), bits_per_byte)
    for inputs, targets in islice(stream("corpus.bin", p.seq_len, p.micro_batch), 3):
        print(trainer.step(inputs, targets))


if __name__ == "__main__":
    main()
