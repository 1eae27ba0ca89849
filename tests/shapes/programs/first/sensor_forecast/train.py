import tomllib
from pathlib import Path

import numpy as np
import optax
from data import get_loaders
from model import Forecaster

import modkit as mk
from modkit.nn import functional as F


def main():
    settings = tomllib.loads((Path(__file__).parent / "settings.toml").read_text())
    train_loader, valid_loader = get_loaders(**settings["data"])
    net = mk.ModuleHolder(Forecaster(horizon=settings["data"]["horizon"], **settings["model"]))
    optimizer = optax.adam(settings["optim"]["lr"])
    trainer = mk.Trainer(net, optimizer, lambda m, x, y: F.huber_loss(m(x), y))
    for epoch in range(settings["optim"]["epochs"]):
        net.train()
        for past, future in train_loader:
            trainer.step(past, future)
        net.eval()
        errors = []
        for past, future in valid_loader:
            errors.append(np.abs(np.asarray(net(past)) - future.numpy()))
        print(f"epoch {epoch}: MAE by step ahead {np.concatenate(errors).mean(0)}")


if __name__ == "__main__":
    main()
