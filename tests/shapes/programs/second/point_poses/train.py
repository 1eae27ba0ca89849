import argparse

import optax
import yaml
from data import split_loaders
from model import PointNet

import modkit as mk
from modkit.nn import functional as F


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--epochs", type=int)
    with open("defaults.yaml") as stream:
        parser.set_defaults(**yaml.safe_load(stream))
    return parser.parse_args()


def multitask(model, cloud, kind, pose):
    out = model(cloud)
    terms = {"kind": F.cross_entropy(out["kind"], kind), "pose": F.mse_loss(out["pose"], pose)}
    return sum(terms.values()), terms


if __name__ == "__main__":
    args = arguments()
    loaders = split_loaders(args)
    trainer = mk.Trainer(PointNet(args), optax.adam(1e-3), multitask)
    trainer.fit(loaders["train"], epochs=args.epochs, validation=loaders["val"])
