import argparse

import optax
from data import ClickLog
from model import TwoTower, sampled_softmax

import modkit as mk

SIZES = {"users": 40, "items": 90, "history": 6, "negatives": 4, "user-dim": 10, "item-dim": 13}

parser = argparse.ArgumentParser()
for flag, default in SIZES.items():
    parser.add_argument(f"--{flag}", type=int, default=default)
parser.add_argument("--context-dim", type=int, default=2)
parser.add_argument("-b", "--batch-size", type=int, default=16)
parser.add_argument("--epochs", type=int, default=1)


def main(opts):
    model = TwoTower(
        opts.users,
        opts.items,
        user_dim=opts.user_dim,
        item_dim=opts.item_dim,
        context_dim=opts.context_dim,
    )
    trainer = mk.Trainer(model, optax.adagrad(0.1), sampled_softmax)
    for _ in range(opts.epochs):
        for batch in ClickLog(opts, 48):
            trainer.step(batch.user, batch.history, batch.context, batch.candidates)
    trainer.check()
    print(trainer.metrics)


if __name__ == "__main__":
    main(parser.parse_args())
