import tomllib
from pathlib import Path

import numpy as np
import optax
from graphs import collate, random_molecules
from mpnn import MPNN
from torch.utils.data import DataLoader

import modkit as mk
from modkit import nn

with open(Path(__file__).parent / "experiment.toml", "rb") as f:
    config = tomllib.load(f)
optim = config["optim"]

molecules = random_molecules(np.random.default_rng(config["seed"]), **config["graphs"])
loader = DataLoader(molecules, batch_size=optim["batch_size"], collate_fn=collate)

model = MPNN(**config["model"])
mae = nn.L1Loss()
trainer = mk.Trainer(model, optax.adam(optim["lr"]), lambda m, g: mae(m(g), g.energy))

for epoch in range(optim["epochs"]):
    losses = [trainer.step(graph) for graph in loader]
    print(epoch, np.mean(losses))
