import argparse

import numpy as np
import optax
from data import load_splits, minibatches
from model import MLP

import modkit as mk
from modkit.nn import functional as F


def parse_args():
    parser = argparse.ArgumentParser(description="An MLP on the 8x8 digits")
    parser.add_argument("--input-size", type=int, default=64)
    parser.add_argument("--hidden", type=int, nargs="+", default=[48, 20])
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=96)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def loss_fn(model, x, y):
    logits = model(x)
    accuracy = (logits.argmax(axis=-1) == y).mean()
    return F.cross_entropy(logits, y), {"accuracy": accuracy}


def main():
    args = parse_args()
    mk.seed(args.seed)
    rng = np.random.default_rng(args.seed)
    train, test = load_splits(0.2, args.seed)
    model = MLP(args.input_size, args.hidden, args.classes)
    trainer = mk.Trainer(model, optax.adamw(args.lr), loss_fn)
    for epoch in range(args.epochs):
        losses = [trainer.step(x, y) for x, y in minibatches(*train, args.batch_size, rng)]
        print(epoch, np.mean(losses), trainer.evaluate([test]))


if __name__ == "__main__":
    main()
