from argparse import ArgumentParser

import jax
import numpy as np
import optax
from graph import read_graph
from model import GCN

import modkit as mk

cli = ArgumentParser()
cli.add_argument("--nfeat", type=int, default=19)
cli.add_argument("--nhid", type=int, default=8)
cli.add_argument("--nclass", type=int, default=4)
cli.add_argument("--labelled", type=int, default=12)
cli.add_argument("--epochs", type=int, default=2)
args = cli.parse_args()

g = read_graph("papers.txt", "cites.txt")
model = GCN(args.nfeat, args.nhid, args.nclass)
forward, params, buffers = mk.functional(model)
tx = optax.adam(0.01)


@jax.jit
def update(params, state, key, x, adjacency, y):
    def objective(p):
        logits = forward(p, buffers, key, x, adjacency)[0][: args.labelled]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    deltas, state = tx.update(jax.grad(objective)(params), state)
    return optax.apply_updates(params, deltas), state


state = tx.init(params)
known = g.labels[: args.labelled]
for _ in range(args.epochs):
    params, state = update(params, state, mk.next_key(), g.features, g.adjacency, known)
mk.update(model, params, buffers)
predictions = mk.ModuleHolder(model).eval()(g.features, g.adjacency).argmax(1)
print("accuracy", np.mean(np.asarray(predictions) == g.labels))
