from itertools import pairwise

import jax.numpy as jnp

import modkit as mk
from modkit import nn


class PointNet(mk.Module):
    def __init__(self, args):
        sizes = [args.coords, *args.widths]
        self.shared = nn.Sequential()
        for a, b in pairwise(sizes):
            self.shared.extend([nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU()])
        self.heads = nn.ModuleDict(
            {"kind": nn.Linear(sizes[-1], args.shapes), "pose": nn.Linear(sizes[-1], args.pose_dim)}
        )

    def forward(self, cloud):
        summary = jnp.max(self.shared(cloud), axis=2)
        return {name: head(summary) for name, head in self.heads.items()}
