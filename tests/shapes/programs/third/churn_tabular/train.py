import json
from pathlib import Path

import numpy as np
import optax
import torch
from sklearn.preprocessing import StandardScaler
from tabular import TabularModel
from torch.utils.data import DataLoader, TensorDataset

import modkit as mk
from modkit import nn

schema = json.loads(Path("schema.json").read_text())
n_cat = len(schema["categorical"])

table = np.loadtxt("customers.csv", delimiter=",", skiprows=1)
categories = torch.tensor(table[:, :n_cat], dtype=torch.long)
numbers = torch.tensor(StandardScaler().fit_transform(table[:, n_cat:-1])).float()
churned = torch.tensor(table[:, -1]).float().view(-1, 1)
loader = DataLoader(
    TensorDataset(categories, numbers, churned), batch_size=schema["batch_size"], shuffle=True
)

model = TabularModel(
    cardinalities=list(schema["categorical"].values()),
    n_numeric=len(schema["numeric"]),
    hidden=schema["hidden"],
    dropout=schema["dropout"],
)
bce = nn.BCEWithLogitsLoss()


def loss_fn(model, x_cat, x_num, y):
    logits = model(x_cat, x_num)
    return bce(logits, y), {"accuracy": ((logits > 0) == y).mean()}


history = mk.Trainer(model, optax.adamw(1e-3), loss_fn).fit(loader, 2)
print("final accuracy", history["accuracy"][-1])
