import tomllib

import numpy as np
import optax
from data import folds
from model import make_network

import modkit as mk
from modkit.nn import functional as F


def bce(net, features, malignant):
    return F.binary_cross_entropy_with_logits(net(features).squeeze(-1), malignant)


def cross_validate(conf):
    scores = []
    for loader, X_held, y_held in folds(conf):
        net = mk.ModuleHolder(make_network(conf["components"], **conf["network"]))
        mk.Trainer(net, optax.adam(0.01), bce).fit(loader, conf["epochs"], progress=False)
        predicted = np.asarray(net.eval()(X_held))[:, 0] > 0
        scores.append(np.mean(predicted == y_held))
    return scores


if __name__ == "__main__":
    with open("experiment.toml", "rb") as fh:
        print(cross_validate(tomllib.load(fh)))
